"""GCS and Azure, against gcp-storage-emulator and Azurite where those are installed."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import fsspec
import pytest

import rayimg
from rayimg.errors import BadFile
from rayimg.sources.storage.storage import Storage
from tests.pictures import assert_holds, sample_files

FILES = sample_files()


@contextmanager
def running(program, arguments, folder, **variables):
    """Gives the URL of `program`, started with a free port in place of `{}`."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, *arguments.format(port).split()]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(params=["gcsfs", "adlfs"])
def bucket(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # its gRPC client ignores endpoint_url
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    pytest.importorskip(request.param)
    if request.param == "gcsfs":
        arguments = "start --in-memory --quiet --default-bucket box --host 127.0.0.1 --port {}"
        with running("gcp-storage-emulator", arguments, tmp_path) as url:
            yield "gs://box", {"token": "anon", "project": "p", "endpoint_url": url}
        return
    arguments = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent --blobPort {}"
    with running("azurite-blob", arguments, tmp_path, AZURITE_ACCOUNTS="mine:ZHVtbXk=") as url:
        account = (
            f"DefaultEndpointsProtocol=http;AccountName=mine;AccountKey=ZHVtbXk=;BlobEndpoint={url}/mine;"
        )
        fsspec.filesystem("az", connection_string=account).mkdir("box")
        yield "az://box", {"connection_string": account}


@pytest.mark.timeout(90)
def test_a_bucket(bucket):
    url, options = bucket
    fs = fsspec.core.url_to_fs(url, **options)[0]
    others = {"bare": FILES["cats/1.jpg"], "empty.jpg": b"", "large": b"a" * 100_000}
    for name, data in ({f"pets/{name}": data for name, data in FILES.items()} | others).items():
        fs.pipe_file(f"box/{name}", data)
    table = rayimg.read(f"{url}/pets", storage_options=options)
    assert_holds(table, FILES)
    assert rayimg.scan(table, storage_options=options).equals(table.drop_columns("image"))
    assert len(rayimg.scan(f"{url}/pets/dogs", recurse=False, storage_options=options)) == 1
    assert_holds(rayimg.read(f"{url}/bare", storage_options=options), [others["bare"]])
    bad = rayimg.read([f"{url}/empty.jpg", f"{url}/gone.jpg"], on_error="record", storage_options=options)
    empty, gone = bad["error"].to_pylist()
    assert "empty" in empty and "no such file" in gone
    file = Storage(options).open(f"{url}/large")
    assert file.read() == others["large"]
    fs.pipe_file("box/large", b"b" * 100_000)
    with pytest.raises(BadFile, match="changed"):
        file.read()
