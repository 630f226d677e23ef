import itertools
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis.internal.conjecture.engine import ConjectureRunner

from tests.model.sources import Place


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """Stay quiet when a client hangs up, as one does that has read a header."""


@pytest.fixture(autouse=True)
def fresh_examples(monkeypatch):
    """Stop Hypothesis from spending most of the few examples on near copies. It has no setting for that."""
    monkeypatch.setattr(ConjectureRunner, "generate_mutations_from", lambda runner, data: None)


@pytest.fixture(scope="package")
def new_place(tmp_path_factory):
    """A function that gives a new empty folder, with its URL."""
    top, numbers = tmp_path_factory.mktemp("model"), itertools.count()
    server = Server(("127.0.0.1", 0), partial(QuietHandler, directory=top))
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def new_place():
        folder = top / f"case{next(numbers)}"
        folder.mkdir()
        return Place(folder, f"http://127.0.0.1:{server.server_port}/{folder.name}")

    yield new_place
    server.shutdown()
    server.server_close()
