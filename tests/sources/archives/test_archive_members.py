"""Members that share a name, and archives inside archives."""

import io
import tarfile
import warnings
import zipfile

import pytest

import rayimg
from tests.pictures import encode, picture, write

A, B, C = (encode(picture(seed=seed), "PNG") for seed in range(3))
KINDS = ["zip", "deflated.zip", "tar", "tar.gz", "tar.xz"]


def packed(kind, members):
    """A member is a name and its bytes, or for a link in a tar, its name, type and target."""
    stream = io.BytesIO()
    if kind.endswith("zip"):
        method = zipfile.ZIP_STORED if kind == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(stream, "w", method) as archive, warnings.catch_warnings(action="ignore"):
            for name, data in members:
                archive.writestr(name, data)
        return stream.getvalue()
    with tarfile.open(fileobj=stream, mode="w:" + kind.partition(".")[2]) as archive:
        for name, *rest in members:
            header = tarfile.TarInfo(name)
            if len(rest) == 2:
                header.type, header.linkname = rest
            else:
                header.size = len(rest[0])
            archive.addfile(header, io.BytesIO(rest[0]))
    return stream.getvalue()


def stored(folder, kind, members):
    write(folder, {f"set.{kind}": packed(kind, members)})
    return folder / f"set.{kind}"


def contents(source, **options):
    return rayimg.read(source, pixels="encoded", **options)["bytes"].to_pylist()


@pytest.mark.parametrize("kind", KINDS)
def test_each_member_of_a_name_gives_a_row_that_reloads(tmp_path, kind):
    archive = stored(tmp_path, kind, [("a.png", A), ("b.png", A), ("a.png", B), ("./a.png", C)])
    assert contents(archive) == [A, B, C, A]
    paths = rayimg.scan(archive)["path"].to_pylist()
    assert [path.partition(archive.name)[2] for path in paths] == ["", "#2", "#3", ""]
    assert [contents(path) for path in paths] == [[A], [B], [C], [A]]
    assert contents(paths * 20) == [A, B, C, A] * 20
    assert contents(f"{paths[0][:6]}a*::{archive}") == [A, B, C]
    assert contents(archive, exclude=paths[:2]) == [C, A]
    with pytest.raises(rayimg.Error, match=r"#4: the archive has no such member"):
        rayimg.read(paths[0] + "#4")


def test_repeats_in_joined_tars_on_a_server(tmp_path, scripted):
    body = packed("tar", [("a.png", A)]) + packed("tar", [("a.png", B)])
    url = scripted(lambda request: request.send(200, body)) + "/a.tar?key=1"
    assert contents(rayimg.scan(url)["path"].to_pylist()[::-1]) == [B, A]


def test_a_file_that_tar_was_given_twice_is_one_row(tmp_path):
    assert contents(stored(tmp_path, "tar", [("a.png", A), ("a.png", tarfile.LNKTYPE, "a.png")])) == [A]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("order", "texts"),
    [
        ("0.png 0.txt 1.png 0.txt 0.png", ["1", "3", None]),
        ("0.png 1.png 0.png 0.txt", [None, "3", None]),
        ("0.png 0.txt 1.png 0.png", ["1", None, None]),
        ("0.png 0.png 0.txt 0.txt", ["2", "3"]),
        ("0.a.png 0.txt 1.png 0.b.png 0.txt", ["1", "4", None]),
    ],
)
def test_a_repeated_key_starts_another_sample(tmp_path, kind, order, texts):
    members = [(name, A if name.endswith("png") else b"%d" % at) for at, name in enumerate(order.split())]
    rows = rayimg.scan(stored(tmp_path, kind, members), sidecars=["txt"])
    assert rows["txt"].to_pylist() == texts
    assert rayimg.scan(rows["path"].to_pylist(), sidecars=["txt"])["txt"].to_pylist() == texts


@pytest.mark.parametrize("outer", KINDS)
@pytest.mark.parametrize("inner", KINDS)
def test_an_archive_in_an_archive_is_a_folder(tmp_path, outer, inner):
    cats = packed(inner, [("a.png", A), ("a.txt", b"one"), ("a.png", B), ("a.txt", b"two")])
    dogs = packed(inner, [(f"more.{inner}", packed(inner, [("c.png", C)]))])
    suffix = inner.removeprefix("deflated.")
    archive = stored(tmp_path, outer, [(f"dogs.{suffix}", dogs), (f"cats.{suffix}", cats)])
    rows = rayimg.read(archive, pixels="encoded", sidecars=["txt"], label_levels=1)
    assert rows["bytes"].to_pylist() == contents(rows["path"].to_pylist()) == [A, B, C]
    assert rows["txt"].to_pylist() == ["one", "two", None]
    assert rows["label"].to_pylist() == ["cats", "cats", "dogs"]
    assert contents(f"zip://a.png::zip://cats.{suffix}::{archive}") == [A]


def test_inner_archives_that_cannot_be_read_are_bad_rows(tmp_path):
    deep = packed("zip", [("a.png", A)])
    for _ in range(3):
        deep = packed("zip", [("deep.zip", deep)])
    bomb = packed("tar.gz", [("a.png", bytes(1 << 20))])
    members = [("a.png", A), ("bomb.tgz", bomb), ("cut.zip", deep[:99]), ("deep.zip", deep)]
    archive = stored(tmp_path, "tar", members)
    errors = rayimg.scan(archive, on_error="record", max_image_bytes=1 << 19)["error"].to_pylist()
    assert errors[0] is None and "max_image_bytes" in errors[1]
    assert "damaged" in errors[-2] and "over 3 archives" in errors[-1]


def test_a_pipe_address_is_refused_and_not_run(tmp_path):
    address = f"pipe:touch {tmp_path}/ran hush {{0..1}}.tar"
    for source in (address, [address] * 99):
        with pytest.raises(rayimg.Error, match="runs no commands") as refusal:
            rayimg.read(source)
        assert "hush" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
