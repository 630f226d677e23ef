"""Files cut at every length and altered at random: a bad file or a sound row, and nothing else."""

import random

import numpy as np
import pytest

import rayimg
from tests.features.volumes.making import dicom, noise, pixels_of, save
from tests.formats.volumes.samples import MORE_SAMPLES, PIXELS, SAMPLES

OPTIONS = {
    "on_error": "record",
    "geometry": True,
    "tags": ["StudyDate", "ImageType"],
    "max_image_bytes": 1 << 22,
}
pytestmark = pytest.mark.filterwarnings("ignore")


def read_variants(folder, name, variants):
    (folder / "in").mkdir()
    for number, data in enumerate(variants):
        (folder / f"in/{number:05}-{name}").write_bytes(data)
    return rayimg.read(folder / "in", **OPTIONS).to_pylist()


@pytest.mark.parametrize("name", SAMPLES)
def test_every_cut_is_a_bad_file(tmp_path, name):
    data = SAMPLES[name](tmp_path)
    (tmp_path / name).write_bytes(data)
    np.testing.assert_array_equal(pixels_of(tmp_path / name)[..., 0], PIXELS)
    rows = read_variants(tmp_path, name, [data[:length] for length in range(len(data))])
    assert len(rows) == len(data)
    for length, row in enumerate(rows):
        # The last few bytes may be padding or an end marker, with every pixel before them.
        assert row["error"] or (length >= len(data) - 4 and np.array_equal(row["image"][..., 0], PIXELS)), (
            length
        )


@pytest.mark.parametrize("name", SAMPLES | MORE_SAMPLES)
def test_altered_files_fail_cleanly_or_match_their_header(tmp_path, name):
    data, generator, variants = (SAMPLES | MORE_SAMPLES)[name](tmp_path), random.Random(name), []
    for _ in range(200):
        altered = bytearray(data)
        for _ in range(generator.randint(1, 3)):
            altered[generator.randrange(len(data))] = generator.choice(
                [0, 255, 45, 57, generator.randrange(256)]
            )
        variants.append(altered)
    rows = read_variants(tmp_path, name, variants)
    assert any(row["error"] for row in rows)
    for row in rows:
        if row["error"] is None:
            assert row["image"].shape[-3:] == (row["height"], row["width"], row["channels"])
            assert row["image"].dtype == row["dtype"]
            assert np.isfinite(
                [*(row["spacing"] or []), *(row["origin"] or []), *(row["direction"] or [])]
            ).all()


def test_scan_reads_no_pixel_data(tmp_path):
    path = save(dicom(noise((512, 512)), StudyID="7"), tmp_path / "a")
    path.write_bytes(path.read_bytes()[: -512 * 512 * 2])
    assert rayimg.scan(path, tags="StudyID")["StudyID"].to_pylist() == ["7"]
    with pytest.raises(rayimg.Error, match="cut short"):
        rayimg.scan(path, verify=True)


def test_endless_nesting_is_refused(tmp_path):
    head = save(dicom(noise((4, 4))), tmp_path / "a").read_bytes()[: -(32 + 12)]
    (tmp_path / "a").write_bytes(
        head + b"\x40\0\x30\xa7SQ\0\0\xff\xff\xff\xff\xfe\xff\0\xe0\xff\xff\xff\xff" * 5000
    )
    with pytest.raises(rayimg.Error, match="nest"):
        rayimg.read(tmp_path)
