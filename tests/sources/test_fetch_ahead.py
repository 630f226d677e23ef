"""Long lists of URLs, some of which keep the reader waiting."""

import re
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

import rayimg
from rayimg.sources import fetch_ahead
from rayimg.sources.storage.http.hosts import Hosts
from rayimg.sources.storage.request import PrefetchBudget, Request
from rayimg.sources.storage.storage import Storage, StoredFile
from tests.pictures import assert_holds, encode

SMALL = [encode(np.full((1, width, 3), 9, np.uint8)) for width in range(1, 8)]
LARGE = encode(np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8))


def small(request):
    request.send(200, SMALL[int(request.path[1:-4]) % 7], Connection="close")


def held_until(count, body, scripted, patience):
    """URLs whose first is answered once `count` others have been asked for, and how many had been."""
    asked, enough, seen = [], threading.Event(), []

    def answer(request):
        if request.path == "/0.jpg":
            enough.wait(patience)
            seen.append(len(asked))
        asked.append(request.path)
        if len(asked) >= count:
            enough.set()
        request.send(200, body, Connection="close") if body else small(request)

    url = scripted(answer)
    return [f"{url}/{number}.jpg" for number in range(count + 1)], seen


def test_fetching_runs_past_a_slow_url_and_rows_keep_their_order(scripted):
    urls, seen = held_until(1200, None, scripted, patience=60)
    table = rayimg.scan(urls, storage_options={"timeout": 90})
    assert seen == [1200] and table["width"].to_pylist() == [number % 7 + 1 for number in range(1201)]


def test_what_waits_behind_a_slow_url_is_bounded(scripted, monkeypatch):
    monkeypatch.setattr(fetch_ahead, "AHEAD_BYTES", 20 * len(LARGE))
    urls, seen = held_until(100, LARGE, scripted, patience=1)
    assert len(rayimg.read(urls, size=(8, 8))) == 101 and seen[0] < 40


def test_with_no_room_left_a_reply_is_only_a_head(scripted):
    url, storage, room = (
        scripted(lambda request: request.send(200, LARGE)),
        Storage(),
        PrefetchBudget(len(LARGE)),
    )
    parts = storage.start([Request(url, 0, 1 << 24)] * 3, room).result()
    assert sorted(len(part.data) for part in parts) == [1 << 16, 1 << 16, len(LARGE)]
    assert all(StoredFile(storage, url, *part).read() == LARGE for part in parts)
    assert (room.held, room.ended) == (len(LARGE) + (2 << 16), 3)


@pytest.mark.timeout(60)
def test_a_stream_that_states_a_huge_length_is_refused_by_its_head(scripted):
    def webcam(request):
        request.send(200, Content_Length=10**12)
        request.wfile.write(SMALL[0])
        while True:
            request.wfile.write(bytes(2000))
            time.sleep(0.01)

    with pytest.raises(rayimg.Error, match="1,000,000,000,000 bytes, more than max_image_bytes"):
        rayimg.read(scripted(webcam) + "/a.jpg")


def test_dead_hosts_cost_few_requests_and_no_other_rows(scripted, tmp_path, quick_retries):
    (tmp_path / "local.jpg").write_bytes(SMALL[0])
    with socket.create_server(("127.0.0.1", 0)) as closed:
        refusing = f"http://127.0.0.1:{closed.getsockname()[1]}"
    asked = Counter()
    with ExitStack() as stack:
        stack.callback((end := threading.Event()).set)
        stalled = scripted(lambda request: (asked.update([request.path]), end.wait(60)))
        hosts = [stalled, refusing, scripted(lambda request: request.send(404)), scripted(small)]
        urls = [f"{hosts[number % 4]}/{number}.jpg" for number in range(160)]
        table = rayimg.read(
            [*urls, tmp_path / "local.jpg"], on_error="record", storage_options={"timeout": 1}
        )
    assert table["path"].to_pylist()[:-1] == urls and asked.total() <= 3 * 40
    assert_holds(
        table.take([*range(3, 160, 4), 160]), [SMALL[number % 7] for number in [*range(3, 160, 4), 0]]
    )
    errors = table["error"].to_pylist()[:-1]
    assert all("check the server" in error for error in errors[0::4] + errors[1::4])
    assert all("404" in error for error in errors[2::4])


@pytest.mark.parametrize("as_table", [False, True])
def test_dead_urls_that_look_like_folders_or_patterns_are_bad_files(scripted, quick_retries, as_table):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        refusing = f"http://127.0.0.1:{closed.getsockname()[1]}"
    locked, gone = scripted(lambda request: request.send(403)), scripted(lambda request: request.send(404))
    bad = ["http://", *(host + end for host in (refusing, locked, gone) for end in ("/a/", "/1*a.png"))]
    urls = [*bad, scripted(lambda request: request.send(200, SMALL[0])) + "/1*a.png"]
    table = rayimg.read(pa.table({"path": urls}) if as_table else urls, on_error="record")
    assert table["path"].to_pylist() == urls
    causes = ["check the URL", *["check the server"] * 2, "403", "403", "404", "404"]
    *errors, last = table["error"].to_pylist()
    assert last is None and all(cause in error for cause, error in zip(causes, errors, strict=True))
    for alone in bad:
        with pytest.raises(rayimg.Error, match=re.escape(alone)):
            rayimg.read(alone, on_error="record")


def test_urls_that_may_be_folders_are_asked_side_by_side(scripted):
    everyone, seen = threading.Barrier(20, timeout=20), set()

    def answer(request):
        if request.path not in seen:
            seen.add(request.path)
            everyone.wait()
        request.send(200, SMALL[0])

    url = scripted(answer)
    assert_holds(rayimg.read([f"{url}/{number}/" for number in range(20)]), [SMALL[0]] * 20)


@pytest.mark.parametrize(("files", "others_answer", "tries"), [(8, True, 2), (8, False, 4), (7, True, 4)])
def test_when_a_host_is_given_up(monkeypatch, files, others_answer, tries):
    hosts, clock = Hosts(), [100.0]
    monkeypatch.setattr(
        "rayimg.sources.storage.http.hosts.time", type("Clock", (), {"monotonic": lambda: clock[0]})
    )
    dead, *others = (hosts[str(number)] for number in range(100))
    if others_answer:
        others[0].answered()
    assert dead.share(256) == 4 and others[0].share(256) == (256 if others_answer else 4)
    for _ in range(tries):
        assert not dead.is_given_up
        clock[0] += 15
        for file in range(files):
            dead.failed(str(file), 14.9, timed_out=True)
    assert dead.is_given_up and dead.is_silent == (files == 8)
    clock[0] += 200
    assert not dead.is_silent
