"""Files that are stored or served with Content-Encoding: gzip."""

import gzip
import json
import re

import fsspec
import numpy as np
import pytest

import rayimg
from tests.pictures import encode
from tests.sources.archives.test_archive_members import packed
from tests.sources.storage.test_emulators import bucket  # noqa: F401 - a fixture

LARGE = encode(np.random.default_rng(0).integers(0, 4, (400, 400, 3), np.uint8), "BMP")
SHARD = packed("tar", [(f"{number}.bmp", LARGE) for number in range(3)])
FILES = {"a.bmp": LARGE, "list.txt": b"a.bmp\n" * 9, "shard.tar": SHARD}


def send_packed(request, data):
    body, headers = gzip.compress(data, 1, mtime=0), {"Content_Encoding": "gzip"}
    if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return request.send(200, body, **headers)
    start, part = int(span[1]), body[int(span[1]) : int(span[2]) + 1]
    if not part:
        return request.send(416, b"", Content_Range=f"bytes */{len(body)}")
    request.send(206, part, Content_Range=f"bytes {start}-{start + len(part) - 1}/{len(body)}", **headers)


def assert_reads_whole(url, storage_options):
    def contents(name, **more):
        rows = rayimg.read(f"{url}/{name}", pixels="encoded", storage_options=storage_options, **more)
        return rows["bytes"].to_pylist()

    assert contents("a.bmp") == [LARGE]
    assert contents("list.txt", path_is_list=True) == [LARGE] * 9
    assert contents("shard.tar") == [LARGE] * 3
    with pytest.raises(rayimg.Error, match="max_image_bytes"):
        contents("a.bmp", max_image_bytes=200_000)


def test_on_a_web_server(scripted):
    assert_reads_whole(scripted(lambda request: send_packed(request, FILES[request.path[1:]])), {})


def test_in_s3(s3):
    url, storage_options = s3.url, s3.options
    fs, folder = fsspec.core.url_to_fs(url, **storage_options)
    for name, data in FILES.items():
        fs.pipe_file(f"{folder}/{name}", gzip.compress(data, 1), ContentEncoding="gzip")
    assert_reads_whole(url, storage_options)


@pytest.mark.timeout(90)
@pytest.mark.parametrize("bucket", ["adlfs"], indirect=True)
def test_in_azure(bucket):  # noqa: F811
    from azure.storage.blob import ContainerClient, ContentSettings

    url, storage_options = bucket
    with ContainerClient.from_connection_string(storage_options["connection_string"], "box") as box:
        for name, data in FILES.items():
            box.upload_blob(name, gzip.compress(data, 1), content_settings=ContentSettings(None, "gzip"))
    assert_reads_whole(url, storage_options)


def test_in_gcs(scripted, monkeypatch):
    """The emulator does not keep an object's encoding."""
    pytest.importorskip("gcsfs")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")

    def answer(request):
        name, _, query = request.path.rpartition("/")[2].partition("?")
        if name == "o":
            return request.send(200, b'{"kind": "storage#objects"}')
        if "alt=media" in query:
            return send_packed(request, FILES[name])
        size = len(gzip.compress(FILES[name], 1))
        facts = {"name": name, "bucket": "box", "size": size, "generation": "1", "contentEncoding": "gzip"}
        request.send(200, json.dumps(facts).encode())

    assert_reads_whole("gs://box", {"token": "anon", "project": "p", "endpoint_url": scripted(answer)})
