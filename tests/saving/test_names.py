"""Files named from columns, with their masks."""

from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from numpy.testing import assert_array_equal

import rayimg
from rayimg.table.image import image_column
from tests.pictures import by_pillow, encode, picture
from tests.saving.test_save import files_in, relabelled

NAME = "{label}/{stem}"


def names_in(folder):
    return [path.relative_to(folder).as_posix() for path in files_in(folder)]


def test_names_come_from_columns(pets, tmp_path):
    table = relabelled(rayimg.read(pets), ["cats", None, "dogs/old", "dogs"])
    saved = rayimg.save(table, tmp_path / "out", name="{label}/{stem}_{id:03}")
    assert names_in(tmp_path / "out") == [
        "2_001.png",
        "cats/1_000.png",
        "dogs/3_003.png",
        "dogs/old/1_002.png",
    ]
    for path, image in zip(saved["path"].to_pylist(), rayimg.arrays(table["image"]), strict=True):
        assert_array_equal(by_pillow(Path(path).read_bytes()), image)


@pytest.mark.parametrize("name", ["{label}/{id}", "{key}/{id}", "{key}", "a{key}/.{key}/{id}"])
def test_no_value_leads_out_of_the_folder(pets, tmp_path, name):
    keys = ["../../up", "/abs", "..", ".", "a\0b", "é" * 300, "..\\..\\up", "~"]
    table = relabelled(rayimg.read([pets / "cats/1.jpg"] * len(keys)), keys).append_column("key", [keys])
    before = files_in(tmp_path)
    rayimg.save(table, tmp_path / "a/b/out", name=name)
    assert len(rayimg.scan(tmp_path / "a/b/out")) == len(keys) == len(files_in(tmp_path)) - len(before)


def test_two_rows_with_one_name(pets, tmp_path):
    with pytest.raises(rayimg.Error, match=r"cats/1\.jpg and .*dogs/1\.jpg would have the same name"):
        rayimg.save(rayimg.read(pets), tmp_path / "out", name="{stem}")


def test_an_existing_file_is_kept(pets, tmp_path):
    table = rayimg.read(pets)
    rayimg.save(table, tmp_path / "out", name=NAME)
    (tmp_path / "out/cats/1.png").write_bytes(encode(rayimg.arrays(table["image"])[0], "PNG"))
    (tmp_path / "out/cats/2.png").unlink()
    assert rayimg.save(table, tmp_path / "out", name=NAME)["written"].to_pylist() == [
        False,
        True,
        False,
        False,
    ]
    for other in (encode(picture(seed=9), "PNG"), b"a note"):
        (tmp_path / "out/cats/1.png").write_bytes(other)
        with pytest.raises(rayimg.Error, match=r"cats/1\.png already exists, with other pixels"):
            rayimg.save(table, tmp_path / "out", name=NAME)
        assert (tmp_path / "out/cats/1.png").read_bytes() == other


def test_in_a_bucket(pets, s3):
    def save(**options):
        return rayimg.save(rayimg.read(pets, **options), s3.url, name=NAME, storage_options=s3.options)

    assert save()["path"][0].as_py() == f"{s3.url}/cats/1.png"
    assert not any(save()["written"].to_pylist())
    with pytest.raises(rayimg.Error, match="other pixels"):
        save(mode="L")


def test_a_dataset_gives_the_same_files(local_ray, pets, tmp_path):
    assert all(rayimg.save(rayimg.load(pets), tmp_path / "out", name=NAME)["written"].to_pylist())
    assert not any(rayimg.save(rayimg.read(pets), tmp_path / "out", name=NAME)["written"].to_pylist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": name}, "relative name") for name in ("../{id}", "/{id}", "", "{id", 3)),
        *(
            ({"name": name}, "cannot use.*stem, id")
            for name in ("{nope}", "{path.__class__}", "{}", "{image}")
        ),
        ({"name": "{error}"}, r"1\.jpg: name needs its error, which is null"),
        ({"name": "{label:03d}"}, "cannot write its label"),
        ({"name": NAME, "mask_name": NAME}, "needs the column 'mask'"),
        ({"mask_name": NAME}, "mask_name needs name"),
    ],
)
def test_refusals(pets, tmp_path, options, message):
    with pytest.raises(rayimg.Error, match=message):
        rayimg.save(rayimg.read(pets), tmp_path / "out", **options)


def test_equal_tiles_are_named_by_region(pets, tmp_path):
    regions = pa.array([[0, 0, 256, 256], [256, 0, 512.5, 256]], pa.list_(pa.float64(), 4))
    tiles = rayimg.read([pets / "cats/1.jpg"] * 2).append_column("region", regions)
    first = rayimg.save(tiles, tmp_path / "out")["path"].to_pylist()
    assert [Path(path).name[:-21] for path in first] == ["1-0_0_256_256", "1-256_0_512.5_256"]
    assert rayimg.save(tiles.slice(1), tmp_path / "out")["path"].to_pylist() == first[1:]


def test_masks_keep_their_values_beside_jpegs(pets, tmp_path):
    noise = np.random.default_rng(0).integers(0, 200, (40, 56, 1))
    masks = [noise.astype(np.uint8), noise.astype(np.uint16) * 300, -noise.astype(np.int32), None]
    table = rayimg.read(pets).append_column("mask", image_column(masks))
    saved = rayimg.save(table, tmp_path / "out", "jpeg", name="images/{id}", mask_name="masks/{id}")
    *paths, absent = saved["mask_path"].to_pylist()
    assert absent is None and names_in(tmp_path / "out/masks") == ["0.png", "1.png", "2.tif"]
    for path, mask in zip(paths, masks, strict=False):
        found = tifffile.imread(path) if path.endswith(".tif") else by_pillow(Path(path).read_bytes())
        assert_array_equal(np.atleast_3d(found), mask, strict=True)


def test_the_nnunet_layout(tmp_path):
    voxels = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    affine = np.diag([0.5, -0.7, 3, 1])
    nibabel.save(nibabel.Nifti1Image(voxels, affine), tmp_path / "case.nii.gz")
    mask = (voxels % 3).astype(np.uint8)
    table = rayimg.read(tmp_path, geometry=True).append_column("mask", image_column([mask.T[..., None]]))
    names = {"name": "imagesTr/{stem}_0000", "mask_name": "labelsTr/{stem}"}
    rayimg.save(table, tmp_path / "out", "nifti", **names)
    assert names_in(tmp_path / "out") == ["imagesTr/case_0000.nii.gz", "labelsTr/case.nii.gz"]
    for path, expected in zip(files_in(tmp_path / "out"), (voxels, mask), strict=True):
        assert_array_equal(np.asarray(nibabel.load(path).dataobj), expected, strict=True)
        np.testing.assert_allclose(nibabel.load(path).affine, affine, atol=1e-6)
    moved = table.set_column(table.column_names.index("origin"), "origin", pa.array([[9.0, 0, 0]]))
    with pytest.raises(rayimg.Error, match="other pixels or geometry"):
        rayimg.save(moved, tmp_path / "out", "nifti", **names)
