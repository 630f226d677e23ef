"""Stores pass to and from PyTables, the HDF5 tools and R."""

import functools
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from rayimg import Error, hdf5
from tests.hdf5.stores import assert_gives, assert_holds, make_store, patches_of

PATCHES = patches_of(6, dtype="float32")
NAMES = ["猫", "dog", "dog", None, "猫", "dog"]
LABELS = [1, 0, 0, -1, 1, 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.fixture
def tables():
    return pytest.importorskip("tables")


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.filterwarnings("error")
def test_pytables_reads_every_node_and_appends(path, tables):
    make_store(path, PATCHES[:4], NAMES[:4])
    with tables.open_file(path, "a") as file:
        root = file.root
        assert all(isinstance(node.read(), np.ndarray) for node in file.walk_nodes("/", "Leaf"))
        assert isinstance(root.data, tables.EArray) and isinstance(root.labels, tables.EArray)
        np.testing.assert_array_equal(root.data[:], PATCHES[:4], strict=True)
        assert [name.decode() for name in root.classes] == ["dog", "猫"]
        root.data.append(PATCHES[4:5])
        root.labels.append([1])
    assert_gives(hdf5.PatchDataset(path), PATCHES[:5], LABELS[:5])
    make_store(path, PATCHES[5:], "dog", append=True)
    assert_holds(path, PATCHES, LABELS)


def test_patches_that_pytables_appends_without_labels_are_kept(path, tables):
    make_store(path, PATCHES[:2], 7)
    with tables.open_file(path, "a") as file:
        file.root.data.append(PATCHES[2:4])
    with pytest.warns(UserWarning, match="2 patches have no label"):
        assert_gives(hdf5.PatchDataset(path), PATCHES[:4], [7, 7, -1, -1])
    make_store(path, PATCHES[4:], 8, append=True)
    assert_holds(path, PATCHES, [7, 7, -1, -1, 8, 8])


def as_pytables_writes(tables, path, patches, chunks, **filters):
    with tables.open_file(path, "w", filters=tables.Filters(5, **filters)) as file:
        file.create_earray("/", "data", obj=patches, chunkshape=chunks)
        file.create_earray("/", "labels", obj=np.arange(1, len(patches) + 1))
        file.create_carray("/", "mean", obj=patches.mean(0))


@pytest.mark.parametrize("chunks", [None, (1, 5, 7, 3), (4, 2, 3, 2)])
@pytest.mark.parametrize(
    "filters",
    [
        {"complib": "zlib"},
        {"complib": "zlib", "shuffle": False, "fletcher32": True},
        {"complib": "bzip2", "fletcher32": True},
        {"complib": "blosc"},
        {"complib": "blosc:zstd", "bitshuffle": True, "shuffle": False, "fletcher32": True},
    ],
    ids=str,
)
def test_stores_from_pytables_need_no_plugins(path, tables, chunks, filters, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    patches = PATCHES.round(-1)  # a filter is skipped for a chunk that it cannot shrink
    patches[0] = PATCHES[0]
    as_pytables_writes(tables, path, patches, chunks, **filters)
    assert_gives(hdf5.PatchDataset(path), patches, range(1, 7))


@pytest.mark.parametrize("complib", ["zlib", "blosc", "blosc2"])
def test_appending_to_a_store_from_pytables(path, tables, complib):
    if complib != "zlib":
        pytest.importorskip("hdf5plugin")
    as_pytables_writes(tables, path, PATCHES[:3], None, complib=complib)
    make_store(path, PATCHES[3:], [4, 5, 6], append=True)
    assert_gives(hdf5.PatchDataset(path), PATCHES, range(1, 7))
    with tables.open_file(path) as file:
        np.testing.assert_array_equal(file.root.data[:], PATCHES)
        assert file.root.labels[:].tolist() == [1, 2, 3, 4, 5, 6]


def test_an_unknown_filter_is_named(path, monkeypatch):
    with h5py.File(path, "w") as file:
        options = {"maxshape": (None, 2, 2, 1), "compression": 511, "allow_unknown_filter": True}
        file.create_dataset("data", (1, 2, 2, 1), "uint8", **options)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(Error, match=r"compression of /data needs hdf5plugin: .* pip install"):
        hdf5.PatchDataset(path, labels=None)


def test_h5dump_and_h5repack(path, tmp_path):
    make_store(path, PATCHES, NAMES)
    text = run("h5dump", "--properties", path)
    for line in (
        "( H5S_UNLIMITED, 5, 7, 3 )",
        "PREPROCESSING SHUFFLE",
        "DEFLATE { LEVEL 6 }",
        "H5T_CSET_UTF8",
    ):
        assert line in text
    run("h5dump", "-d", "/data", "-b", "LE", "-o", tmp_path / "raw", path)
    assert (tmp_path / "raw").read_bytes() == PATCHES.astype("<f4").tobytes()
    run("h5repack", "-l", "data:CHUNK=2x5x7x1", "-f", "data:GZIP=1", path, tmp_path / "b.h5")
    assert_gives(hdf5.PatchDataset(tmp_path / "b.h5"), PATCHES, LABELS)


@functools.cache
def has_r(package):
    return "TRUE" in run("Rscript", "-e", f'cat(nzchar(system.file(package="{package}")))')


def run_r(package, code, *arguments):
    if not has_r(package):
        pytest.skip(f"R's {package} is not installed")
    script = arguments[0].with_suffix(".R")
    script.write_text(f"library({package}); args <- commandArgs(TRUE)\n{code}")
    return run("Rscript", script, *arguments)


READ = {
    "hdf5r": """
        get <- function(path, name) {
            f <- H5File$new(path, "r")
            on.exit(f$close_all())
            f[[name]]$read()
        }
    """,
    "rhdf5": "get <- h5read",
}
WRITE = {
    "hdf5r": """
        f <- H5File$new(args[3], "w")
        space <- H5S$new(dims = dim(x), maxdims = c(Inf, 5, 7, 3))
        f$create_dataset("data", x, space = space, chunk_dims = c(2, 5, 7, 3))
        f[["labels"]] <- c(1, 2, 3, 1, 2, 3)
        f[["mean"]] <- colMeans(x)
        f$close_all()
        f <- H5File$new(args[1], "r+")
        f[["data"]][, , , 7] <- aperm(x[1, , , ])
        f[["labels"]][7] <- 5L
        f$close_all()
    """,
    "rhdf5": """
        h5createFile(args[3])
        h5createDataset(args[3], "data", dim(x), c(H5Sunlimited(), 5, 7, 3), chunk = c(2, 5, 7, 3))
        h5write(x, args[3], "data")
        h5write(c(1, 2, 3, 1, 2, 3), args[3], "labels")
        h5write(colMeans(x), args[3], "mean")
        h5set_extent(args[1], "data", c(3, 7, 5, 7))
        h5write(aperm(x[1, , , , drop = FALSE]), args[1], "data", index = list(NULL, NULL, NULL, 7))
        h5set_extent(args[1], "labels", 7)
        h5write(5L, args[1], "labels", index = list(7))
    """,
}


@pytest.mark.parametrize("package", ["hdf5r", "rhdf5"])
def test_r_reads_writes_and_appends(tmp_path, package):
    usual, flipped, from_r = (tmp_path / name for name in ("usual.h5", "flipped.h5", "r.h5"))
    make_store(usual, PATCHES, NAMES)
    make_store(flipped, PATCHES, NAMES, layout="CWHN")
    code = """
        x <- get(args[2], "data")
        stopifnot(identical(aperm(get(args[1], "data")), x), is.integer(get(args[1], "labels")))
        stopifnot(all.equal(as.vector(get(args[2], "mean")), as.vector(colMeans(x))))
        classes <- get(args[1], "classes")
        cat(dim(x), "|", get(args[1], "labels"), "|", charToRaw(classes[2]), "|")
        cat(format(x[2, 3, 4, 1], digits = 17), "|")
    """
    output = run_r(package, READ[package] + code + WRITE[package], usual, flipped, from_r)
    shape, labels, name, value = (part.strip() for part in output.split("|")[:4])
    assert (shape, labels, bytes.fromhex(name).decode()) == ("6 5 7 3", "1 0 0 -1 1 0", "猫")
    assert float(value) == PATCHES[1, 2, 3, 0]
    assert_gives(hdf5.PatchDataset(from_r), PATCHES.astype("float64"), [1, 2, 3, 1, 2, 3])
    assert_gives(hdf5.PatchDataset(usual), PATCHES[[0, 1, 2, 3, 4, 5, 0]], [*LABELS, 5])
