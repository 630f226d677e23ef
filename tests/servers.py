"""A real HTTP server, which can be told to misbehave, and a real S3 server, both on loopback."""

import re
import threading
import time
import uuid
from collections import defaultdict
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        site = self.server.site
        site.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        faults = site.faults[self.path.partition("?")[0].lstrip("/")]
        fault = faults.pop(0) if faults else None
        path = Path(self.translate_path(self.path))
        if isinstance(fault, int):
            return self.send_error(fault)
        if isinstance(fault, tuple):  # a status, headers and a body
            self.send_response(fault[0])
            for name, value in (fault[1] | {"Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(fault[2])
        if not path.is_file():
            return super().do_GET()
        data = path.read_bytes()
        wanted = site.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and int(wanted[1]) >= len(data):
            return self.send_error(416)
        self.send_response(206 if wanted else 200)
        if wanted:
            start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
            data = data[start:stop]
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{path.stat().st_ctime_ns}"')
        self.end_headers()
        if fault:
            data, self.close_connection = data[: len(data) // 2], True
        site.bytes_sent += len(data)
        self.wfile.write(data)
        if fault == "stall":
            time.sleep(2)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        pass  # clients hang up once they have a header


@pytest.fixture
def http(tmp_path_factory):
    """Serves `.folder` at `.url`. `.faults[name]` lists the next replies: a status, "cut" or "stall"."""
    folder = tmp_path_factory.mktemp("site")
    server = _Server(("127.0.0.1", 0), partial(_Handler, directory=folder))
    url = f"http://127.0.0.1:{server.server_port}"
    server.site = SimpleNamespace(
        folder=folder,
        url=url,
        requests=[],
        faults=defaultdict(list),
        ranges=True,
        server=server,
        bytes_sent=0,
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server.site
    server.shutdown()
    server.server_close()


class _Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.answer(self)

    do_HEAD = do_CONNECT = do_GET

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@pytest.fixture
def scripted():
    """`scripted(answer)` gives the URL of a new server, which calls `answer(request)`; see `request.send`."""
    servers = []

    def start(answer):
        servers.append(server := _Server(("127.0.0.1", 0), _Scripted))
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def _s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(_s3_endpoint):
    """An empty bucket at `.url`, reached with `.options`. `.put(key, data)` and `.upload(folder)` fill it."""
    import boto3

    key, secret, bucket = "test-key", "very-secret-word", f"bucket-{uuid.uuid4().hex[:8]}"
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=_s3_endpoint, aws_access_key_id=key, aws_secret_access_key=secret
    )
    client.create_bucket(Bucket=bucket)

    def put(name, data):
        client.put_object(Bucket=bucket, Key=name, Body=data)

    def upload(folder, prefix=""):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                put(prefix + path.relative_to(folder).as_posix(), path.read_bytes())

    options = {"endpoint_url": _s3_endpoint, "key": key, "secret": secret}
    return SimpleNamespace(
        url=f"s3://{bucket}", bucket=bucket, options=options, client=client, put=put, upload=upload
    )
