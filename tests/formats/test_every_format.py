"""What must hold for every picture format."""

import io

import numpy as np
import pytest
from PIL import Image

import rayimg
from rayimg.formats import registry as signatures
from rayimg.formats.file import HEAD_BYTES
from tests.expected import assert_matches, expected_lines
from tests.formats import writers
from tests.formats.loading import assert_shows, header_of, opened, pixels_of, write
from tests.formats.samples import FORMATS, SAMPLES

every_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def test_every_picture_format_has_samples():
    assert set(signatures.FORMATS) - {"array"} - set(FORMATS) == {
        "dicom",
        "nifti",
        "nrrd",
        "metaimage",
    }


@every_sample
def test_header_predicts_pixels(sample):
    header = header_of(sample.data)
    assert (header.format, header.shape, header.dtype) == (
        sample.format,
        sample.pixels.shape,
        sample.pixels.dtype,
    )
    assert (header.bits, header.warning) == (sample.bits, None)


@every_sample
def test_decoding_gives_the_picture_that_was_saved(sample, capfd):
    file, codec, header = opened(sample.data)
    pixels = codec.decode(file, header)
    assert_shows(pixels, sample.pixels, sample.lossy)
    out = bytearray(header.nbytes)
    codec.decode_into(file, header, memoryview(out))
    assert out == pixels.tobytes()
    assert header.photometric == {1: "gray", 2: "gray+alpha", 3: "rgb", 4: "rgb+alpha"}.get(
        pixels.shape[-1], "bands"
    )
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ["", ".jpg"])
def test_formats_are_told_by_content_and_mix_in_one_source(tmp_path, suffix):
    for number, sample in enumerate(SAMPLES.values()):
        write(tmp_path, f"{number:03}{suffix}", sample.data)
    table = rayimg.read(tmp_path)
    assert table["format"].to_pylist() == [sample.format for sample in SAMPLES.values()]
    for pixels, sample in zip(rayimg.arrays(table["image"]), SAMPLES.values(), strict=True):
        assert_shows(pixels, sample.pixels, sample.lossy)
    assert rayimg.scan(tmp_path).equals(table.drop_columns("image"))


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample.bits])
def test_mode_scales_by_the_declared_depth(tmp_path, name):
    sample = SAMPLES[name]
    colours = sample.pixels[..., : 1 if sample.pixels.shape[2] < 3 else 3]
    expected = np.broadcast_to(colours / (2**sample.bits - 1) * 255, (*colours.shape[:2], 3))
    assert_shows(
        pixels_of(tmp_path, name, sample.data, mode="RGB", background=False),
        expected.round().astype("u1"),
        lossy=True,
    )


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("line", expected_lines(("formats/", "photos/")))
def test_corpus(corpus, line):
    table = rayimg.read(corpus / line["path"]).slice(0, 1)  # it lists a file's first scene
    (pixels,), row = rayimg.arrays(table["image"]), table.drop_columns("image").to_pylist()[0]
    if line["path"].endswith(".ome.tif") and row["photometric"] == "bands":  # it lists a page for each stain
        pixels = np.moveaxis(pixels, -1, 0).reshape(line["shape"])
        row |= {"depth": row["depth"] * row["channels"], "channels": 1}
    assert_matches(pixels, line)
    assert [row[name] for name in ("depth", "height", "width", "channels")] == line["shape"]
    assert (row["format"], row["dtype"]) == (line["format"], line["dtype"])


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM", "TGA", "AVIF"]
)
def test_a_file_longer_than_its_head(format):
    noise = np.random.default_rng(0).integers(0, 256, (400, 500, 3), dtype="u1")
    image = Image.fromarray(noise[..., 0]).convert("P") if format == "GIF" else noise
    options = {"JPEG": {"quality": 98}, "WEBP": {"quality": 98}, "AVIF": {"quality": 98, "speed": 10}}
    data = writers.save(image, format, **options.get(format, {}))
    file, codec, header = opened(data)
    assert len(data) > 2 * HEAD_BYTES
    assert file.fetched < 1024
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    assert_shows(codec.decode(file, header), expected, lossy=format == "AVIF")


@pytest.mark.filterwarnings("error")
def test_pillows_limit_on_size_has_no_say(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for sample in SAMPLES.values():
        write(tmp_path, sample.name, sample.data)
    assert rayimg.read(tmp_path).num_rows == len(SAMPLES)
    assert Image.MAX_IMAGE_PIXELS == 10
