import io
import re

import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.layouts.making import JPEG, voc, voc_xml
from tests.pictures import encode, write

BOX = [("cat", (7, 5, 21, 25))]
XML = voc_xml(BOX)


def one_row(tmp_path, xml, jpeg=JPEG):
    folder = write(tmp_path, {"JPEGImages/a.jpg": jpeg, "Annotations/a.xml": xml})
    return rayimg.read(folder, on_error="record").to_pylist()[0]


@pytest.mark.parametrize(
    "xml",
    [
        b'\xef\xbb\xbf\r\n<?xml version="1.0" encoding="utf-8"?>' + XML.replace(b"\n", b"\r\n"),
        XML.decode().encode("utf-16"),
        XML.replace(b">8<", b">\n\t8.0 <").replace(b">cat<", b"> cat\n<"),
        voc_xml(BOX, size=(0, 0)),
        voc_xml(BOX, size=("", "")),
        voc_xml(BOX, inside="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"),
        voc_xml([("cat", (21, 15, 63, 75))], size=(168, 120)),
    ],
)
def test_files_as_people_save_them(tmp_path, xml):
    row = one_row(tmp_path, xml)
    assert (row["boxes"], row["box_labels"], row["box_difficult"]) == ([[7, 5, 21, 25]], ["cat"], [False])
    assert "split" not in row


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (XML[:-9], "a.xml.*line 5"),
        (XML.replace(b">8<", b">x<"), "a.xml.*line 3.*xmin"),
        (XML.replace(b">8<", b">30<"), "a.xml.*ends before"),
        (b'<!DOCTYPE a [<!ENTITY e "cat">]>' + XML, "entity"),
        (b"<html/>", "not VOC"),
        (voc_xml(BOX, size=(40, 56)), "40×56, but it is 56×40"),
    ],
)
def test_a_file_that_is_not_understood_makes_its_row_bad(tmp_path, xml, cause):
    assert re.search(cause, one_row(tmp_path, xml)["error"])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_follow_the_turn(tmp_path, turn, format):
    pixels, exif = np.zeros((40, 56, 3), np.uint8), Image.Exif()
    pixels[5:25, 7:21], exif[0x0112] = 255, turn
    row = one_row(tmp_path, XML, encode(pixels, format, exif=exif))
    rows, columns = np.nonzero(row["image"][..., 0] > 127)
    np.testing.assert_allclose(row["boxes"], [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])


def test_difficult_boxes_and_trainval(tmp_path):
    hard = voc_xml(BOX, inside="<difficult>1</difficult>")
    folder = write(tmp_path, voc() | {"Annotations/c.xml": hard})
    table = rayimg.scan(folder, split="trainval")
    assert table["box_difficult"].to_pylist() == [[True], [False]]
    assert table["split"].to_pylist() == ["trainval"] * 2
    (folder / "ImageSets/Main/train.txt").unlink()
    with pytest.raises(rayimg.Error, match='split="trainval"'):
        rayimg.scan(folder)


def test_masks_in_a_palette_or_in_colour(tmp_path):
    classes = np.resize(np.uint8([0, 1, 15, 20, 255]), (40, 56))
    colours = np.zeros((256, 3), np.uint8)
    colours[[1, 15, 20, 255]] = (128, 0, 0), (192, 128, 128), (0, 64, 128), (224, 224, 192)
    indexed, stream = Image.fromarray(classes), io.BytesIO()
    indexed.putpalette(colours.tobytes())
    indexed.save(stream, "PNG")
    masks = {
        "a 1": stream.getvalue(),
        "c": encode(colours[classes], "PNG"),
        "d": encode(colours[classes] + 1, "PNG"),
    }
    files = {f"SegmentationClass/{stem}.png": data for stem, data in masks.items()}
    files |= {"ImageSets/Segmentation/train.txt": b"a 1\nc\n", "ImageSets/Segmentation/val.txt": b"d\nb.rf.2"}
    folder = write(tmp_path, voc() | files)
    (batch,) = rayimg.Loader(folder, split="train", masks=True, size=(44, 56), fit="pad", mask_fill=7)
    assert (batch["mask"][:, 2:42] == classes).all() and (batch["mask"][:, :2] == 7).all()
    first, second = rayimg.read(folder, split="val", masks=True, on_error="record")["error"].to_pylist()
    assert "(1, 1, 1) is not in VOC's palette" in first and "b.rf.2.png" in second
