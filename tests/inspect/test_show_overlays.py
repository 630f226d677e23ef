"""Masks, boxes and captions on a contact sheet."""

import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import rayimg
from rayimg.table.image import image_column
from tests.inspect.test_show import Page
from tests.pictures import encode, write

BOXES = pa.list_(pa.list_(pa.float32(), 4))
GREY = np.full((40, 80, 3), 100, np.uint8)  # shown at twice its size


def shown(rows, **options):
    """The first picture on the PNG sheet, which is 80×160."""
    sheet = np.asarray(Image.open(io.BytesIO(rayimg.show(rows, **options)._repr_png_())))
    return sheet[12 + 40 : 12 + 120, 12 : 12 + 160].astype(int)


def coloured(picture):
    return np.ptp(picture, axis=-1) > 30


def annotated():
    mask = np.zeros((40, 80, 1), np.uint8)
    mask[5:15, 10:30], mask[20:30, 10:30] = 1, 2
    return pa.table(
        {
            "image": image_column([GREY, GREY, None]),
            "mask": image_column([mask, None, None]),
            "mask_names": [["", "<b>liver", ""], None, None],
            "boxes": pa.array([[[50, 15, 70, 35], [80, 0, 80, 9]], [], None], BOXES),
            "box_labels": [["<i>cat", "gone"], [], None],
        }
    )


def test_a_mask_is_translucent_and_in_place():
    picture = shown(annotated().drop_columns("boxes"))
    expected = np.zeros((80, 160), bool)
    expected[10:30, 20:60] = expected[40:60, 20:60] = True
    np.testing.assert_array_equal(coloured(picture), expected)
    assert np.abs(picture[20, 40] - picture[50, 40]).max() > 50
    darker = annotated().set_column(0, "image", image_column([GREY // 2, None, None]))
    assert (shown(darker)[20, 40] < picture[20, 40]).all()


def test_boxes_are_outlined_under_any_marked_name():
    field = pa.field("objects", BOXES, metadata={b"rayimg": b"boxes"})
    rows = annotated().select(["image"]).append_column(field, annotated()["boxes"])
    expected = np.zeros((80, 160), bool)
    expected[30:70, 100:140] = True
    expected[32:68, 102:138] = False
    np.testing.assert_array_equal(coloured(shown(rows)), expected)


def test_a_volume_shows_the_slice_that_has_the_mask():
    volume, mask = np.zeros((7, 40, 80, 1), np.uint8), np.zeros((7, 40, 80, 1), np.uint8)
    volume[1], mask[1, :10], mask[2, :2] = 200, 3, 3
    picture = shown(pa.table({"image": image_column([volume]), "mask": image_column([mask])}))
    assert coloured(picture)[:20].all() and (picture[20:] == 200).all()


def test_frames_and_datasets_show_as_tables_do(local_ray):
    rows = annotated()
    frame, dataset = rows.to_pandas(), local_ray.data.from_arrow(rows)
    stacked = frame.assign(boxes=[np.stack(frame["boxes"][0]), np.zeros((0, 4)), None])
    for form in (rows.to_reader(1), frame, stacked, dataset, dataset.map(lambda row: row)):
        assert rayimg.show(form)._repr_png_() == rayimg.show(rows)._repr_png_()


def test_captions_and_names_stay_text():
    rows = annotated().append_column("txt", [["<script>x</script>", None, "bad"]])
    rows = rows.append_column("score", pa.array([0.1, 2, None], pa.float32()))
    page = Page(rayimg.show(rows, caption=["txt", "score"])._repr_html_())
    assert all(text in page.text for text in ("txt: <script>x</script>", "score: 0.1", "<b>liver", "<i>cat"))
    assert "gone" not in page.text and not page.tags & {"script", "i"}
    assert rayimg.show(rows, caption="txt")._repr_png_() != rayimg.show(rows)._repr_png_()
    with pytest.raises(rayimg.Error, match="column 'absent'"):
        rayimg.show(rows, caption="absent")


def test_rows_without_pixels_keep_their_boxes_and_captions(tmp_path):
    rows = rayimg.scan(write(tmp_path, {"a.png": encode(GREY, "PNG")})).append_column("txt", [["a cat"]])
    rows = rows.append_column("boxes", annotated()["boxes"][:1])
    assert coloured(shown(rows))[30, 100:140].all()
    assert "a cat" in Page(rayimg.show(rows, caption="txt")._repr_html_()).text


def test_what_does_not_fit_is_not_drawn():
    own = pa.table({"image": image_column([GREY]), "mask": ["a.png"], "boxes": [3]})
    misfit = pa.table({"image": image_column([GREY]), "mask": image_column([np.ones((9, 9, 1), np.uint8)])})
    for rows in (own, own.to_pandas().assign(mask=[object()]), misfit):
        assert (shown(rows) == 100).all()
    assert "mask is 9×9×1" in Page(rayimg.show(misfit)._repr_html_()).text


def test_tiles_without_pixels_show_their_region(tmp_path):
    whole = np.zeros((100, 200, 3), np.uint8)
    whole[50:90, 100:140], whole[50:90, 140:180] = 70, 210
    path = str(write(tmp_path, {"a.png": encode(whole, "PNG")}) / "a.png")
    rows = pa.table({"path": [path] * 2, "region": [[100.0, 50, 180, 90]] * 2, "flipped": [False, True]})
    assert shown(rows)[:, [0, 79, 80, 159]].mean(axis=(0, 2)).tolist() == [70, 70, 210, 210]
    assert shown(rows[1:])[:, [0, 159]].mean(axis=(0, 2)).tolist() == [210, 70]
