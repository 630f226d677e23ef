import json

import pytest

import rayimg
from tests.pictures import encode, picture, write

URL = "http://127.0.0.1/a.png?size=9&X-Amz-Expires=60&X-Amz-Signature=SECRET"
TEXT = json.dumps({"n": 1.50, "url": URL, "more": [{"url": URL}]}, indent=1)


@pytest.mark.parametrize("pack", ["tar", "parquet"])
@pytest.mark.parametrize("text", [TEXT, TEXT.replace("/", r"\/"), TEXT.replace("&", r"\u0026")])
def test_a_signed_url_in_a_json_sidecar(tmp_path, pack, text):
    folder = write(tmp_path / "in", {"a.png": encode(picture(), "PNG"), "a.json": text.encode()})
    (shard,) = rayimg.save(rayimg.read(folder, sidecars=["json"]), tmp_path / "out", pack=pack)[
        "path"
    ].to_pylist()
    back = rayimg.read(shard, **{"sidecars": ["json"]} if pack == "tar" else {})
    assert back["json"].to_pylist() == [TEXT.replace(URL, "http://127.0.0.1/a.png?size=9")]
