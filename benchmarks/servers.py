"""Servers that answer late. Each is as lean as its clients allow, since it shares their cores."""

import asyncio
import multiprocessing
import resource
import socket
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


def _serve(listeners, make_answer, delay, ready):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    answer = make_answer()

    class Replier(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.pending = transport, b""

        def data_received(self, data):
            *requests, self.pending = (self.pending + data).split(b"\r\n\r\n")
            for request in requests:
                method, target, _ = request.split(b" ", 2)
                if target.startswith(b"/stalled/"):
                    continue
                reply = _NOT_FOUND
                if not target.startswith(b"/gone/"):
                    body = answer(target)
                    reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
                    reply += body * (method == b"GET")
                asyncio.get_running_loop().call_later(delay, self.transport.write, reply)

    async def serve():
        loop = asyncio.get_running_loop()
        servers = [await loop.create_server(Replier, sock=listener, backlog=4096) for listener in listeners]
        ready.set()
        await servers[0].serve_forever()

    asyncio.run(serve())


@contextmanager
def _servers(make_answer, delay, hosts):
    """Gives the origins of `hosts` addresses on loopback, which one other process serves."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        addresses = [f"127.0.{host // 250}.{host % 250 + 1}" for host in range(hosts)]
        listeners = [stack.enter_context(socket.create_server((address, 0))) for address in addresses]
        origins = ["http://{}:{}".format(*listener.getsockname()) for listener in listeners]
        server = context.Process(
            target=_serve, args=(listeners, make_answer, delay, ready := context.Event())
        )
        server.start()
    try:
        assert ready.wait(60), "the server did not start"
        yield origins
    finally:
        server.kill()
        server.join()


def _files(paths):
    bodies = [Path(path).read_bytes() for path in paths]
    return lambda target: bodies[int(target.rpartition(b"/")[2][:-4])]


def web_servers(paths, delay, hosts=1):
    """Each serves `paths` as /0.jpg, /1.jpg and so on. /gone/ answers 404, and /stalled/ never answers."""
    return _servers(partial(_files, paths), delay, hosts)


def _pages(prefixes, keys_each):
    folders = [f"{folder:03d}/" for folder in range(prefixes)]
    keys = [
        f"<Contents><Key>{folder}{key:06d}.jpg</Key><Size>9</Size></Contents>"
        for folder in folders
        for key in range(keys_each)
    ]

    def answer(target):
        query = {name: values[0] for name, values in parse_qs(urlsplit(target.decode()).query).items()}
        start, stop, entries = 0, len(keys), keys
        if "prefix" in query:
            start = folders.index(query["prefix"]) * keys_each
            stop = start + keys_each
        elif "delimiter" in query:
            entries = [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders]
            stop = prefixes
        start = int(query.get("continuation-token", start))
        end = min(start + 1000, stop)
        page = f"<IsTruncated>{str(end < stop).lower()}</IsTruncated>{''.join(entries[start:end])}"
        page += f"<NextContinuationToken>{end}</NextContinuationToken>" * (end < stop)
        return f"<ListBucketResult>{page}</ListBucketResult>".encode()

    return answer


def bucket_server(prefixes, keys_each, delay):
    """S3's listing of a bucket whose keys are like 007/000123.jpg, in pages of 1,000."""
    return _servers(partial(_pages, prefixes, keys_each), delay, 1)


class _Ranges(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, status = self.server, self.server.path.stat()
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start, stop = int(first), min(int(last or status.st_size) + 1, status.st_size)
        with server.counting:
            server.requests, server.bytes_sent = server.requests + 1, server.bytes_sent + stop - start
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with server.path.open("rb") as file:
            self.connection.sendfile(file, start, stop - start)


@contextmanager
def range_server(path):
    """Serves one file at `url`, on threads of this process, and counts `requests` and `bytes_sent`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Ranges) as server:
        server.path, server.url = path, f"http://127.0.0.1:{server.server_port}/{path.name}"
        server.counting, server.requests, server.bytes_sent = threading.Lock(), 0, 0
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
