"""A stream never ends as if complete when it is not, and holds no more than it says."""

import os

import numpy as np
import pytest

import rayimg
from tests.pictures import encode, picture, write
from tests.training.test_loader import wait_for_no_threads


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {f"{n:03}.png": encode(picture(8, 8, n), "PNG") for n in range(300)})


def test_a_failed_stream_fails_again(folder):
    (folder / "150.png").write_bytes(b"")
    rows = rayimg.stream(folder, batch_size=10)
    for read in (rows.read_all, rows.read_next_batch, lambda: list(rows)):
        with pytest.raises(rayimg.Error, match=r"150\.png"):
            read()


def test_an_interrupted_stream_does_not_end_as_if_complete(folder):
    def interrupt(image):
        raise KeyboardInterrupt

    rows = rayimg.stream(folder, transform=interrupt)
    with pytest.raises(KeyboardInterrupt):
        rows.read_all()
    with pytest.raises(rayimg.Error, match="interrupted"):
        rows.read_all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.timeout(60)
def test_a_stream_continued_in_a_forked_child_says_so(folder):
    rows = rayimg.stream(folder, batch_size=10)
    rows.read_next_batch()
    if not (child := os.fork()):
        try:
            rows.read_all()
        except rayimg.Error as error:
            os._exit(7 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert len(rows.read_all()) == 290


def test_a_closed_stream_leaves_no_threads(folder):
    with rayimg.stream(folder, batch_size=10) as rows:
        rows.read_next_batch()
    wait_for_no_threads()
    assert rows.schema.names[0] == "id"  # it is still referred to


@pytest.mark.parametrize("small", [0, 100])
def test_a_transforms_results_count_towards_a_batchs_limit(folder, small):
    calls = iter(range(300))
    rows = rayimg.stream(folder, transform=lambda image: image if next(calls) < small else np.ones(1 << 17))
    counts, sizes = zip(*((len(batch), batch.nbytes >> 20) for batch in rows), strict=True)
    assert sum(counts) == 300 and max(sizes) < 150


def test_skipping_blames_a_transform_and_quotes_it(folder):
    with pytest.warns(UserWarning, match="300 files that are refused by `transform`.*ZeroDivisionError"):
        assert not rayimg.read(folder, transform=lambda image: 1 / 0, on_error="skip")


def test_a_read_that_outgrows_memory_names_stream(folder, monkeypatch):
    monkeypatch.setattr("rayimg.results.streaming.free_bytes", lambda: 50 << 20)
    with pytest.raises(rayimg.Error, match=r"out of memory.*rayimg\.stream"):
        rayimg.read(folder, size=(400, 400), on_error="skip")
