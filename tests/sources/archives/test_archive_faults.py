"""Archives that change after they are listed, and a temporary folder that fills up."""

import errno
import random
import tempfile

import numpy as np
import pytest

import rayimg
from rayimg.errors import MachineError, Unusable
from rayimg.sources.archives import compressed_tar as packed
from rayimg.sources.listing import resolve
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.opening import Opener
from rayimg.sources.storage.storage import Storage
from tests.pictures import encode, write
from tests.sources.archives.test_archives import tarred, zipped

PICTURES = [
    encode(np.random.default_rng(n).integers(0, 256, (160, 160, 3), np.uint8), "BMP") for n in range(8)
]
FILES = {f"{n}.bmp": data for n, data in enumerate(PICTURES)}
PACKERS = {"a.tar": tarred, "a.tgz": lambda files: tarred(files, "gz"), "a.zip": zipped}


@pytest.fixture(autouse=True)
def _keep_no_members(monkeypatch):
    monkeypatch.setattr(resolve, "_KEPT_TAR_BYTES", 0)


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("seed", range(6))
def test_an_archive_rebuilt_between_any_two_reads(tmp_path, monkeypatch, name, seed):
    write(tmp_path, {name: PACKERS[name](FILES)})
    rebuilt = PACKERS[name](dict(zip(FILES, PICTURES[1:] + PICTURES[:1], strict=True)))
    rows = rayimg.stream(tmp_path / name, pixels="encoded", on_error="record", threads=1, batch_size=2)
    fetch, calls = Storage.fetch, iter(range(99))

    def fetch_and_rebuild(self, requests):
        if next(calls) == seed:
            write(tmp_path, {name: rebuilt})
        return fetch(self, requests)

    monkeypatch.setattr(Storage, "fetch", fetch_and_rebuild)
    table = rows.read_all()
    for row, data in zip(table.to_pylist(), PICTURES, strict=True):
        assert row["bytes"] == data or (row["bytes"] is None and "changed" in row["error"])
    assert seed or table["bytes"].null_count == len(FILES)


def test_a_copy_of_a_tar_must_have_the_same_members(tmp_path):
    files = Lister(ListSpec()).list(write(tmp_path, {"a.tar": tarred(FILES)})).files
    opener = Opener(files, Storage(has_copies=True), 1 << 20, True)
    write(tmp_path, {"a.tar": tarred(FILES)})
    assert [file.read() for file in opener.open(files)] == PICTURES
    write(tmp_path, {"a.tar": tarred(dict(reversed(FILES.items())))})
    assert {type(file) for file in opener.open(files)} == {Unusable}


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO])
@pytest.mark.parametrize("failing", [{0}, {1}, {2}, range(99)], ids=["first", "second", "third", "all"])
def test_a_full_temporary_folder_is_never_the_files_fault(tmp_path, monkeypatch, failing, number):
    make, writes = tempfile.TemporaryFile, iter(range(99))

    def filling(**settings):
        file = make(**settings)
        write_all = file.write

        def write_half(data):
            if next(writes) not in failing:
                return write_all(data)
            write_all(data[: len(data) // 2])
            raise OSError(number, "it failed")

        file.write = write_half
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", filling)
    monkeypatch.setattr(packed, "_SPOOLED_IN_MEMORY", 100_000)
    files = Lister(ListSpec()).list(write(tmp_path, {"a.tgz": tarred(FILES, "gz")})).files
    loader, entries, refused = packed.MemberLoader(files, Storage(), 1 << 20), list(files), 0
    for index in [7, *random.Random(0).sample(range(7), 7)]:  # other threads carry on after one has failed
        try:
            assert loader.load(entries[index]).data == PICTURES[index]
        except MachineError:
            refused += 1
    assert refused
    if failing == range(99):
        with pytest.raises(rayimg.Error, match="disk space"):
            rayimg.read(list(reversed(files.paths.to_pylist())), on_error="skip")
