import shutil
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from rayimg import Error, events
from tests.events.making import as_item, assert_same, masked, sample, write_text

SIGNATURE = "sig=s3cr%2Ft"


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append((self.command, self.path))
        if self.server.failures.get(self.path, 0):
            self.server.failures[self.path] -= 1
            return self.send_error(503)
        if "?" in self.path and not self.path.endswith(SIGNATURE):
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, folder):
    shutil.make_archive(tmp_path / "one", "zip", folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.requests, server.failures, server.host = [], {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["recording", "recording/", "one.zip", f"one.zip?{SIGNATURE}"])
def test_over_http(server, item, name):
    assert_same(as_item(events.open(f"http://{server.host}/{name}")), item)


def test_a_url_is_fetched_once_and_its_secrets_are_not_stored(server, item, tmp_path):
    url = f"http://user:hunter2@{server.host}/one.zip?{SIGNATURE}"
    for _ in range(2):
        sliced = events.SlicedDataset([url], events.SliceByTime(200_000), metadata_path=tmp_path / "kept")
        assert_same(events.CachedDataset(sliced, tmp_path / "kept")[1], masked(item, 200_000, 400_000))
    assert [method for method, _ in server.requests].count("GET") == 1
    for path in (tmp_path / "kept").rglob("*.*"):
        assert b"hunter2" not in path.read_bytes() and b"s3cr" not in path.read_bytes()


def test_secrets_stay_out_of_refusals(server):
    url = f"http://user:hunter2@{server.host}/one.zip?sig=s3cret-but-wrong"
    with pytest.raises(Error, match=r"one\.zip") as refusal:
        events.open(url)
    shown = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in shown and "s3cr" not in shown


def test_a_failing_server_is_retried_and_never_loses_a_stream(server, item):
    server.failures["/recording/imu.txt"] = 2
    assert_same(events.open(f"http://{server.host}/recording").imu, item[0][1])
    server.failures["/recording/imu.txt"] = 100
    with pytest.raises(Error, match="503"):
        events.open(f"http://{server.host}/recording")


def test_inside_an_archive(folder, item, tmp_path):
    archive = shutil.make_archive(tmp_path.parent / tmp_path.name, "zip", tmp_path)
    assert_same(as_item(events.open(f"zip://recording::{archive}")), item)
    assert_same(as_item(events.open(folder.as_uri())), item)


def test_in_a_bucket_and_changed_there(folder, item, tmp_path):
    moto = pytest.importorskip("moto.server")
    service = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    service.start()
    try:
        options = {
            "key": "k",
            "secret": "s",
            "endpoint_url": f"http://127.0.0.1:{service.get_host_and_port()[1]}",
        }
        bucket = fsspec.filesystem("s3", **options)
        bucket.mkdir("events")
        for current in (item, sample(seed=1)):
            bucket.put(f"{write_text(folder, current)}/", "events/one/", recursive=True)
            sliced = events.SlicedDataset(
                ["s3://events/one"],
                events.SliceByTime(200_000),
                None,
                tmp_path / "kept",
                storage_options=options,
            )
            assert_same(sliced[1], masked(current, 200_000, 400_000))
    finally:
        service.stop()
