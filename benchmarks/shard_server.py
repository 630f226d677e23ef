"""A server that pretends to hold any number of shards. It answers as a web server and as S3's GetObject."""

import multiprocessing
import os
import re
import socket
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

_STEP = 1 << 20


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        if self.path == "/sent":
            self.close_connection = True
            return self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n%d" % server.sent.value)
        delay, number = re.search(r"/late(\d+)/(\d+)\.tar", self.path).groups()
        time.sleep(int(delay) / 1000)
        size = os.path.getsize(path := server.files[int(number) % len(server.files)])
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start, stop = int(first), min(int(last or size) + 1, size)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("ETag", f'"{number}"')
        if "Range" in self.headers:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with open(path, "rb") as file, suppress(ConnectionError):
            while start < stop:
                start += (
                    sent := os.sendfile(
                        self.connection.fileno(), file.fileno(), start, min(_STEP, stop - start)
                    )
                )
                with server.sent.get_lock():
                    server.sent.value += sent


def _serve(listener, files, sent):
    server = ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
    server.socket, server.files, server.sent = listener, files, sent
    server.handle_error = lambda *request: None  # clients hang up after their first batch
    server.serve_forever()


@contextmanager
def shard_server(files):
    """Shard N is at `url`/lateMS/N.tar, and is one of `files`.

    `sent.value` counts bytes, buffered ones too.
    """
    context = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        process = context.Process(target=_serve, args=(listener, files, sent := context.Value("q", 0)))
        process.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", sent=sent)
        finally:
            process.kill()
            process.join()
