import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.pictures import encode, picture, psnr, write


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.pictures, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}
        if tag == "img":
            data = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/jpeg;base64,"))
            self.pictures.append(np.asarray(Image.open(io.BytesIO(data))))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("pixels", ["decoded", "encoded", "none"])
def test_every_kind_of_row_shows(mixed, tmp_path, pixels):
    rayimg.show(rayimg.stream(mixed, on_error="record", pixels=pixels)).save(tmp_path / "sheet.html")
    page = Page((tmp_path / "sheet.html").read_text())
    photo, deep, floats, volume = page.pictures
    assert psnr(photo, np.asarray(Image.fromarray(picture()).resize(photo.shape[1::-1]))) > 22
    for ramp in (deep, floats):
        assert ramp[0].mean() < 15 and ramp[-1].mean() > 240
    assert abs(volume.mean() - 200) < 2
    assert "cut short" in page.text and "5×16×16×1 uint8" in page.text


def test_names_stay_text(tmp_path):
    label, name = "<script>alert(1)", '"><img onerror=x>&amp;.jpg'
    folder = write(tmp_path / "in", {f"{label}/{name}": encode(picture())})
    page = Page(rayimg.show(rayimg.read(folder))._repr_html_())
    assert label in page.text and name in page.text
    assert not page.tags & {"script", "onerror"}
    assert "script" not in Page(rayimg.summarize(rayimg.read(folder))._repr_html_()).tags


def test_png_holds_the_first_n(tmp_path):
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250)]
    write(
        tmp_path / "in",
        {f"{n}.png": encode(np.full((9, 9, 3), rgb, np.uint8), "PNG") for n, rgb in enumerate(colours)},
    )
    rayimg.show(rayimg.read(tmp_path / "in").to_pandas(), n=2).save(tmp_path / "sheet.png")
    shown = {rgb for _, rgb in Image.open(tmp_path / "sheet.png").getcolors(1 << 20)}
    assert [rgb in shown for rgb in colours] == [True, True, False]


def test_a_dataset_shows_as_a_table_does(local_ray, pets):
    expected = rayimg.show(rayimg.read(pets), 3)._repr_png_()
    assert rayimg.show(rayimg.load(pets), 3)._repr_png_() == expected
    assert rayimg.show(rayimg.load(pets).map(lambda row: row), 3)._repr_png_() == expected


def test_refusals(pets, tmp_path):
    with pytest.raises(rayimg.Error, match=r"rayimg\.read\(folder\)"):
        rayimg.show(str(pets))
    with pytest.raises(rayimg.Error, match="PNG or HTML"):
        rayimg.show(rayimg.read(pets)).save(tmp_path / "sheet.pdf")


def test_a_shortage_is_not_blamed_on_an_encoded_row(pets, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    rows = rayimg.read(pets, pixels="encoded")
    monkeypatch.setattr("rayimg.formats.codec.check_size", fail)
    with pytest.raises(rayimg.Error, match="out of memory"):
        rayimg.show(rows)
