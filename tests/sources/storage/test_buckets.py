"""Listing buckets, and the time-outs and tries of each cloud's library."""

import threading
import time
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile

from rayimg import Error
from rayimg.sources.storage.http.hosts import Hosts
from rayimg.sources.storage.storage import Request, Storage

pytestmark = pytest.mark.usefixtures("quick_retries")


def test_prefixes_are_listed_side_by_side(scripted):
    keys = sorted(
        ["top.jpg", *(f"all/{folder}/a%2B{index}.jpg" for folder in range(12) for index in range(25))]
    )
    everyone = threading.Barrier(12, timeout=20)

    def answer(request):
        query = {name: values[0] for name, values in parse_qs(urlsplit(request.path).query).items()}
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
        if prefix.count("/") == 2 and not start:
            everyone.wait()
        found = [key for key in keys if key.startswith(prefix)]
        if "delimiter" in query:
            found = sorted({key[: key.find("/", len(prefix)) + 1 or None] for key in found})
        entries = "".join(
            f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
            if key.endswith("/")
            else f"<Contents><Key>{key}</Key><Size>7</Size></Contents>"
            for key in found[start : start + 10]
        )
        more = f"<IsTruncated>{str(start + 10 < len(found)).lower()}</IsTruncated>"
        more += f"<NextContinuationToken>{start + 10}</NextContinuationToken><EncodingType>url</EncodingType>"
        request.send(200, f"<ListBucketResult>{entries}{more}</ListBucketResult>".encode())

    listed = Storage({"anon": True, "endpoint_url": scripted(answer)}).list("s3://bucket")
    assert [(name, size) for name, _, size in listed] == [(key.replace("%2B", "+"), 7) for key in keys]


@pytest.mark.parametrize(
    ("spelt", "encoding"),
    [
        ("é+%41", ""),
        ("a&amp;b&#13;", ""),
        ("<![CDATA[a<b]]>", ""),
        ("%C3%A9+%2B", "<EncodingType>url</EncodingType>"),
    ],
)
def test_keys_are_read_as_botocore_reads_them(scripted, spelt, encoding):
    page = f"""<?xml version="1.0" encoding="UTF-8"?>
        <ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><KeyCount>2</KeyCount>
        <Contents><Key>{spelt}</Key><ETag>&quot;1&quot;</ETag><Size>1</Size></Contents>{encoding}
        <Contents><Size>2</Size><Key>ü</Key></Contents><IsTruncated>false</IsTruncated></ListBucketResult>"""
    options = {"anon": True, "endpoint_url": scripted(lambda request: request.send(200, page.encode()))}
    theirs = fsspec.filesystem("s3", **options).call_s3("list_objects_v2", Bucket="bucket")["Contents"]
    ours = [(name, size) for name, _, size in Storage(options).list("s3://bucket")]
    assert len(ours) == 2 and ours == [(entry["Key"], entry["Size"]) for entry in theirs]


def test_one_object_needs_no_right_to_list(scripted):
    def answer(request):
        denied = b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>"
        request.send(200, b"a") if request.path == "/bucket/a.nrrd" else request.send(403, denied)

    storage = Storage({"anon": True, "endpoint_url": scripted(answer)})
    assert storage.list("s3://bucket/a.nrrd") == [] and storage.open("s3://bucket/a.nrrd").read() == b"a"
    with pytest.raises(Error, match="cannot be listed"):
        storage.list("s3://bucket/folder")


@pytest.fixture(params=["gcsfs", "adlfs"])
def cloud(request, scripted, monkeypatch):
    """`cloud(answer)` gives a Storage for a server that answers so, and the URL of a file on it."""
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # its gRPC client ignores endpoint_url
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    pytest.importorskip(request.param)

    def start(answer):
        url = scripted(answer)
        if request.param == "gcsfs":
            return Storage(
                {"token": "anon", "project": "p", "endpoint_url": url, "timeout": 0.2}
            ), "gs://box/a"
        account = f"DefaultEndpointsProtocol=http;AccountName=me;AccountKey=ZHVtbXk=;BlobEndpoint={url}/me;"
        return Storage({"connection_string": account, "read_timeout": 0.2}), "az://box/a"

    return start


@pytest.mark.timeout(60)
@pytest.mark.parametrize(("fault", "cause", "most"), [(403, "storage_options", 1), ("stall", "4 tries", 8)])
@pytest.mark.parametrize("length", [9, 1 << 20], ids=["head", "whole"])
@pytest.mark.slow
def test_every_cloud_keeps_our_tries(cloud, fault, cause, most, length):
    asked = []

    def answer(request):
        asked.append(request.path)
        time.sleep(5) if fault == "stall" else request.send(fault)

    storage, url = cloud(answer)
    (reply,) = storage.fetch([Request(url, 0, length)])
    assert cause in str(reply) and 1 <= len(asked) <= most + (
        fault == 403 and length == 9
    )  # gcsfs lists then


@pytest.mark.timeout(60)
@pytest.mark.slow
def test_a_listing_that_used_its_tries_is_not_tried_as_an_object(cloud):
    asked = []
    storage, url = cloud(lambda request: (asked.append(request.path), request.send(503)))
    with pytest.raises(Error, match="cannot be listed: 4 tries"):
        storage.list(url)
    assert len(asked) <= 8 and all("prefix=a" in path for path in asked)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (401, "Other", "storage_options"),
        (400, "InvalidBucketName", "storage_options"),
        (400, "RequestTimeout", "4 tries"),
    ],
)
def test_what_s3_refuses_is_not_tried_again(scripted, status, code, cause):
    body = f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
    options = {"anon": True, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
    url = scripted(lambda request: request.send(status, body))
    (reply,) = Storage(options | {"endpoint_url": url}).fetch([Request("s3://bucket/a", 0, 9)])
    assert cause in str(reply)


class Hub(fsspec.AbstractFileSystem):
    """Like hf://, it has only `ls` and buffered files."""

    protocol, fetched = "hub", 0

    def ls(self, path, detail=True, **keywords):
        if "secret" in path:
            raise PermissionError(path)
        folder = {"name": "locked/secret", "type": "directory", "size": 0}
        return [folder] if "locked" in path else [{"name": "open/a", "type": "file", "size": 50 << 20}]

    def _open(self, path, mode="rb", **keywords):
        return HubFile(self, path, mode, **keywords)


class HubFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        Hub.fetched += end - start
        return bytes(end - start)


def test_a_plain_filesystem_reads_no_further_than_asked_and_hides_no_folder():
    fsspec.register_implementation("hub", Hub)
    assert Storage().list("hub://open") == [("a", "hub://open/a", 50 << 20)]
    assert len(Storage().open("hub://open/a").head) == Hub.fetched
    with pytest.raises(Error, match="secret"):
        Storage().list("hub://locked/")


def test_a_wait_that_a_bucket_asks_for_holds_its_other_requests(scripted, monkeypatch):
    pauses, asked = [], []
    monkeypatch.setattr("rayimg.sources.storage.stores.filesystems._hosts", hosts := Hosts())

    def answer(request):
        asked.append(time.monotonic())
        pauses.append(hosts["s3://slow"].paused_until)
        if len(asked) == 1:
            request.send(429, b"", **{"Retry-After": "1"})
        else:
            request.send(200, b"data")

    once = {"retries": {"total_max_attempts": 1}}
    storage = Storage({"anon": True, "endpoint_url": scripted(answer), "config_kwargs": once})
    first = threading.Thread(target=storage.open, args=("s3://slow/a",))
    first.start()
    while first.is_alive() and not hosts["s3://slow"].paused_until:
        time.sleep(0.01)
    assert storage.open("s3://slow/b").head == b"data"
    first.join()
    assert len(asked) == 3 and min(asked[1:]) >= pauses[1] > asked[0]


def test_requester_pays_is_sent_with_each_read(scripted):
    def answer(request):
        request.send(200, request.headers.get("x-amz-request-payer", "nobody").encode())

    storage = Storage({"anon": True, "endpoint_url": scripted(answer), "requester_pays": True})
    assert storage.open("s3://bucket/a").head == b"requester"
