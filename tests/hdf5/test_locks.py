"""File systems without locks, and HDF5_USE_FILE_LOCKING."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from rayimg import Error, hdf5
from tests.hdf5.stores import assert_holds, make_store, patches_of

PATCHES = patches_of(4)


def fail_flock(monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EINVAL, 524])
def test_writing_without_locks(tmp_path, monkeypatch, number):
    fail_flock(monkeypatch, number)
    path = make_store(tmp_path / "a.h5", PATCHES[2:])
    make_store(path, PATCHES[:2], overwrite=True)
    assert_holds(make_store(path, PATCHES[2:], append=True), PATCHES, [-1] * 4)


def test_the_variable_is_honoured(tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    fail_flock(monkeypatch, errno.EAGAIN)  # as some mounts say of every file
    with pytest.raises(Error, match="in use"):
        make_store(path, PATCHES)
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    assert_holds(make_store(path, PATCHES), PATCHES, [-1] * 4)
    fail_flock(monkeypatch, 524)
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "TRUE")
    with pytest.raises(Error, match="no locks, and HDF5_USE_FILE_LOCKING"):
        hdf5.Writer(path, append=True)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD and cc")
def test_reading_where_hdf5_itself_cannot_lock(tmp_path):
    source = "#include <errno.h>\nint flock(int fd, int how) { errno = 524; return -1; }"
    library = tmp_path / "no_locks.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    code = """if True:
        import sys, h5py, numpy, pytest
        from rayimg import hdf5
        with hdf5.Writer(sys.argv[1]) as writer:
            writer.append(numpy.ones((2, 3, 3, 1)), [4, 5])
        with pytest.raises(OSError, match="lock"):
            h5py.File(sys.argv[1])
        first = hdf5.PatchDataset(sys.argv[1])
        print(first[0][1], hdf5.PatchDataset(sys.argv[1])[1][1])
    """
    environment = os.environ | {"LD_PRELOAD": str(library)}
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.h5"], env=environment, capture_output=True
    )
    assert done.stdout.split() == [b"4", b"5"], done.stderr.decode()
