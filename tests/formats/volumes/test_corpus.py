"""Public files against the values that pydicom, SimpleITK and nibabel gave."""

import numpy as np
import pytest

import rayimg
from tests.expected import assert_matches, expected_lines
from tests.features.volumes.making import row_of


@pytest.mark.parametrize("line", expected_lines("dicom/"))
def test_single_files(corpus, line):
    if line.get("expect") == "no pixels":
        with pytest.raises(rayimg.Error, match="a DICOM file with no image"):
            rayimg.read(corpus / line["path"])
        return
    row = row_of(corpus / line["path"], rescale=False, tags=list(line["tags"]))
    assert_matches(row["image"], line)
    assert [row["depth"], row["height"], row["width"], row["channels"]] == line["shape"]
    for keyword, text in line["tags"].items():
        if isinstance(row[keyword], list):
            assert row[keyword] == [float(word) for word in text.strip("[]").split(",")]
        elif text:
            assert row[keyword] == type(row[keyword])(text)
    assert row_of(corpus / line["path"], mode="L")["image"].shape == (*row["image"].shape[:-1], 1)


@pytest.mark.parametrize("line", expected_lines("series/"))
def test_series(corpus, line):
    rows = rayimg.read(corpus / line["path"], series=True).to_pylist()
    assert len(rows) == np.prod(line["axes_shape"][:-3])
    assert_matches(np.stack([row["image"] for row in rows]), line)
    for row in rows:
        np.testing.assert_allclose(row["spacing"], line["spacing"], atol=1e-5)
        np.testing.assert_allclose(row["positions"], line["positions"][: row["depth"]], atol=1e-5)
        direction, expected = np.reshape(row["direction"], (3, 3)), np.reshape(line["direction"], (3, 3))
        axes = 2 if "tilt" in line["path"] else 3
        np.testing.assert_allclose(direction[:, :axes], expected[:, :axes], atol=1e-5)
        steps = np.outer(np.arange(row["depth"]) * row["spacing"][2], direction[:, 2])
        np.testing.assert_allclose(row["origin"] + steps, row["positions"], atol=1e-3)


@pytest.mark.parametrize("line", expected_lines("volumes/"))
def test_volumes(corpus, line):
    row = row_of(corpus / line["path"], geometry=True)
    assert list(row["image"].shape[:-1]) == line["axes_shape"]
    assert_matches(row["image"], line)
    rank = len(line["spacing"])
    unit = 0.001 if "microns" in line["path"] else 1  # SimpleITK ignores the unit
    np.testing.assert_allclose(row["spacing"][:rank], np.multiply(line["spacing"], unit), rtol=1e-5)
    np.testing.assert_allclose(row["origin"][:rank], line["origin"], atol=1e-4)
    direction = np.reshape(row["direction"], (3, 3))[:rank, :rank]
    np.testing.assert_allclose(direction.ravel(), line["direction"], atol=1e-5)


def test_real_world_values_match_simpleitk(corpus):
    sitk = pytest.importorskip("SimpleITK")
    for name in ("CT_small.dcm", "693_J2KR.dcm", "eCT_Supplemental.dcm"):
        row, image = row_of(corpus / "dicom" / name, geometry=True), sitk.ReadImage(corpus / "dicom" / name)
        np.testing.assert_allclose(row["image"].ravel(), sitk.GetArrayViewFromImage(image).ravel(), rtol=1e-6)
        np.testing.assert_allclose(row["origin"], image.GetOrigin())
        np.testing.assert_allclose(row["spacing"][:2], image.GetSpacing()[:2])
