import warnings

import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.layouts.making import JPEG, as_json, assert_boxes, coco, coco_json
from tests.pictures import encode, picture, write

tools = pytest.importorskip("pycocotools.mask")
TRIANGLES = [[3.2, 4, 30, 8.5, 12, 33], [40, 2, 55, 2, 50, 20]]
BLOB = np.asfortranarray(picture()[..., 0] > picture()[..., 1], np.uint8)
PACKED = {"size": [40, 56], "counts": tools.encode(BLOB)["counts"].decode()}
PLAIN = {"size": [40, 56], "counts": [45, 10, 30, 10, 2145]}


def listing(tmp_path, annotations, jpeg=JPEG, **content):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 56, "height": 40}],
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [1, 2, 3, 4]} | one for one in annotations],
        "categories": [{"id": 5, "name": "crane"}, {"id": 2, "name": "crane"}],
    } | content
    return write(tmp_path, {"a.jpg": jpeg, "c.json": as_json(content)}) / "c.json"


def by_pycocotools(outline):
    codes = outline if outline is PACKED else tools.frPyObjects(outline, 40, 56)
    with warnings.catch_warnings(action="ignore"):
        return tools.decode(tools.merge(codes) if isinstance(codes, list) else codes)


def test_the_json_file_finds_its_pictures(tmp_path, http):
    for top in (write(tmp_path, coco()), write(http.folder, coco()) and http.url):
        table = rayimg.scan(f"{top}/annotations/instances_train2017.json")
        assert_boxes(table, ["train"])
        assert table["image_id"].to_pylist() == [100, 101, 102]
        assert table["box_category_ids"].to_pylist() == [[23, 13], [], [3]]


def test_splits_that_number_their_categories_differently_agree(tmp_path):
    content = coco_json("val") | {"categories": [{"id": 1, "name": "dog"}]}
    content["annotations"][0]["category_id"] = 1
    table = rayimg.scan(write(tmp_path, coco() | {"annotations/instances_val2017.json": as_json(content)}))
    ids = table["box_label_ids"].to_pylist()
    assert ids[0][0] == ids[3][0] and table["box_labels"].to_pylist()[3] == ["dog"]


def test_records_as_tools_write_them(tmp_path):
    annotations = [
        {
            "image_id": "1",
            "category_id": 2.0,
            "bbox": ["1", 2, 3, 4.0],
            "iscrowd": False,
            "area": float("nan"),
        },
        {"iscrowd": True},
        {"bbox": [], "segmentation": [[1, 2, 4, 2, 4, 6]]},
        {"bbox": None, "segmentation": PLAIN},
        {"segments_info": [{"category_id": 2, "bbox": [0, 0, 1, 1]}]},
    ]
    (row,) = rayimg.scan(listing(tmp_path, annotations)).to_pylist()
    assert row["boxes"] == [[1, 2, 4, 6], [1, 2, 4, 6], [1, 5, 3, 15], [0, 0, 1, 1]]
    assert (row["box_label_ids"], row["box_category_ids"]) == ([0, 1, 1, 0], [2, 5, 5, 2])


def test_annotations_of_no_image(tmp_path):
    with pytest.warns(match="image_id that is not in `images`"):
        assert len(rayimg.scan(listing(tmp_path, [{}, {"image_id": 2}]))["boxes"][0]) == 1
    with pytest.raises(rayimg.Error, match="image_id that is not in `images`"):
        rayimg.scan(listing(tmp_path, [{}, {"image_id": "a.jpg"}]))


def test_masks_are_those_of_pycocotools(tmp_path):
    outlines = [TRIANGLES, PACKED, PLAIN]
    source = listing(tmp_path, [{"segmentation": one} for one in outlines])
    (mask,) = rayimg.arrays(rayimg.read(source, masks=True)["mask"])
    assert np.array_equal(mask, np.dstack([by_pycocotools(one) for one in outlines]))


@pytest.mark.parametrize(
    "options",
    [
        {"size": (24, 104)},
        {"size": (9, 104), "fit": rayimg.RandomPatch(count=2, seed=0), "mask_fill": 255},
        {"size": (64, 64), "fit": "pad", "mask_fill": 255},
        {"size": (16, 16), "fit": rayimg.RandomCrop(flip=1, seed=1)},
        {"tiles": rayimg.Tiles((32, 32), edge="pad")},
    ],
)
def test_a_drawn_mask_moves_as_a_file_of_it_does(tmp_path, options):
    source = listing(tmp_path, [{"segmentation": PACKED}])
    write(tmp_path, {"masks/a.png": encode(BLOB, "PNG")})
    drawn = rayimg.read(source, masks=True, **options)["mask"]
    assert drawn == rayimg.read(tmp_path / "a.jpg", masks=tmp_path / "masks", **options)["mask"]


def test_a_mask_follows_the_turn(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    source = listing(tmp_path, [{"segmentation": PACKED}], encode(BLOB * 255, "PNG", exif=exif))
    (row,) = rayimg.read(source, masks=True).to_pylist()
    assert np.array_equal(row["mask"], row["image"] // 255)


@pytest.mark.parametrize(
    "outline",
    [
        [],
        None,
        [[1, 2, 3, 4]],
        [[1, 2, 3]],
        [[0, 0, 1e9, 0, 5, 5]],
        "x",
        PLAIN | {"counts": [5]},
        PACKED | {"size": [5, 5]},
    ],
)
def test_a_box_with_no_sound_outline_makes_its_row_bad(tmp_path, outline):
    source = listing(tmp_path, [{"segmentation": outline}])
    assert "segmentation" in rayimg.read(source, masks=True, on_error="record")["error"][0].as_py()
    assert len(rayimg.read(source)) == 1


def test_masks_of_no_channels_are_batched_shown_saved_and_read_again(tmp_path):
    folder = write(tmp_path / "coco", coco())
    (batch,) = rayimg.Loader(folder, split="train", masks=True)
    assert [mask.shape for mask in batch["mask"]] == [(2, 40, 56), (0, 40, 56), (1, 40, 56)]
    assert batch["mask"][0][0].sum() == batch["mask"][0][0, 5:25, 7:21].sum() == 280
    table = rayimg.read(folder, masks=True)
    assert "ant<" in rayimg.show(table)._repr_html_()
    assert rayimg.read(table, size=(20, 28))["mask"] == rayimg.read(folder, masks=True, size=(20, 28))["mask"]
    for pack in ("parquet", "tar", None):
        rayimg.save(table, tmp_path / f"{pack}", "png", pack=pack)
    again = rayimg.read(tmp_path / "parquet")
    assert_boxes(again)
    assert again["mask"] == table["mask"]


@pytest.mark.parametrize("augment", [None, lambda sample, rng: sample])
def test_a_result_gives_a_loader_the_masks_of_its_source(tmp_path, augment):
    folder = write(tmp_path / "coco", coco())
    table = rayimg.read(folder, split="train", masks=True)
    rayimg.save(table, tmp_path / "pack", pack="parquet")

    def masks(source, **options):
        loader = rayimg.Loader(source, 2, size=(20, 28), augment=augment, **options)
        return [(mask.shape, mask.tolist()) for batch in loader for mask in batch["mask"]]

    expected = masks(folder, split="train", masks=True)
    assert [shape for shape, _ in expected] == [(2, 20, 28), (0, 20, 28), (1, 20, 28)]
    for source in (table, table.to_pandas(), rayimg.read(table, size=(20, 28)), tmp_path / "pack"):
        assert masks(source) == masks(source, column="image") == expected
