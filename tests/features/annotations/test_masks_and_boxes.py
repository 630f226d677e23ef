"""Masks and boxes stay on their picture."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import rayimg
from tests.pictures import encode, picture, write


def palette_png(classes):
    image = Image.fromarray(classes.astype(np.uint8), "P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return encode(image, "PNG")


def classes(seed, sides=(40, 56)):
    return np.random.default_rng(seed).integers(0, 21, sides, np.uint8)


@pytest.fixture
def data(tmp_path):
    names = ["cats/1", "cats/2", "dogs/1"]
    write(tmp_path / "images", {f"{name}.jpg": encode(picture(seed=n)) for n, name in enumerate(names)})
    write(tmp_path / "masks", {f"{name}.png": palette_png(classes(n)) for n, name in enumerate(names)})
    return tmp_path


def assert_masks(table, seeds=(0, 1, 2)):
    assert_array_equal(rayimg.to_numpy(table["mask"])[..., 0], [classes(seed) for seed in seeds])


def test_each_way_to_name_the_masks(data):
    images, masks = data / "images", data / "masks"
    assert_masks(rayimg.read(images, masks=masks))
    assert_masks(rayimg.read("images", masks="masks", root=data))
    assert_masks(rayimg.read(f"{images}/*/*.jpg", masks=masks))
    assert_masks(rayimg.read(images, masks=lambda path: path.replace("/images/", "/masks/")[:-3] + "png"))
    zipped = [shutil.make_archive(folder, "zip", folder) for folder in (images, masks)]
    assert_masks(rayimg.read(zipped[0], masks=zipped[1]))
    assert_masks(rayimg.read(rayimg.scan(images).take([2]), masks=masks), [2])
    listed = pa.table({"path": ["images/cats/2.jpg"], "masks": ["masks/dogs/1.png"]})
    assert_masks(rayimg.read(listed, masks="masks", root=data), [2])  # the column, not the folder


def test_masks_on_a_server(http):
    write(http.folder, {"i/a.jpg": encode(picture()), "m/a.png": palette_png(classes(0))})
    assert_masks(rayimg.read(f"{http.url}/i/", masks=f"{http.url}/m/"), [0])


@pytest.mark.parametrize("options", [{}, {"classes": ["pear", "zebra"]}])
def test_masks_inside_the_source_give_no_rows_and_no_class(tmp_path, options):
    write(tmp_path, {f"{name}/1.jpg": encode(picture()) for name in ("pear", "zebra")} | {"notes.txt": b"hi"})
    write(
        tmp_path / "masks",
        {f"{name}/1.png": palette_png(classes(n)) for n, name in enumerate(["pear", "zebra"])},
    )
    with pytest.warns(UserWarning, match="notes.txt"):
        table = rayimg.read(tmp_path, masks=tmp_path / "masks", label_levels=1, **options)
    assert table.select(["label", "label_id"]).to_pydict() == {"label": ["pear", "zebra"], "label_id": [0, 1]}
    assert_masks(table, [0, 1])


def test_the_top_folder_of_pascal_voc(data):
    assert_masks(rayimg.read(data, masks=data / "masks"))


def test_masks_beside_their_pictures(tmp_path):
    write(tmp_path, {"1.jpg": encode(picture()), "1_mask.png": palette_png(classes(0))})
    assert_masks(rayimg.read(tmp_path, masks=lambda path: path.replace(".jpg", "_mask.png")), [0])


def test_a_mask_is_not_borrowed_from_another_folder(data):
    (data / "masks/dogs/1.png").rename(data / "masks/1.png")
    errors = rayimg.read(data / "images", masks=data / "masks", on_error="record")["error"].to_pylist()
    assert errors[:2] == [None, None] and "missing" in errors[2]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cats/2.bmp", encode(classes(1), "BMP"), "2 masks match"),
        ("cats/2.png", palette_png(classes(1, (56, 40))), "40×56, and the upright picture is 56×40"),
        ("cats/2.png", palette_png(classes(1))[:-200], r"mask .*2\.png.*cut short"),
    ],
    ids=["two", "size", "cut"],
)
def test_a_bad_mask_makes_a_bad_row(data, name, content, cause):
    write(data / "masks", {name: content})
    with pytest.raises(rayimg.Error, match=rf"2\.jpg.*{cause}"):
        rayimg.read(data / "images", masks=data / "masks")
    table = rayimg.read(data / "images", masks=data / "masks", on_error="record")
    assert (
        table["mask"].is_valid().to_pylist() == table["image"].is_valid().to_pylist() == [True, False, True]
    )
    assert_masks(table.take([0, 2]), [0, 2])


def test_a_cropped_mask_equals_pillows_nearest(data):
    crop = rayimg.RandomCrop(seed=0)
    table = rayimg.read([data / "images"] * 10, masks=data / "masks", size=(33, 47), fit=crop)
    for n, row in enumerate(table.to_pylist()):
        expected = np.asarray(Image.fromarray(classes(n % 3)).resize((47, 33), Image.NEAREST, row["region"]))
        assert_array_equal(row["mask"][..., 0], expected[:, ::-1] if row["flipped"] else expected)


FITS = st.sampled_from(["stretch", "crop", "pad", "inside", rayimg.CenterCrop(0.6)]) | st.builds(
    rayimg.RandomCrop, seed=st.integers(0, 999)
)
SIDES = st.tuples(st.integers(20, 70), st.integers(20, 70))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(SIDES, SIDES, FITS, st.integers(1, 8), st.tuples(*[st.integers(0, 9)] * 4))
def test_picture_mask_and_box_move_together(tmp_path_factory, sides, size, fit, orientation, insets):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.zeros(sides, np.uint8)
    stored[insets[0] : sides[0] - insets[1], insets[2] : sides[1] - insets[3]] = 200
    folder = write(tmp_path_factory.mktemp("pair"), {"a.png": encode(stored, "PNG", exif=exif)})
    upright = ImageOps.exif_transpose(Image.open(folder / "a.png"))
    write(folder, {"m.png": palette_png(np.asarray(upright))})
    source = pa.table({"path": ["a.png"], "m": ["m.png"], "b": [[upright.getbbox()]]})
    options = {"size": size, "fit": fit, "interpolation": "nearest"}
    (row,) = rayimg.read(source, root=folder, masks="m", boxes="b", **options).to_pylist()
    assert_array_equal(row["image"], row["mask"])
    left, top, right, bottom = row["b"][0]
    if found := Image.fromarray(row["mask"][..., 0]).getbbox():
        assert_allclose(row["b"][0], found, atol=0.501)
    else:
        assert min(right - left, bottom - top) < 1


def test_boxes_are_clipped_and_none_is_dropped(data):
    boxes = [[[0, 0, 5, 5], [20, 10, 99, 30]], [], None]
    source = rayimg.scan(data / "images").append_column("boxes", pa.array(boxes))
    pq.write_table(rayimg.read(source, boxes="boxes", size=(20, 20), fit="crop"), data / "moved.parquet")
    moved = pq.read_table(data / "moved.parquet")["boxes"].to_pylist()
    assert moved == [[[0, 0, 0, 2.5], [6, 5, 20, 15]], [], None]


@pytest.mark.parametrize(
    "boxes", [[[1, 2, 3]], [[9, 9, 2, 2]], [[0, 0, float("nan"), 1]], "text", [1, 2, 3, 4]]
)
def test_what_is_no_list_of_boxes_is_refused(data, boxes):
    with pytest.raises(rayimg.Error, match=r"boxes='b'.*left, top, right, bottom"):
        rayimg.read(pa.table({"path": [str(data / "images/cats/1.jpg")], "b": [boxes]}), boxes="b")


def test_a_mask_that_is_named_as_by_nnunet_points_to_channels(tmp_path):
    for name in ("images/case_0000.png", "labels/case.png"):
        (tmp_path / name).parent.mkdir()
        Image.new("L", (4, 4)).save(tmp_path / name)
    with pytest.raises(rayimg.Error, match=r'channels=\["_0000"\]'):
        rayimg.read(tmp_path / "images", masks=tmp_path / "labels")
    assert len(rayimg.read(tmp_path / "images", masks=tmp_path / "labels", channels=["_0000"])) == 1
