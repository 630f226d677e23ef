"""Kills, interrupts and full disks: the store always holds whole appends, and every one that returned."""

import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from rayimg import Error, hdf5
from tests.hdf5.stores import die_in_write, texts

BATCH = 5


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "imagecodecs._deflate"])
    return context


def rows(start, stop):
    """Patches and class names that follow from their row numbers. The names keep getting longer."""
    numbers = np.arange(start, stop, dtype="uint32")
    patches = (numbers[:, None] + 1) * (np.arange(48, dtype="uint32") ** 3 * 2654435761)
    return patches.reshape(-1, 4, 4, 3), [f"é{n // 7}" + "-" * min(n // 9, 300) for n in numbers.tolist()]


def checked_length(path):
    length = len(hdf5.PatchDataset(path))
    patches, names = rows(0, length)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"][:], patches)
        classes = texts(file["classes"])
        assert [classes[label] for label in file["labels"][:]] == names and set(classes) == set(names)
        np.testing.assert_array_equal(file["mean"][:], patches.sum(0) / length)
    return length


def append_forever(path, length, pipe):
    with hdf5.Writer(path, append=True) as writer:
        for start in itertools.count(length, BATCH):
            writer.append(*rows(start, start + BATCH))
            pipe.send(start + BATCH)


def test_fifty_kills_at_random_moments(tmp_path, processes):
    path, length, chance = tmp_path / "a.h5", 0, random.Random(0)
    for _ in range(50):
        receiver, sender = processes.Pipe(duplex=False)
        child = processes.Process(target=append_forever, args=(path, length, sender))
        child.start()
        sender.close()
        reported = receiver.recv()
        time.sleep(chance.uniform(0, 0.015))
        child.kill()
        child.join()
        with pytest.raises(EOFError):
            while True:
                reported = receiver.recv()
        length = checked_length(path)
        assert length in (reported, reported + BATCH)


def append_and_die_in_write(path, start, stop, fatal, options):
    die_in_write(fatal)
    with hdf5.Writer(path, **options) as writer:
        writer.append(*rows(start, stop))


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_kill_in_each_write_of_an_append(tmp_path, processes, mode):
    """The 65th chunk splits the root of HDF5's index, which moves the entries of committed rows."""
    path = tmp_path / "a.h5"
    with hdf5.Writer(path) as writer:
        writer.append(*rows(0, 63))
    before = path.read_bytes()
    start, stop = (63, 67) if mode == "append" else (0, 2)
    for fatal in itertools.count():
        child = processes.Process(
            target=append_and_die_in_write, args=(path, start, stop, fatal, {mode: True})
        )
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        if fatal % 2:  # a writer repairs the file just as a reader does
            hdf5.Writer(path, append=True).close()
        else:
            assert checked_length(path) == 63
        assert path.read_bytes().startswith(before)
    assert fatal > 10 and checked_length(path) == stop
    assert os.listdir(tmp_path) == ["a.h5"]


def append_under_interrupts(path):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda details: None  # an interrupt may land in a weak reference's callback
    chance = random.Random(0)
    with hdf5.Writer(path) as writer:
        writer.append(*rows(0, BATCH))
    for _ in range(60):
        length = checked_length(path)
        assert length % BATCH == 0
        batch = rows(length, length + BATCH)
        with hdf5.Writer(path, append=True) as writer:
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 0.004))
                writer.append(*batch)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass


def test_ctrl_c_at_random_moments(tmp_path, processes):
    child = processes.Process(target=append_under_interrupts, args=(tmp_path / "a.h5",))
    child.start()
    child.join()
    assert child.exitcode == 0


def fill_then_go_on(path, make_room):
    with hdf5.Writer(path) as writer:
        with pytest.raises(Error, match=r"a\.h5 cannot be written.*Free some space"):
            for length in itertools.count(0, 50):
                before = path.read_bytes() if length else None
                writer.append(*rows(length, length + 50))
        assert (path.read_bytes() if path.exists() else None) == before
        make_room()
        writer.append(*rows(length, length + 50))
    assert checked_length(path) == length + 50
    path.unlink()


def meet_size_limits(folder):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in range(0, 120_000, 5_003):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        fill_then_go_on(folder / "a.h5", lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual))


def test_a_quota_met_at_any_point(tmp_path, processes):
    child = processes.Process(target=meet_size_limits, args=(tmp_path,))
    child.start()
    child.join()
    assert child.exitcode == 0


def meet_full_disks(folder):
    ballast = folder / "ballast"
    for free in range(0, 160_000, 8192):
        ballast.write_bytes(bytes(shutil.disk_usage(folder).free - free))
        fill_then_go_on(folder / "a.h5", ballast.unlink)


def test_a_disk_that_is_really_full(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    code = f"import sys; from {__name__} import Path, meet_full_disks; meet_full_disks(Path(sys.argv[1]))"
    subprocess.run(
        [*mounted, sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[2], check=True
    )
