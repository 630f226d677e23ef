"""Slides in several files, vendors' habits, and tables of tiles."""

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom import encaps, uid

import rayimg
from tests.features.tiles.making import dicom, picture, tiff

FULL, HALF = picture(64, 128), 255 - picture(32, 64)


def instance(path, pixels, mm=0.00025, kind="VOLUME", frames=None, options=None, **elements):
    slide = pydicom.dcmread(dicom(path, pixels, **options or {}))
    slide.SeriesInstanceUID, slide.SOPInstanceUID = "1.2", uid.generate_uid(entropy_srcs=[path.name])
    slide.ImageType = ["ORIGINAL", "PRIMARY", kind, "NONE"]
    slide.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [mm, mm]
    if frames:
        slide.PixelData, slide.NumberOfFrames = slide.pixel_array[frames].tobytes(), len(frames)
    slide.update(elements)
    slide.save_as(path)
    return path


def concatenation(folder, sparse=False):
    for number, frames in enumerate([[0, 1, 2], [3, 4, 5, 6, 7]], 1):
        instance(
            folder / f"part {3 - number}.dcm",
            FULL,
            **{"options": {"order": frames}} if sparse else {"frames": frames},
            ConcatenationUID="1.9",
            InConcatenationNumber=number,
            InConcatenationTotalNumber=2,
            ConcatenationFrameOffsetNumber=frames[0],
        )


def pixels(source, **options):
    return rayimg.to_numpy(rayimg.read(source, **options)["image"])


@pytest.mark.parametrize("sparse", [False, True])
def test_levels_and_parts_are_one_slide(tmp_path, sparse):
    concatenation(tmp_path, sparse)
    instance(tmp_path / "a level.dcm", HALF, mm=0.0005)
    for kind in "LABEL", "OVERVIEW", "THUMBNAIL":
        instance(tmp_path / f"{kind}.dcm", picture(64, 128), mm=0.01, kind=kind)
    for tiles, expected in (rayimg.Tiles((64, 128)), FULL), (rayimg.Tiles((32, 64), mpp=0.5), HALF):
        assert_array_equal(pixels(tmp_path, tiles=tiles), [expected])
        listed = rayimg.scan(tmp_path, tiles=tiles)
        assert listed["region"].to_pylist() == [[0, 0, 128, 64]]
        assert_array_equal(pixels(listed, tiles=tiles), [expected])
    assert len(rayimg.scan(tmp_path, tiles=rayimg.Tiles((32, 32), tissue=0.5))) == 8
    (batch,) = rayimg.Loader(tmp_path, 8, tiles=rayimg.Tiles((32, 32)), shuffle=0)
    assert batch["image"].sum() == FULL.sum()


@pytest.mark.parametrize("sparse", [False, True])
def test_a_part_finds_the_others_or_is_refused(tmp_path, sparse):
    concatenation(tmp_path, sparse)
    assert_array_equal(pixels(tmp_path / "part 1.dcm", tiles=rayimg.Tiles((64, 128))), [FULL])
    (tmp_path / "part 1.dcm").unlink()
    with pytest.raises(rayimg.Error, match="concatenated files are missing"):
        rayimg.read(tmp_path, tiles=rayimg.Tiles((32, 32)))


def test_other_series_regions_and_focal_planes_stay_apart(tmp_path):
    instance(tmp_path / "a.dcm", FULL)
    instance(tmp_path / "b.dcm", FULL)
    instance(tmp_path / "c.dcm", HALF)
    instance(tmp_path / "d.dcm", HALF, mm=0.0005, SeriesInstanceUID="1.3")
    tiff(tmp_path / "e.tif", HALF)
    assert rayimg.scan(tmp_path, tiles=rayimg.Tiles((32, 64)))["id"].to_pylist() == [0] * 4 + [1] * 4 + [
        2,
        3,
        4,
    ]


@pytest.mark.parametrize("name", ["YBR_ICT", "YBR_FULL"])
def test_aperio_jpeg_2000_in_dicom(tmp_path, name):
    rgb = picture(32, 32)
    ycbcr = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    frame = imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", level=0, mct=False)
    elements = {"PhotometricInterpretation": name, "PixelData": encaps.encapsulate([bytes(frame)])}
    path = instance(tmp_path / "a.dcm", rgb, options={"syntax": uid.JPEG2000}, **elements)
    for options in {}, {"tiles": rayimg.Tiles((32, 32))}:
        assert_allclose(pixels(path, **options)[0], rgb, atol=3)


def test_an_empty_aperio_tile_is_drawn_as_by_openslide(tmp_path):
    openslide = pytest.importorskip("openslide")
    full, path = picture(256, 256), tmp_path / "a.svs"
    common = {
        "tile": (32, 32),
        "compression": "jpeg",
        "description": "Aperio Image|MPP = 0.25",
        "metadata": None,
    }
    with tifffile.TiffWriter(path) as writer:
        writer.write(full, **common)
        writer.write(iter([full[:32, :32].copy()] * 3 + [None]), shape=(64, 64, 3), dtype="u1", **common)
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 1, (64, 64)).convert("RGB"), float)
    for options in {"size": (64, 64)}, {"tiles": rayimg.Tiles((64, 64), mpp=1)}:
        assert abs(pixels(path, **options)[0] - expected)[32:, 32:].mean() < 2


def test_philips_scale_is_that_of_openslide(tmp_path):
    openslide = pytest.importorskip("openslide")
    spacing = (
        '<Attribute Name="DICOM_PIXEL_SPACING" PMSVR="IDoubleArray">&quot;{}&quot; &quot;{}&quot;</Attribute>'
    )
    text = (
        '<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>'
        '<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>'
        f'{spacing.format(0.00024, 0.00023)}<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>'
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing.format(0.00026, 0.00025)}</DataObject>'
        "</Array></Attribute></DataObject></Array></Attribute></DataObject>"
    )
    path = tiff(tmp_path / "a.tiff", FULL, tile=(32, 32), description=text, software="Philips DP v1.0")
    expected = [float(openslide.OpenSlide(path).properties[f"openslide.mpp-{axis}"]) / 1000 for axis in "xy"]
    assert rayimg.scan(path, geometry=True)["spacing"][0].as_py()[:2] == pytest.approx(expected)


@pytest.mark.parametrize("mpp", [None, 0.7])
def test_a_table_of_tiles_gives_its_tiles_unasked(tmp_path, mpp):
    path, tiles = instance(tmp_path / "a.dcm", FULL), rayimg.Tiles((8, 16), mpp=mpp)
    pq.write_table(rayimg.scan(path, tiles=tiles).take([3, 0]), tmp_path / "tiles.parquet")
    listed = pq.read_table(tmp_path / "tiles.parquet")
    for source in listed, tmp_path / "tiles.parquet":
        assert_array_equal(pixels(source), pixels(path, tiles=tiles)[[3, 0]])
    assert_array_equal(pixels(listed.to_pandas()), pixels(listed))
    if mpp:  # with no note of the tiles' size
        with pytest.raises(rayimg.Error, match="Pass the `tiles`"):
            rayimg.read(pa.table({name: listed[name] for name in ("path", "region")}))


def test_a_box_of_the_user_called_region_cuts_nothing(tmp_path):
    listed = pa.table({"path": [str(tiff(tmp_path / "a.tif", FULL))], "region": [[0, 0, 8, 8]]})
    assert_array_equal(pixels(listed), [FULL])
