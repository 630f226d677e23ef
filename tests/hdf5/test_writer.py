import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import h5py
import numpy as np
import pytest

from rayimg import Error, hdf5
from rayimg.hdf5.encode import cast
from tests.hdf5.stores import assert_gives, assert_holds, make_store, patches_of, texts

DTYPES = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.h5"


@pytest.mark.parametrize("level", [0, 6])
@pytest.mark.parametrize("shape", [(5, 7, 3), (4, 4, 1), (2, 5, 7, 1), (1, 1, 1)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "float64"])
def test_round_trip(path, dtype, shape, level):
    patches = patches_of(9, shape, dtype)
    make_store(path, patches[:4], range(4), level=level)
    make_store(path, patches[4:], np.arange(4, 9), append=True)
    assert_holds(path, patches, range(9))
    assert_gives(hdf5.PatchDataset(path), patches, range(9))
    assert os.listdir(path.parent) == [path.name]


def test_the_file_is_as_documented(path):
    make_store(path, patches_of(2), ["b", "a"], level=4)
    with h5py.File(path) as file:
        data = file["data"]
        assert (data.maxshape, data.chunks) == ((None, 5, 7, 3), (1, 5, 7, 3))
        assert (data.shuffle, data.compression, data.compression_opts) == (True, "gzip", 4)
        assert dict(file.attrs) == {"rayimg_patch_store": 1}
        assert sorted(file) == ["classes", "corner", "data", "labels", "mean", "path_index", "paths"]
        assert file["labels"].dtype == "int32" and file["mean"].dtype == "float64"
        assert h5py.check_string_dtype(file["classes"].dtype) == ("utf-8", 32)
        assert (file["path_index"][:] == -1).all() and (file["corner"][:] == -1).all()
        assert file.id.get_create_plist().get_version()[0] == 0


@pytest.mark.parametrize(
    "layout, shape, axes",
    [
        ("CWHN", (5, 7, 3), (3, 2, 1, 0)),
        ("CWHN", (2, 5, 7, 3), (4, 3, 2, 1, 0)),
        ("NCHW", (5, 7, 3), (0, 3, 1, 2)),
    ],
)
def test_other_layouts_are_recorded(path, layout, shape, axes):
    patches = patches_of(6, shape, "float32")
    make_store(path, patches[:3], 1, layout=layout)
    make_store(path, patches[3:], 1, append=True)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"][:], patches.transpose(axes))
        np.testing.assert_allclose(file["mean"][:], patches.transpose(axes).mean(axes.index(0), "float64"))
    assert_gives(hdf5.PatchDataset(path), patches, [1] * 6)
    with pytest.raises(Error, match="was written as"):
        hdf5.Writer(path, append=True, layout="NHWC")


def test_big_endian_and_strided_input(path):
    patches = patches_of(400, (20, 20, 3), "uint16")
    make_store(path, patches.astype(">u2")[:, ::-1, ::2])
    assert_holds(path, patches[:, ::-1, ::2], [-1] * 400)


def test_the_mean_of_integers_is_exact_across_sessions(path):
    patches = np.random.default_rng(1).integers(0, 2**32, (91, 3, 3, 1), "uint32")
    for part in np.array_split(patches, 13):
        make_store(path, part, append=True)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["mean"][:], patches.sum(0) / 91)


def test_names_keep_their_numbers_and_are_never_cut(path):
    long = "Überlänge 猫 🐈 " * 400
    make_store(path, patches_of(3), ["dog", None, "cat"])
    with hdf5.Writer(path, append=True) as writer:
        writer.append(patches_of(3), np.array(["ant", "dog", long]))
        writer.append(patches_of(2), "é" * 16)
        writer.append(patches_of(2), [b"cat", 3])
    with h5py.File(path) as file:
        assert texts(file["classes"]) == ["cat", "dog", "ant", long, "é" * 16]
        assert file["labels"][:].tolist() == [1, -1, 0, 2, 1, 3, 4, 4, 0, 3]
    assert hdf5.PatchDataset(path).classes == ["cat", "dog", "ant", long, "é" * 16]


def test_a_new_name_does_not_take_the_number_of_older_patches(path):
    make_store(path, patches_of(2), [0, 2])
    make_store(path, patches_of(1), ["cat"], append=True)
    data = hdf5.PatchDataset(path)
    assert (data.classes, [label for _, label in data]) == (["", "", "", "cat"], [0, 2, 3])


def holds(dtype, value):
    """By exact arithmetic."""
    if not np.isfinite(value):
        return dtype.kind == "f"
    exact = Fraction(value.item())
    if dtype.kind != "f":
        return exact.denominator == 1 and np.iinfo(dtype).min <= exact <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        rounded = value.astype(dtype)
    return bool(np.isfinite(rounded)) and (value.dtype.kind == "f" or Fraction(rounded.item()) == exact)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_a_cast_is_refused_exactly_when_a_value_would_be_lost(source):
    edges = [
        sign * 2**bits + step
        for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    if source.kind == "f":
        with np.errstate(over="ignore"):
            values = np.array([*map(float, edges), 0.5, 1e300, np.nan, -np.inf]).astype(source)
    else:
        values = np.array([e for e in edges if np.iinfo(source).min <= e <= np.iinfo(source).max], source)
    for target in DTYPES:
        for value in values:
            try:
                cast(value[None], target, "it")
                accepted = True
            except Error:
                accepted = False
            assert accepted == holds(target, value), (value, target)


def late_fault():
    patches = patches_of(3000, dtype="float32").round()
    patches[-1, 0, 0, 0] = 256
    return patches


@pytest.mark.parametrize(
    "patches, labels, dtype, message",
    [
        (patches_of(2, (7, 5, 3)), None, None, r"shape \(5, 7, 3\), but .* \(7, 5, 3\)"),
        (patches_of(2, dtype="int16"), None, None, "holds uint8 patches, but .* int16"),
        (late_fault(), "new", "uint8", "256.0, which uint8 cannot hold"),
        (patches_of(1)[0], None, None, r"patch\[None\]"),
        ([patches_of(1)[0], patches_of(1, (2, 2, 3))[0]], None, None, "differ in shape"),
        (np.full((1, 5, 7, 3), "a"), None, None, "integers or floats"),
        (patches_of(2), ["new"], None, "2 patches need as many labels"),
        (patches_of(2), [[1], [2, 3]], None, "labels must be"),
        (patches_of(2), [0.5, 1], None, "0.5"),
        (patches_of(2), [1, 2**40], None, "int32 cannot hold"),
        (patches_of(2), [1, 2**70], None, "labels must be"),
        (patches_of(2), ["new", "nul\0"], None, "UTF-8"),
        (patches_of(2), ["new", b"\xff"], None, "UTF-8"),
    ],
)
def test_a_refused_append_changes_no_byte_and_the_writer_goes_on(path, patches, labels, dtype, message):
    good = patches_of(4)
    before = make_store(path, good[:2], "old").read_bytes()
    with hdf5.Writer(path, append=True, dtype=dtype) as writer:
        with pytest.raises(Error, match=f"train.h5.*{message}"):
            writer.append(patches, labels)
        assert path.read_bytes() == before
        writer.append(good[2:], "next")
    assert_holds(path, good, [0, 0, 1, 1])
    assert hdf5.PatchDataset(path).classes == ["old", "next"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "append=True .* overwrite=True"),
        ({"append": True, "overwrite": True}, "not both"),
        ({"append": True, "dtype": "float32"}, "holds uint8"),
        ({"overwrite": True, "dtype": "text"}, "dtype must be"),
        ({"overwrite": True, "level": 10}, "level must be"),
        ({"overwrite": True, "layout": "NHHC"}, "layout must"),
    ],
)
def test_wrong_options_leave_the_file(path, options, message):
    before = make_store(path, patches_of(2)).read_bytes()
    with pytest.raises(Error, match=message):
        hdf5.Writer(path, **options)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def write_nodes(path, **nodes):
    with h5py.File(path, "w") as file:
        file.update(nodes)


def cut_short(path):
    path.write_bytes(make_store(path, patches_of(50)).read_bytes()[:-100])


def without_its_index(path):
    path.write_bytes(make_store(path, patches_of(5)).read_bytes().replace(b"SNOD", b"????"))


def from_the_future(path):
    with h5py.File(make_store(path, patches_of(1)), "r+") as file:
        file.attrs["rayimg_patch_store"] = 3


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda path: path.write_text("notes\n" * 100), "not a patch store"),
        (lambda path: path.touch(), "not a patch store"),
        (lambda path: write_nodes(path, results=[1]), "not a patch store.*holds results"),
        (lambda path: write_nodes(path, data=[1, 2]), "not a patch store.*shape"),
        (lambda path: write_nodes(path, data="text"), "not a patch store"),
        (cut_short, "cut short"),
        (without_its_index, "damaged"),
        (from_the_future, "version 3.*Upgrade"),
    ],
)
def test_a_file_that_is_no_store_is_refused_untouched(path, make, message):
    make(path)
    before = path.read_bytes()
    for use in (hdf5.PatchDataset, lambda path: hdf5.Writer(path, append=True)):
        with pytest.raises(Error, match=f"train.h5.*{message}"):
            use(path)
    assert path.read_bytes() == before


def test_paths_that_cannot_be_stores(tmp_path):
    for use in (hdf5.Writer, hdf5.PatchDataset):
        for path in (tmp_path, tmp_path / "missing" / "a.h5", "s3://key:secret@bucket/a.h5", 7):
            with pytest.raises(Error) as refusal:
                use(path)
            assert "secret" not in str(refusal.value)


def reading(path):
    data = hdf5.PatchDataset(path)
    data[0]
    return data


@pytest.mark.parametrize("hold", [reading, h5py.File, lambda path: hdf5.Writer(path, append=True)])
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_file_in_use_is_refused(path, hold, mode):
    before = make_store(path, patches_of(2)).read_bytes()
    with hold(path), pytest.raises(Error, match=r"train\.h5 is in use"):
        hdf5.Writer(path, **{mode: True})
    assert path.read_bytes() == before
    make_store(path, patches_of(2), **{mode: True})


def test_a_new_store_keeps_out_other_writers_and_readers(path):
    with hdf5.Writer(path) as writer:
        with pytest.raises(Error, match="in use"):
            hdf5.Writer(path, append=True)
        writer.append(patches_of(1))
        with pytest.raises(Error, match="in use"):
            hdf5.PatchDataset(path)
    with pytest.raises(Error, match="closed"):
        writer.append(patches_of(1))


def test_overwrite_keeps_the_old_store_until_the_new_one_is_sound(path):
    before = make_store(path, patches_of(2)).read_bytes()
    path.chmod(0o640)
    with pytest.raises(Error):
        make_store(path, late_fault(), dtype="uint8", overwrite=True)
    with pytest.warns(UserWarning, match="not replaced"), hdf5.Writer(path, overwrite=True):
        pass
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]
    make_store(path, patches_of(1, (2, 2, 1)), overwrite=True)
    assert_holds(path, patches_of(1, (2, 2, 1)), [-1])
    assert path.stat().st_mode & 0o777 == 0o640


def test_threads_may_share_a_writer(path):
    with hdf5.Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.append(np.full((3, 2, 2, 1), n), n), range(20)))
    assert sorted((patch.max(), label) for patch, label in hdf5.PatchDataset(path)) == [
        (n // 3,) * 2 for n in range(60)
    ]


def test_a_writer_that_is_never_closed_loses_nothing(path):
    code = "import sys, numpy; from rayimg import hdf5;"
    code += "w = hdf5.Writer(sys.argv[1]); w.append(numpy.ones((2, 3, 3, 1)))"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_holds(path, np.ones((2, 3, 3, 1)), [-1, -1])
