"""A format from outside the package works wherever rayimg's own do."""

import pickle
import shutil
import struct
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg.formats import registry
from tests.pictures import encode, picture, write


class Plain(rayimg.Codec):
    def read_header(self, file):
        if file.size < 8:
            raise rayimg.BadFile("it has no size")
        return rayimg.Header("plain", struct.unpack(">HH", file.read_range(4, 4)), ">u2")

    def decode(self, file, header):
        return np.frombuffer(file.read(), ">u2", offset=8).reshape(header.shape[:2])


PIXELS = [np.arange(n, n + 24, dtype=np.uint16).reshape(4, 6, 1) for n in (0, 1000)]
FILES = {
    f"{label}/a.pln": b"P.N(" + struct.pack(">HH", 4, 6) + array.astype(">u2").tobytes()
    for label, array in zip(("cat", "dog"), PIXELS, strict=True)
}


pytestmark = pytest.mark.usefixtures("forget_formats")


def test_unpickling_older_work_forgets_no_format(pets, tmp_path):
    older = pickle.dumps(rayimg.ImageDataset(pets))
    rayimg.register_format("plain", Plain, suffixes=[".pln"])
    pickle.loads(older)
    assert_pixels(rayimg.read(write(tmp_path / "in", FILES)))


@pytest.fixture(params=[{"suffixes": [".PLN"], "magic": b"P.N("}, {"suffixes": [".pln"]}, {"magic": b"P.N("}])
def folder(request, tmp_path):
    rayimg.register_format("plain", Plain, **request.param)
    return write(tmp_path / "in", FILES)


def assert_pixels(rows):
    assert_array_equal(rayimg.to_numpy(rows["image"]), PIXELS)


def test_every_source(folder, tmp_path):
    paths = [str(folder / name) for name in FILES]
    archives = [shutil.make_archive(tmp_path / "a", kind, folder) for kind in ("zip", "tar", "gztar")]
    (listed := tmp_path / "list.txt").write_text("\n".join(paths))
    fsspec.filesystem("memory").put(f"{folder}/", bucket := f"memory://{tmp_path.name}/", recursive=True)
    for source in (folder, paths, pa.table({"path": paths}), bucket, *archives):
        assert_pixels(rayimg.read(source))
    assert_pixels(rayimg.read(listed, path_is_list=True))


def test_every_verb(folder):
    scanned = rayimg.scan(folder).select(["format", "label", "width", "dtype"]).to_pylist()
    assert scanned == [
        {"format": "plain", "label": name, "width": 6, "dtype": "uint16"} for name in ("cat", "dog")
    ]
    assert_pixels(rayimg.stream(folder).read_all())
    assert rayimg.to_numpy(rayimg.read(folder, size=(2, 3), mode="RGB")["image"]).shape == (2, 2, 3, 3)
    assert len(rayimg.read(folder, tiles=rayimg.Tiles((2, 3)))) == 8
    assert len(rayimg.show(rayimg.scan(folder))) == 2
    (batch,) = rayimg.Loader(folder, 2)
    assert_array_equal(batch["image"], np.moveaxis(PIXELS, -1, 1))


@pytest.mark.parametrize("pixels", ["decoded", "encoded"])
@pytest.mark.parametrize("pack", [None, "tar", "parquet"])
def test_saved_rows_read_back(folder, tmp_path, pixels, pack):
    rayimg.save(rayimg.read(folder, pixels=pixels), tmp_path / "out", pack=pack)
    assert_pixels(rayimg.read(tmp_path / "out"))


def test_bad_files_are_named(folder):
    write(folder, {"b.pln": b"P.N(", "c.pln": FILES["cat/a.pln"][:-2], "d.png": encode(picture(), "PNG")})
    errors = rayimg.read([folder / name for name in ("b.pln", "c.pln", "d.png")], on_error="record")["error"]
    assert (errors[0].as_py(), errors.is_valid().to_pylist()) == ("it has no size", [True, True, False])


def test_registering_again_replaces(folder):
    class Doubled(Plain):
        def decode(self, file, header):
            return super().decode(file, header) * 2

    rayimg.register_format("plain", Doubled, magic=b"P.N(")
    assert_array_equal(rayimg.to_numpy(rayimg.read(folder)["image"]), np.multiply(PIXELS, 2))
    assert ".pln" not in registry.IMAGE_SUFFIXES


@pytest.mark.parametrize("suffix", [".czi", ".lsm"])
def test_a_suffix_wins_over_rayimgs_own_guess(tmp_path, suffix):
    rayimg.register_format("plain", Plain, suffixes=[suffix])
    files = {name + suffix: b"II*\0" + data[4:] for name, data in FILES.items()}
    assert_pixels(rayimg.read(write(tmp_path, files)))


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"name": "png"}, "named 'png' already"),
        ({"name": "a b"}, "name is a word"),
        ({"codec": dict}, "subclass of rayimg.Codec"),
        ({"codec": rayimg.Codec}, "decode and read_header"),
        ({"suffixes": ["new"]}, "with their dots"),
        ({"suffixes": None}, "Give suffixes or magic"),
        ({"suffixes": [".JPG"]}, "'jpeg'"),
        ({"suffixes": [".gz"]}, "'nifti'"),
        ({"suffixes": [".pln"]}, "'plain'"),
        ({"suffixes": [".zip"]}, "archives"),
        ({"magic": "NEW"}, "first bytes"),
        ({"magic": b"\x89PNG\r\n"}, "'png'"),
        ({"magic": b"P.N(2"}, "'plain'"),
    ],
)
def test_refusals(changed, words):
    rayimg.register_format("plain", Plain, suffixes=[".pln"], magic=b"P.N(")
    with pytest.raises(rayimg.Error, match=words):
        rayimg.register_format(**{"name": "new", "codec": Plain, "suffixes": [".new"]} | changed)


def test_a_spawned_worker_learns_the_format(tmp_path):
    rayimg.register_format("plain", Plain, suffixes=[".pln"])
    dataset = pickle.dumps(rayimg.ImageDataset(write(tmp_path, FILES)))
    code = "import pickle, sys; print(int(pickle.load(sys.stdin.buffer)[1][0].max()))"
    assert subprocess.check_output([sys.executable, "-c", code], input=dataset).strip() == b"1023"


def test_on_ray(tmp_path, local_ray):
    import ray.data

    class Local(rayimg.Codec):  # Ray sends it by value, as it does a class in `__main__`
        def read_header(self, file):
            return rayimg.Header("local", (4, 6, 1), np.uint16)

        def decode(self, file, header):
            return np.frombuffer(file.read(), ">u2", offset=8).reshape(4, 6)

    folder = write(tmp_path / "in", FILES)
    paths = ray.data.from_arrow(pa.table({"path": [str(folder / name) for name in FILES]}))
    rayimg.register_format("local", Local, suffixes=[".pln"])
    for source in (paths, folder):
        assert_array_equal([row["image"] for row in rayimg.load(source).take_all()], PIXELS)
    rayimg.save(rayimg.load(folder, pixels="encoded"), tmp_path / "out")
    assert_pixels(rayimg.read(tmp_path / "out"))
