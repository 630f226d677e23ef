"""Inputs for the patch store's tests, and a check of a store by plain h5py."""

import itertools
import os
import signal

import h5py
import numpy as np

from rayimg import hdf5


def patches_of(count, shape=(5, 7, 3), dtype="uint8", seed=0):
    values = np.random.default_rng(seed).random((count, *shape)) * 100
    return values.astype(dtype)


def make_store(path, patches, labels=None, **options):
    with hdf5.Writer(path, **options) as writer:
        writer.append(patches, labels)
    return path


def texts(node):
    return [text.decode() for text in node[:]]


def assert_holds(path, patches, labels):
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"][:], patches, strict=True)
        assert file["labels"][:].tolist() == list(labels)
        np.testing.assert_allclose(file["mean"][:], patches.mean(0, "float64"), rtol=1e-13)
        assert len(file["path_index"]) == len(file["corner"]) == len(patches)


def assert_gives(data, patches, labels):
    assert len(data) == len(patches)
    for (patch, label), expected, expected_label in zip(data, patches, labels, strict=True):
        np.testing.assert_array_equal(patch, np.moveaxis(expected, -1, 0), strict=True)
        assert patch.flags.c_contiguous and patch.flags.writeable
        assert label == expected_label and type(label) is type(expected_label)
    np.testing.assert_allclose(data.mean, np.moveaxis(patches.mean(0, "float64"), -1, 0), rtol=1e-6)
    data.close()


def die_in_write(fatal):
    """This process is killed half-way through its write of that number."""
    calls, pwrite = itertools.count(), os.pwrite

    def torn(fd, data, offset):
        if next(calls) == fatal:
            pwrite(fd, data[: len(data) // 2], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        return pwrite(fd, data, offset)

    os.pwrite = torn
