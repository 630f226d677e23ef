"""Boxes and masks that rayimg made follow every later read, once."""

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rayimg

BOX = [16, 8, 40, 24]
VIEWS = {
    "whole": {},
    "stretch": {"size": (24, 16)},
    "pad": {"size": (32, 32), "fit": "pad"},
    "inside": {"size": (32, 32), "fit": "inside"},
    "mirror": {"size": (24, 32), "fit": rayimg.RandomCrop(scale=(1, 1), ratio=(4 / 3, 4 / 3), flip=1)},
}
CROPS = {
    "crop": {"size": (24, 24), "fit": "crop"},
    "centre": {"size": (12, 12), "fit": rayimg.CenterCrop(0.5)},
    "random": {"size": (24, 24), "fit": rayimg.RandomCrop(scale=(0.3, 0.6), seed=3)},
    "tiles": {"tiles": rayimg.Tiles((24, 32))},
}


@pytest.fixture
def annotated(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 1
    Image.fromarray(mask * 255).save(tmp_path / "a.png")
    Image.fromarray(mask).save(tmp_path / "m.png")
    table = pa.table(
        {"path": [str(tmp_path / "a.png")], "drawn": [str(tmp_path / "m.png")], "boxes": [[BOX]]}
    )
    return lambda verb=rayimg.read, **options: verb(table, masks="drawn", boxes="boxes", **options)


def assert_same(again, direct):
    np.testing.assert_allclose(again["boxes"].to_pylist(), direct["boxes"].to_pylist(), atol=1e-4)
    np.testing.assert_array_equal(rayimg.to_numpy(again["mask"]), rayimg.to_numpy(direct["mask"]))


@pytest.mark.parametrize("earlier", VIEWS)
@pytest.mark.parametrize("later", [*VIEWS, "crop", "centre", "tiles"])
def test_a_second_read_of_the_files_equals_a_first(annotated, earlier, later):
    options = (VIEWS | CROPS)[later]
    first = annotated(**VIEWS[earlier])
    if later == "tiles" and earlier == "mirror":  # `region` would be taken for a list of tiles
        first = first.rename_columns({"region": "crop"})
        with pytest.raises(rayimg.Error, match="needs the column 'region'"):
            rayimg.read(first, **options)
    else:
        assert_same(rayimg.read(first, **options), annotated(**options))


@pytest.mark.parametrize("view", CROPS)
@pytest.mark.parametrize("named", [{}, {"masks": "mask", "boxes": "boxes"}])
@pytest.mark.parametrize("in_pandas", [False, True])
def test_the_same_crop_moves_nothing(annotated, view, named, in_pandas):
    first = annotated(**CROPS[view])
    assert_same(rayimg.read(first.to_pandas() if in_pandas else first, **named, **CROPS[view]), first)


@pytest.mark.parametrize(("dropped", "cause"), [("mask", "cut the boxes"), ("boxes", "does not cover")])
def test_what_a_crop_cut_off_is_not_taken_for_absent(annotated, dropped, cause):
    with pytest.raises(rayimg.Error, match=f'{cause}.*column="image"'):
        rayimg.read(annotated(**CROPS["centre"]).drop_columns(dropped), size=(24, 32))


@pytest.mark.parametrize("stored", ["memory", "file", "pack"])
def test_they_follow_the_tables_own_pixels(annotated, tmp_path, stored):
    source = annotated(**CROPS["crop"])
    if stored == "file":
        pq.write_table(source, source := tmp_path / "rows.parquet")
    elif stored == "pack":
        rayimg.save(source, source := tmp_path / "out", pack="parquet")
    mirror = rayimg.RandomCrop(scale=(1, 1), ratio=(1, 1), flip=1)
    again = rayimg.read(source, column="image", size=(48, 48), fit=mirror)
    (row,) = again.to_pylist()
    assert row["boxes"] == [[16, 8, 40, 24]]
    np.testing.assert_array_equal(row["mask"] == 1, row["image"] > 100)
    if stored == "memory":
        with pytest.raises(rayimg.Error, match="does not fit the files at `path`"):
            rayimg.read(again)
    else:
        assert rayimg.read(again)["boxes"].to_pylist() == [[[4, 4, 16, 12]]]


def test_a_scan_moves_its_boxes_once(annotated):
    again = rayimg.read(annotated(rayimg.scan, size=(24, 32)), size=(12, 16))
    assert again["boxes"].to_pylist() == [[[4, 2, 10, 6]]]


def test_a_renamed_mask_follows_under_its_name(annotated):
    again = rayimg.read(annotated().rename_columns({"mask": "truth"}), size=(24, 32))
    assert "mask" not in again.column_names
    np.testing.assert_array_equal(
        rayimg.to_numpy(again["truth"]), rayimg.to_numpy(annotated(size=(24, 32))["mask"])
    )


def test_a_transform_may_change_the_channels_but_not_the_grid(annotated):
    assert annotated(transform=lambda image: image.transpose(2, 0, 1))["image"][0].as_py().shape == (
        1,
        48,
        64,
    )
    with pytest.raises(rayimg.Error, match=r"`transform` turned .* \(64, 48, 1\)"):
        annotated(transform=np.rot90, on_error="skip")


def write_nifti(path, voxels, affine, stored_as=None):
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(voxels, affine, dtype=stored_as).to_filename(path)


@pytest.mark.parametrize("stored_as", ["uint8", "int16"])
@pytest.mark.parametrize("rescale", [True, False])
def test_scaled_classes_stay_whole_and_a_bare_array_is_matched_by_index(tmp_path, stored_as, rescale):
    classes = np.arange(120).reshape(4, 5, 6) % 14
    write_nifti(tmp_path / "scans/a.nii", classes.astype("int16"), np.diag([-2, 2, 3, 1]))
    write_nifti(tmp_path / "masks/a.nii", classes.astype(float), np.eye(4), stored_as)
    options = {"masks": tmp_path / "masks", "orient": "SLP", "rescale": rescale}
    (row,) = rayimg.read(tmp_path / "scans", **options).to_pylist()
    np.testing.assert_array_equal(row["mask"], row["image"])


def test_a_mask_of_probabilities_is_not_rounded(tmp_path):
    chances = np.linspace(0, 0.2, 120, dtype="float32").reshape(4, 5, 6)
    for folder in ("scans", "masks"):
        write_nifti(tmp_path / folder / "a.nii", chances, np.eye(4))
    (row,) = rayimg.read(tmp_path / "scans", masks=tmp_path / "masks").to_pylist()
    np.testing.assert_array_equal(row["mask"][..., 0], chances.T)


def test_marks_that_were_lost_or_mixed_up_move_nothing_twice(annotated):
    small, whole = (annotated(**options).drop_columns("mask") for options in (VIEWS["stretch"], {}))
    unmarked = [pa.table(dict(zip(one.column_names, one.columns, strict=True))) for one in (small, whole)]
    for source in (unmarked[0], pa.concat_tables([small, whole])):
        with pytest.raises(rayimg.Error, match="lost the record"):
            rayimg.read(source, size=(24, 32))
    assert rayimg.read(unmarked[1], size=(24, 32))["boxes"].to_pylist() == [[[8, 4, 20, 12]]]
    assert rayimg.read(unmarked[0], column="image", size=(48, 64))["boxes"].to_pylist() == [[BOX]]
