"""Whenever a file changes or a write fails, the result is the right pixels or a rayimg.Error."""

import errno
import gzip
import io
import itertools
import os

import nibabel
import numpy as np
import pytest

import rayimg
from rayimg.formats.file import File
from rayimg.sources.storage import local, storage
from tests.pictures import encode, write
from tests.sources.archives.test_archives import tarred, zipped

SIDES = (170, 150, 3)  # larger than the first read of a file


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, SIDES, np.uint8)


def nifti(pixels):
    return nibabel.Nifti1Image(pixels.reshape(170, 450).T, np.eye(4)).to_bytes()


WRITERS = {
    "ppm": lambda pixels: encode(pixels, "PPM"),
    "png": lambda pixels: encode(pixels, "PNG"),
    "bmp": lambda pixels: encode(pixels, "BMP"),
    "tif": lambda pixels: encode(pixels, "TIFF"),
    "nii": nifti,
    "nii.gz": lambda pixels: gzip.compress(nifti(pixels), 1),
}


def packed(container, members):
    """The files that hold these members: themselves, or one archive."""
    if container == "folder":
        return members
    data = zipped(members) if container == "zip" else tarred(members, "gz" if "gz" in container else "")
    return {f"all.{container}": data}


def before_each_read(monkeypatch, action):
    def hooked(function):
        return lambda *arguments, **keywords: action() or function(*arguments, **keywords)

    monkeypatch.setattr(storage.Storage, "fetch", hooked(storage.Storage.fetch))
    for kind in File.__subclasses__():
        if "_fetch" in vars(kind):
            monkeypatch.setattr(kind, "_fetch", hooked(kind._fetch))
    monkeypatch.setattr(local, "read_heads", hooked(local.read_heads))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("container", "suffix"),
    [("folder", suffix) for suffix in WRITERS] + [(kind, "bmp") for kind in ("zip", "tar", "tar.gz")],
)
def test_files_that_change_between_any_two_reads(tmp_path, monkeypatch, container, suffix, in_place):
    monkeypatch.setattr("rayimg.sources.listing.resolve._KEPT_TAR_BYTES", 0)
    names = [f"{n}.{suffix}" for n in range(3)]
    old = packed(container, {name: WRITERS[suffix](noise(n)) for n, name in enumerate(names)})
    # In another order, so that each member takes another's place.
    new = packed(
        container, {name: WRITERS[suffix](noise(10 + n)) for n, name in reversed(list(enumerate(names)))}
    )
    reads_left = 0

    def change_in_time():
        nonlocal reads_left
        if (reads_left := reads_left - 1) == 0:
            for name, data in new.items():
                (target := tmp_path / (name if in_place else ".new")).write_bytes(data)
                os.utime(target, (9, 9))  # as a later clock tick would
                target.replace(tmp_path / name)

    before_each_read(monkeypatch, change_in_time)
    for moment in itertools.count(1):
        write(tmp_path, old)
        reads_left = moment
        table = rayimg.read(tmp_path, threads=1, on_error="record")
        for path, image in zip(table["path"].to_pylist(), rayimg.arrays(table["image"]), strict=True):
            if image is not None:
                n = int(path.removeprefix(f"{tmp_path}/").removeprefix(f"{container[:3]}://")[0])
                assert image.tobytes() in (noise(n).tobytes(), noise(10 + n).tobytes()), moment
        if reads_left > 0:
            break
    assert moment > 1 and table["error"].null_count == 3


@pytest.mark.parametrize("pack", [None, "parquet", "tar"])
def test_a_full_disk_at_any_write_of_save(tmp_path, monkeypatch, pack):
    images = rayimg.read(write(tmp_path / "in", {f"a/{n}.png": encode(noise(n), "PNG") for n in range(4)}))
    expected, writes_left = {noise(n).tobytes() for n in range(4)}, 0

    class Filling(io.FileIO):
        def write(self, data):
            nonlocal writes_left
            if (writes_left := writes_left - 1) == 0:
                super().write(memoryview(data).cast("B")[:9])
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def filling(path, mode="r", *more, real=open, **keywords):
        return (
            io.BufferedWriter(Filling(path, mode), 1 << 16)
            if mode in ("wb", "xb")
            else real(path, mode, *more, **keywords)
        )

    monkeypatch.setattr("builtins.open", filling)
    options = {"pack": pack, "pack_rows": 2} if pack else {}
    for moment in itertools.count(1):
        folder, writes_left = tmp_path / str(moment), moment
        try:
            rayimg.save(images, folder, threads=1, **options)
        except rayimg.Error as error:
            assert "space" in str(error).replace(str(tmp_path), "")
        else:
            assert writes_left > 0, "a failed write went unnoticed"
            break
        if whole := [path for path in folder.rglob("[!.]*") if path.is_file()]:
            found = rayimg.read(whole, **({"sidecars": ["cls", "json"]} if pack == "tar" else {}))
            assert {image.tobytes() for image in rayimg.arrays(found["image"])} <= expected
    assert moment > 2
