"""Format version 2: masks and columns, and the places of tiles."""

import errno
import itertools
import multiprocessing
import os
import pickle
import random
import signal

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from rayimg import Error, hdf5
from rayimg.errors import MachineError
from rayimg.table.image import image_column
from tests.hdf5.stores import die_in_write, make_store, patches_of, texts
from tests.hdf5.test_images import by_hand, picture, table_of
from tests.hdf5.test_other_programs import READ, run, run_r

REGION = pa.list_(pa.float64(), 4)
COLUMNS = {
    "patient": pa.array(["é" * 40, None, "b"]),
    "site": pa.array(["x", "y", "x"]).dictionary_encode(),
    "age": pa.array([61, None, -1], pa.int16()),
    "hash": pa.array([2**64 - 1, 5, 6], pa.uint64()),
    "score": pa.array([None, 0.5, 2], pa.float32()),
    "tumour": pa.array([True, False, True]),
    "region": pa.array([[0, 0, 8, 4], [8, 0, 16, 4], [0, 4, 8, 8]], REGION),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def masked(images, **columns):
    """Each mask follows from its image, so any patch shows whether the two were cut alike."""
    return table_of(images, mask=image_column([image[..., :1] % 5 for image in images]), **columns)


def annotated():
    """Three rows of two 4×4 patches."""
    return masked(list(patches_of(3, (4, 8, 3))), **COLUMNS)


def write_annotated(path, rows=None, **options):
    return hdf5.write(annotated() if rows is None else rows, path, (4, 4), columns=list(COLUMNS), **options)


def assert_annotated(path, times=1):
    def expected(*values):
        return [value for value in values for _ in range(2)] * times

    with h5py.File(path) as file:
        assert file.attrs["rayimg_patch_store"] == 2 and len(file["data"]) == 6 * times
        assert_array_equal(file["masks"][:], file["data"][..., :1] % 5, strict=True)
        columns = file["columns"]
        assert texts(columns["patient"]) == expected("é" * 40, "", "b")
        assert texts(columns["site"]) == expected("x", "y", "x")
        assert columns["age"][:].tolist() == expected(61, -1, -1)
        assert columns["hash"][:].tolist() == expected(2**64 - 1, 5, 6)
        assert_array_equal(columns["score"], expected(np.nan, 0.5, 2))
        assert_array_equal(columns["tumour"][:], expected(True, False, True), strict=True)
        assert columns["region"][:].tolist() == expected(*COLUMNS["region"].to_pylist())
        assert file["corner"][:, 2:].tolist() == [[0, 0], [0, 4], [0, 8], [0, 12], [4, 0], [4, 4]] * times
        assert {name: node[:].tolist() for name, node in file["missing"].items()} == {
            "patient": expected(False, True, False),
            "age": expected(False, True, False),
            "score": expected(True, False, False),
        }


@pytest.mark.parametrize("options", [{}, {"layout": "CWHN", "level": 0}, {"dtype": "float32"}], ids=str)
@pytest.mark.parametrize(
    "shape, patch", [((20, 31, 3), (8, 6)), ((3, 9, 9, 1), (8, 6)), ((5, 9, 14, 1), (2, 8, 6))]
)
def test_masks_are_cut_with_the_patches(path, shape, patch, options):
    image = picture(*shape)
    expected = [cut for _, cut in by_hand(image, patch, patch) if cut.flat[0] > 20]
    for _ in range(2):
        hdf5.write(
            masked([image]),
            path,
            patch,
            keep=lambda cut: cut.flat[0] > 20,
            append=True,
            **options,
            edge="drop",
        )
    with hdf5.PatchDataset(path, masks=True) as data:
        data[0]
        for (cut, mask), wanted in zip(pickle.loads(pickle.dumps(data)), expected * 2, strict=True):
            assert_array_equal(cut, np.moveaxis(wanted, -1, 0))
            assert_array_equal(mask, wanted[..., 0] % 5, strict=True)
    assert hdf5.PatchDataset(path)[0][1] == -1


def test_masks_of_other_types_and_none(path):
    image = picture(4, 4, 3)
    masks = [np.full((4, 4, 1), 7, "uint8"), None, np.full((4, 4, 1), 9, "uint16"), np.ones((4, 4), bool)]
    with pytest.warns(UserWarning, match=r"1 image with no mask, such as /images/1\.png"):
        hdf5.write(table_of([image] * 4, mask=image_column(masks)), path, None)
    assert [mask.max() for _, mask in hdf5.PatchDataset(path, masks=True)] == [7, 9, 1]
    for mask, message in [(masks[2] * 100, "900, which uint8 cannot"), (masks[0][1:], "but its mask has")]:
        with pytest.raises(Error, match=message):
            hdf5.write(table_of([image], mask=image_column([mask])), path, None, append=True)


def to_frame(rows):
    return rows.to_pandas(types_mapper={pa.int16(): pd.Int16Dtype()}.get)


@pytest.mark.parametrize("form", [lambda rows: rows, to_frame, lambda rows: rows.to_reader(1)])
def test_columns_from_tables_frames_and_streams(path, form):
    write_annotated(path, form(annotated()))
    write_annotated(path, append=True)
    assert_annotated(path, 2)


def test_from_a_dataset(path, local_ray):
    dataset = local_ray.data.from_arrow([annotated()[:1], annotated()[1:]])
    write_annotated(path, dataset)
    write_annotated(path, dataset.map(lambda row: row | {"hash": np.uint64(row["hash"])}), append=True)
    assert_annotated(path, 2)


def test_the_type_of_a_column_may_come_late_or_change(path):
    def append(*parts):
        batches = [table_of([picture(2, 2, 1)], age=part) for part in parts]
        for batch in batches:
            hdf5.write(batch, path, None, columns=["age"], append=True)

    append(pa.array([None], pa.int32()), [3], [None], [4.0], [np.nan], pa.array([None], pa.uint8()))
    with h5py.File(path) as file:
        assert file["columns/age"][:].tolist() == [-1, 3, -1, 4, -1, -1]
        assert file["missing/age"][:].tolist() == [True, False, True, False, True, True]
    for part, message in [
        ([0.5], "0.5, which int32"),
        (["a"], "int32, but gets text"),
        ([[1, 2]], "lists of 2"),
    ]:
        with pytest.raises(Error, match=message):
            append(part)


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("a", [[1], [2, 3]], "unlike lengths"),
        ("a", [[[1], [2, 3]]] * 2, "unlike lengths"),
        ("a", [{"b": 1}] * 2, "of type struct"),
        ("a", ["b", "c\0"], "zero byte"),
        ("a", ["b", "c" * 40_000], "Shorten"),
        ("a/b", [1, 2], "cannot be named"),
    ],
)
def test_columns_that_cannot_be_kept(path, name, values, message):
    table = table_of([picture(2, 2, 1)] * 2, **{name: values})
    with pytest.raises(Error, match=message):
        hdf5.write(table, path, None, columns=[name])
    with pytest.raises(Error, match="column 'absent'"):
        hdf5.write(table, path, None, columns=["absent"])
    assert not os.listdir(path.parent)


def test_corners_are_in_the_slide_at_full_size(path):
    regions = pa.array([[1000, 500, 1032, 516], [0, 0, 8, 4], [2000, 0, 2032, 16]], REGION)
    columns = {"path": ["a.svs", "b.svs", "a.svs"], "region": regions, "flipped": [False, False, True]}
    hdf5.write(pa.table({"image": image_column([picture(4, 8, 3)] * 3), **columns}), path, (2, 4))
    with h5py.File(path) as file:
        assert file.attrs["rayimg_patch_store"] == 1
        assert texts(file["paths"]) == ["a.svs", "b.svs"]
        assert file["path_index"][:].tolist() == [0] * 4 + [1] * 4 + [0] * 4
        assert file["corner"][:, 2].tolist() == [500, 500, 508, 508, 0, 0, 2, 2, 0, 0, 8, 8]
        assert file["corner"][:, 3].tolist() == [1000, 1016] * 2 + [0, 4] * 2 + [2016, 2000] * 2


def test_a_users_own_mask_and_region_change_nothing(path):
    hdf5.write(table_of([picture(4, 4, 3)], mask=["a.png"], region=["neck"]), path, None)
    with h5py.File(path) as file:
        assert file.attrs["rayimg_patch_store"] == 1 and not file["corner"][:].any()
    with pytest.raises(Error, match="has no masks"):
        hdf5.PatchDataset(path, masks=True)


def test_stores_do_not_mix(path, tmp_path):
    plain = make_store(tmp_path / "plain.h5", patches_of(1, (4, 4, 3)))
    write_annotated(path)
    before = plain.read_bytes(), path.read_bytes()
    for append in (
        lambda: hdf5.write(annotated(), plain, (4, 4), append=True),
        lambda: hdf5.write(annotated(), path, (4, 4), columns=["age"], append=True),
        lambda: write_annotated(path, annotated().drop_columns("mask"), append=True),
        lambda: make_store(path, patches_of(1, (4, 4, 3)), append=True),
    ):
        with pytest.raises(Error, match=r"holds patches with .*masks and .*columns.*All must agree"):
            append()
    assert (plain.read_bytes(), path.read_bytes()) == before
    with h5py.File(path, "r+") as file:
        file["data"].resize(7, 0)
    for use in (lambda: write_annotated(path, append=True), lambda: hdf5.PatchDataset(path, masks=True)):
        with pytest.raises(Error, match="must append their masks too"):
            use()


def test_a_part_of_a_job_may_give_no_patch(path):
    write_annotated(path)
    assert write_annotated(path, keep=lambda patch: False, append=True) == 0
    assert_annotated(path)


@pytest.mark.filterwarnings("error")
def test_pytables_and_h5dump_read_every_node(path):
    write_annotated(path)
    with pytest.importorskip("tables").open_file(path) as theirs, h5py.File(path) as ours:
        leaves = list(theirs.walk_nodes("/", "Leaf"))
        assert len(leaves) == 18
        for node in leaves:
            assert_array_equal(node.read(), ours[node._v_pathname][:])
    assert "61, 61, -1, -1" in run("h5dump", path)


@pytest.mark.parametrize("package", ["hdf5r", "rhdf5"])
def test_r_reads_masks_and_columns(path, package):
    write_annotated(path)
    code = """
        stopifnot(all(as.integer(get(args[1], "masks")) == as.integer(get(args[1], "data")[1, , , ]) %% 5))
        for (name in c("age", "site", "tumour"))
            cat(as.character(get(args[1], paste0("columns/", name))[3]), "")
        cat(get(args[1], "columns/region")[, 3])
    """
    assert run_r(package, READ[package] + code, path).split() == ["-1", "y", "FALSE", "8", "0", "16", "4"]


def append_and_die_in_write(path, fatal):
    die_in_write(fatal)
    write_annotated(path, append=True, threads=1)


def test_a_kill_at_any_point_of_an_append(path):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "imagecodecs._deflate"])
    write_annotated(path)
    for fatal in itertools.count(0, 4):
        child = processes.Process(target=append_and_die_in_write, args=(path, fatal))
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        assert len(hdf5.PatchDataset(path, masks=True)) == (6 if child.exitcode else 12)
        assert_annotated(path, 1 if child.exitcode else 2)
        if not child.exitcode:
            break
    assert fatal > 30


@pytest.mark.parametrize("version", [1, 2])
def test_any_write_may_find_the_disk_full(tmp_path, monkeypatch, version):
    """Once or from then on, with or without some bytes written: the store is the old one or the new."""
    rows = annotated() if version == 2 else annotated().select(["path", "image"])
    options = {"patch": (4, 4), "columns": list(COLUMNS) if version == 2 else None}
    chance = random.Random(version)

    def write(path, mode, full=range(0), is_torn=False):
        calls = itertools.count()

        def failing(real):
            def call(*arguments):
                if next(calls) not in full:
                    return real(*arguments)
                if is_torn and real.__name__ == "pwrite":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            return call

        with monkeypatch.context() as patched:
            for name in ("open", "pwrite", "ftruncate", "replace", "fchmod"):
                patched.setattr(os, name, failing(getattr(os, name)))
            hdf5.write(rows, path, **options, **{mode: True})
        return next(calls)

    def times_held(path):
        if not path.exists():
            return 0
        times = len(hdf5.PatchDataset(path)) // 6
        patches = [cut for row in patches_of(3, (4, 8, 3)) for cut in (row[:, :4], row[:, 4:])] * times
        with h5py.File(path) as file:
            assert_array_equal(file["data"], patches)
            np.testing.assert_allclose(file["mean"], np.mean(patches, 0))
        if version == 2:
            assert_annotated(path, times)
        return times

    for mode, before in [("append", 0), ("append", 1), ("overwrite", 2)]:
        path = tmp_path / f"{before}.h5"
        for _ in range(before):
            write(path, "append")
        old = path.read_bytes() if before else None
        calls = write(path, mode)
        for first in [0, 1, calls - 2, calls - 1, *chance.sample(range(calls), 12)]:
            path.write_bytes(old) if old else path.unlink()
            full = range(first, first + chance.choice([1, 1000]))
            with pytest.raises(MachineError, match=rf"{before}\.h5.*out of disk space"):
                write(path, mode, full, chance.random() < 0.5)
            assert times_held(path) == before
            write(path, "append")
            assert times_held(path) == before + 1
    assert len(os.listdir(tmp_path)) == 3
