import pyarrow as pa
import pytest

from rayimg.credentials import (
    column_without_passwords,
    column_without_secrets,
    redact,
    shown,
    without_secrets,
)

CASES = {
    "https://ann:hush@host/a.png": "https://host/a.png",
    "s3://key:hu/sh@bucket/a@2x.png": "s3://bucket/a@2x.png",
    "https://ann:h@ush@host:81/a.png": "https://host:81/a.png",
    "HTTP://host/my a.png?versionId=3&X-AMZ-Date=1&x-amz-signature=hush": "HTTP://host/my a.png?versionId=3",
    "https://host/a?AWSAccessKeyId=hush&Expires=1&Signature=hush": "https://host/a",
    "https://host/a?X-Goog-Credential=hush&generation=7&X-Goog-Signature=hush": "https://host/a?generation=7",
    "https://host/a?sv=1&se=2&sp=r&snapshot=4&sig=hush": "https://host/a?snapshot=4",
    "https://host/a?name=it's&Policy=hush&Signature=hush&Key-Pair-Id=hush": "https://host/a?name=it's",
    "zip://a@b.png::https://ann:hush@host/a.zip?sig=hush#2": "zip://a@b.png::https://host/a.zip#2",
    "simplecache::https://host/a.parquet?Signature=hush#17": "simplecache::https://host/a.parquet#17",
}
CLEAN = [
    "/photos/a.png?sig=1",
    "zip://a.png?sig=1::/photos.zip",
    "https://host:81/a@2x.png?st=3&expires=4",
    "https://host?mail=ann@example.org",
    "abfs://container@account.dfs.core.windows.net/a.png",
    "hf://datasets/ann/cats@main/a.png",
]


@pytest.mark.parametrize(("given", "clean"), CASES.items())
def test_secrets_are_dropped(given, clean):
    assert without_secrets(given) == clean
    for text in (redact(given), redact(f"cannot get {given!r}: refused"), shown([{"a": given}], 500)):
        assert "ush" not in text and "hu/" not in text


@pytest.mark.parametrize("path", CLEAN)
def test_what_names_the_object_stays(path):
    assert without_secrets(path) == path


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (pa.string(), lambda text: text),
        (pa.large_string(), lambda text: text),
        (pa.string_view(), lambda text: text),
        (pa.dictionary(pa.int32(), pa.string()), lambda text: text),
        (pa.list_(pa.string()), lambda text: [text, None]),
        (pa.list_(pa.string(), 1), lambda text: [text]),
        (pa.map_(pa.string(), pa.string()), lambda text: [("url", text)]),
        (pa.large_list(pa.struct({"url": pa.string()})), lambda text: [{"url": text}, None]),
    ],
)
def test_columns_of_any_shape(kind, wrap):
    def column(texts):
        return pa.chunked_array([pa.array([*map(wrap, texts), None], kind)])[1:]

    cleaned = column_without_secrets(column([*CASES, *CLEAN]))
    assert cleaned.type == kind
    assert cleaned.to_pylist() == column([*CASES.values(), *CLEAN]).to_pylist()
    assert column_without_secrets(clean := column(CLEAN)) is clean


def test_a_column_without_passwords_keeps_its_signatures():
    column = pa.array(["https://ann:hush@host/a?sig=1"])
    assert column_without_passwords(column).to_pylist() == ["https://host/a?sig=1"]
