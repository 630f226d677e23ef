import logging
import struct

import numpy as np
import pytest

import rayimg
from tests.pictures import by_pillow, encode, picture, write

JPEG, PNG = encode(picture(120, 160)), encode(picture(120, 160), "PNG")
FRAME = JPEG.index(b"\xff\xc0")
BAD = {
    "empty.jpg": (b"", "empty"),
    "page.jpg": (b"<html>404</html>", "named as jpeg"),
    "cut.jpg": (JPEG[: len(JPEG) // 2], "cut short"),
    "cut_header.jpg": (JPEG[:100], "cut short"),
    "cut.png": (PNG[: len(PNG) // 2], "cut short"),
    "no_suffix": (JPEG[: len(JPEG) // 2], "cut short"),
    "huge.jpg": (JPEG[: FRAME + 5] + struct.pack(">HH", 65000, 65000) + JPEG[FRAME + 9 :], "max_image_bytes"),
}


@pytest.fixture(params=BAD)
def spoiled(request, tmp_path):
    data, cause = BAD[request.param]
    return write(tmp_path, {"a.jpg": JPEG, request.param: data, "z.png": PNG}), request.param, cause


@pytest.mark.parametrize("options", [{}, {"size": (16, 16)}, {"pixels": "none", "verify": True}])
def test_raise_names_file_cause_and_way_out(spoiled, options):
    folder, name, cause = spoiled
    with pytest.raises(rayimg.Error, match=f"{name}: .*{cause}.*on_error"):
        rayimg.stream(folder, **options).read_all()


def test_record_costs_no_other_row(spoiled):
    folder, _, cause = spoiled
    table = rayimg.read(folder, on_error="record")
    table.validate(full=True)
    first, bad, last = rayimg.arrays(table["image"])
    assert bad is None and cause in table["error"][1].as_py() and table["error"].null_count == 2
    np.testing.assert_array_equal(first, by_pillow(JPEG))
    np.testing.assert_array_equal(last, by_pillow(PNG))
    encoded = rayimg.read(folder, on_error="record", pixels="encoded", verify=True)
    assert encoded["bytes"].to_pylist() == [JPEG, None, PNG]


def test_skip_warns_with_a_count(spoiled):
    with pytest.warns(UserWarning, match="Skipped 1 file") as caught:
        table = rayimg.read(spoiled[0], on_error="skip")
    assert table["id"].to_pylist() == [0, 2]
    assert caught[0].filename == __file__


def test_without_pixels_only_header_faults_show(tmp_path):
    write(tmp_path, {name: BAD[name][0] for name in ("cut.jpg", "empty.jpg")})
    assert rayimg.scan(tmp_path, on_error="record")["error"].to_pylist() == [None, "the file is empty"]


def test_other_files_give_one_warning_and_no_row(tmp_path, caplog):
    others = {"a/notes.txt": b"BM is a prefix", "docs/x.csv": b"1,2", "docs/README": b"", ".hidden.jpg": b""}
    write(tmp_path, {"a/1.jpg": JPEG, "z/png.dat": PNG, "__MACOSX/a/1.jpg": b"", ".git/2.jpg": b""} | others)
    with caplog.at_level(logging.DEBUG, "rayimg"), pytest.warns(UserWarning, match="3 files") as caught:
        table = rayimg.read(tmp_path)
    assert len(caught) == 1 and "x.csv" in caplog.text
    assert table.select(["label", "label_id", "format"]).to_pydict() == {
        "label": ["a", "z"],
        "label_id": [0, 1],
        "format": ["jpeg", "png"],
    }


def test_the_size_limit_covers_the_file_and_the_result_but_not_other_files(tmp_path):
    write(tmp_path, {"a.jpg": encode(picture(8, 8)), "video.mp4": bytes(9000)})
    with pytest.warns(UserWarning, match="video"):
        assert len(rayimg.read(tmp_path, max_image_bytes=5000)) == 1
    for options in ({"max_image_bytes": 300}, {"max_image_bytes": 5000, "size": (100, 100)}):
        with pytest.raises(rayimg.Error, match=r"a\.jpg.*max_image_bytes"):
            rayimg.read(tmp_path, **options)


def test_a_source_without_images_is_an_error(tmp_path):
    for source in (tmp_path, [], write(tmp_path / "notes", {"a.txt": b"text"})):
        with pytest.raises(rayimg.Error, match="no images"):
            rayimg.read(source, on_error="record")
    for source in (tmp_path / "gone", tmp_path / "*.jpg", [tmp_path / "gone.jpg", tmp_path]):
        with pytest.raises(rayimg.Error, match="check the path"):
            rayimg.read(source, on_error="record")
