import base64
import gzip
import os
import ssl
import subprocess
import sys
import traceback

import numpy as np
import pyarrow as pa
import pytest

import rayimg
from rayimg.sources import opening
from rayimg.sources.storage.storage import Storage
from tests.pictures import PETS, assert_holds, encode, sample_files, write

FILES = sample_files()
LARGE = encode(np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8))

pytestmark = pytest.mark.usefixtures("quick_retries")


def test_urls_and_index_pages(http):
    write(http.folder, FILES)
    listed = rayimg.read([f"{http.url}/{name}" for name in PETS])
    assert_holds(listed, FILES)
    assert len(http.requests) == len(PETS)
    assert listed["label"].to_pylist() == ["cats", "cats", "dogs", "young"]
    assert rayimg.read(PETS, root=http.url).equals(listed)
    assert rayimg.read(f"{http.url}/").equals(listed)


def test_a_signed_url_is_sent_as_given_and_stays_out_of_messages(http):
    write(http.folder, {"no suffix é": FILES["cats/1.jpg"]})
    query = "?Signature=a%2Fb%3D~c&x=%7E*"
    url = f"{http.url}/no suffix é{query}"
    table = rayimg.read([url, f"{http.url}/gone{query}"], on_error="record")
    assert table["path"][0].as_py() == url and table["format"][0].as_py() == "jpeg"
    assert all(request.path.endswith(query) for request in http.requests)
    with pytest.raises(rayimg.Error, match=r"/gone: .*404") as caught:
        rayimg.read(table)
    assert "Signature" not in "".join(traceback.format_exception(caught.value)) + table["error"][1].as_py()


def test_credentials_are_used_and_never_shown(http):
    write(http.folder, FILES)
    http.faults["dogs/1.jpg"] += ["cut"] * 4
    root = http.url.replace("://", "://ann:hunter2@")
    table = rayimg.read([*PETS, "gone.jpg"], root=root, on_error="record")
    assert "hunter2" not in str(table.drop_columns("image").to_pylist()) and table["error"].null_count == 3
    assert http.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"ann:hunter2").decode()
    rayimg.read(f"{http.url}/cats/1.jpg", storage_options={"headers": {"X-Token": "t"}})
    assert http.requests[-1].headers["X-Token"] == "t"


@pytest.mark.parametrize("fault", [503, 429, "cut", "stall"])
def test_passing_failures_are_retried_and_lasting_ones_cost_one_row(http, fault):
    write(http.folder, FILES)
    options = {"root": http.url, "storage_options": {"timeout": 0.5 if fault == "stall" else 30}}
    http.faults["cats/2.png"] += [fault]
    assert_holds(rayimg.read(PETS, **options), FILES)
    http.faults["cats/2.png"] += [fault] * 10
    errors = rayimg.read(PETS, on_error="record", **options)["error"].to_pylist()
    assert "4 tries" in errors.pop(1) and errors == [None] * 3
    assert len(http.faults["cats/2.png"]) == 6


def test_redirects_and_replies_that_are_gzipped_or_unsized(http, tmp_path):
    data = FILES["cats/1.jpg"]
    write(http.folder, {"real.jpg": data})
    http.faults["moved.jpg"] += [(302, {"Location": "/real.jpg"}, b"")]
    http.faults["gzipped.jpg"] += [(200, {"Content-Encoding": "gzip"}, gzip.compress(data))]
    http.faults["unsized.jpg"] += [(200, {}, data)]
    names = ["moved.jpg", "gzipped.jpg", "unsized.jpg"]
    assert_holds(rayimg.read(names, root=http.url), [data] * 3)
    http.faults["local.jpg"] += [(302, {"Location": (http.folder / "real.jpg").as_uri()}, b"")] * 4
    with pytest.raises(rayimg.Error, match=r"local\.jpg"):
        rayimg.read(f"{http.url}/local.jpg")


def test_https_trusts_what_python_trusts(http, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    http.server.socket = context.wrap_socket(http.server.socket, server_side=True)
    write(http.folder, FILES)
    url = f"{http.url.replace('http', 'https')}/cats/1.jpg"
    with pytest.raises(rayimg.Error, match="certificate"):
        rayimg.read(url)
    command = [sys.executable, "-c", f"import rayimg; rayimg.read({url!r})"]
    subprocess.run(command, env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "cert")}, check=True)
    assert http.requests[-1].headers["User-Agent"] == "rayimg"


def test_headers_do_not_pass_to_a_later_job(http):
    write(http.folder, FILES)
    rayimg.read(
        f"{http.url.replace('://', '://ann:pw@')}/cats/1.jpg", storage_options={"headers": {"X-Key": "k"}}
    )
    rayimg.read(f"{http.url}/cats/1.jpg")
    assert not {"X-Key", "Authorization"} & set(http.requests[-1].headers)


def test_a_lone_url_that_is_not_there_is_a_missing_source(http, s3):
    for url in (
        f"{http.url}/gone.jpg",
        f"{http.url}/gone.zip",
        f"{s3.url}/gone",
        f"{s3.url}/gone/",
        "s3://no-bucket/x",
    ):
        with pytest.raises(rayimg.Error, match=r"check the"):
            rayimg.read(url, on_error="record", storage_options=s3.options if "s3:" in url else None)


def test_scan_fetches_only_the_start(http):
    write(http.folder, {"a.jpg": LARGE, "empty.jpg": b""})
    table = rayimg.scan(["a.jpg", "empty.jpg"], root=http.url, on_error="record")
    assert table["file_bytes"].to_pylist() == [len(LARGE), 0] and http.bytes_sent < len(LARGE) / 5


@pytest.mark.parametrize("ranges", [True, False])
def test_a_file_past_the_prefetch_is_fetched_in_two_parts(http, monkeypatch, ranges):
    monkeypatch.setattr(opening, "_PREFETCH_BYTES", 100_000)
    http.ranges = ranges
    write(http.folder, {"a.jpg": LARGE})
    assert_holds(rayimg.read(f"{http.url}/a.jpg"), [LARGE])


def test_a_bucket_with_markers_siblings_and_odd_names(s3):
    files = dict(sorted((FILES | sample_files(["dogs/a[1] #%20é.jpg"]) | {"dogs/large.jpg": LARGE}).items()))
    for name, data in files.items():
        s3.put(f"pets/{name}", data)
    for name in (
        "pets/",
        "pets/cats/",
        "pets/empty/",
        "pets-old/1.jpg",
        "pets/.hidden/1.jpg",
        "pets/cats_$folder$",
    ):
        s3.put(name, b"")
    options = {"storage_options": s3.options}
    table = rayimg.read(f"{s3.url}/pets", **options)
    assert_holds(table, files)
    assert table["path"].to_pylist() == [f"{s3.url}/pets/{name}" for name in files]
    assert rayimg.read(table, **options).equals(table)
    assert rayimg.read(table["path"], **options).equals(table)
    assert rayimg.scan(table, **options).equals(table.drop_columns("image"))
    assert rayimg.scan(f"{s3.url}/pets/*/1.jpg", **options)["label"].to_pylist() == ["cats", "dogs"]
    s3.put("pets/new.jpg", FILES["cats/1.jpg"])
    assert len(rayimg.scan(f"{s3.url}/pets/", recurse=False, **options)) == 1
    bad = pa.table({"path": ["pets-old/1.jpg", "gone.jpg"]})
    errors = rayimg.read(bad, root=s3.url, on_error="record", **options)["error"].to_pylist()
    assert "empty" in errors[0] and "no such file" in errors[1]


def test_a_listing_of_many_pages(s3):
    from moto.s3.models import s3_backends

    backend = s3_backends["123456789012"]["aws"]
    for index in range(1100):
        backend.put_object(s3.bucket, f"a/{index:04d}.jpg", b"")  # empty, so that none is fetched
    assert len(rayimg.scan(s3.url, storage_options=s3.options, on_error="record")) == 1100


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(rayimg.Error, match=r"pip install '\.\[gcs\]'"):
        rayimg.read("gs://bucket/photos")


@pytest.mark.slow
def test_the_libraries_retries_do_not_multiply(http):
    write(http.folder, {"bucket/a.jpg": LARGE})
    http.faults["bucket/a.jpg"] += [(503, {}, b"<Error><Code>SlowDown</Code></Error>")] * 200
    options = {"endpoint_url": http.url, "anon": True}
    table = rayimg.read(pa.table({"path": ["s3://bucket/a.jpg"]}), storage_options=options, on_error="record")
    assert "4 tries" in table["error"][0].as_py()
    assert len(http.requests) <= 12


def test_a_shortage_of_descriptors_is_not_blamed_on_a_file(http):
    write(http.folder, FILES)
    code = """if True:
        import os, sys
        from rayimg.errors import MachineError
        from rayimg.sources.storage import local
        from rayimg.sources.storage import retries
        from rayimg.sources.storage.storage import Request, Storage
        import resource
        retries.BACKOFF_SECONDS = (0.01,) * 3
        path, url = sys.argv[1:]
        Storage().open(url.replace("127.0.0.1", "localhost"))  # so that all is imported
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        for read, what in ((local.open_all, [path]), (Storage().open, path), (Storage().open, url)):
            try:
                read(what)
            except MachineError as error:
                print(error)
    """
    command = [sys.executable, "-c", code, str(http.folder / "cats/1.jpg"), f"{http.url}/cats/1.jpg"]
    assert subprocess.check_output(command, text=True, timeout=60).count("out of file descriptors") == 3


def test_listing_a_site_and_a_bucket(http, s3):
    write(http.folder, FILES)
    s3.upload(http.folder)
    assert Storage().list(f"{http.url}/") == [(name, f"{http.url}/{name}", None) for name in sorted(FILES)]
    assert Storage(s3.options).list(f"{s3.url}/dogs", depth=1) == [
        ("1.jpg", f"{s3.url}/dogs/1.jpg", len(FILES["dogs/1.jpg"]))
    ]
