"""`masks=True`: each volume with the SEG or RTSTRUCT that refers to it."""

import shutil

import highdicom as hd
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydicom
import pytest
import SimpleITK as sitk

import rayimg
from rayimg.features.annotations.segments import step as identities
from tests.features.annotations.test_segmentations import organs, rtstruct_of, seg_of, slice_place, square
from tests.features.volumes.grids import OBLIQUE, image_of, nearest_on
from tests.features.volumes.making import item, noise, save, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MASKS = {"series": True, "masks": True}
CT = image_of(noise((6, 21, 23)), direction=OBLIQUE)
BOX = np.zeros((6, 21, 23), "uint8")
BOX[2:4, 3:9, 3:9] = 4


def write_series(folder, series, image=CT, frame="1.2.9"):
    for z, plane in enumerate(sitk.GetArrayFromImage(image)):
        write(
            folder / f"IM{z * 5 % 7}",
            plane,
            SeriesInstanceUID=series,
            SOPInstanceUID=f"{series}.{z}",
            FrameOfReferenceUID=frame,
            **slice_place(image, z),
        )


def contours(series, regions=None):
    data_set = rtstruct_of(CT, regions or {4: [(z, square(3, 9)) for z in (2, 3)]})
    study = data_set.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence[0].SeriesInstanceUID = series
    return data_set


@pytest.fixture
def export(tmp_path):
    """Three series: one with a SEG, one with no mask and one with an RTSTRUCT."""
    folder = tmp_path / "export"
    for name, series in {"a": "1.2.3", "c": "1.2.4", "d": "1.2.5"}.items():
        write_series(folder / name, series, frame="1.2.9" if name == "a" else f"{series}.99")
    save(seg_of(CT, organs()), folder / "b/seg")
    save(contours("1.2.5"), folder / "b/rt")
    return folder


def assert_paired(rows):
    assert [(row["label"], row["label_id"]) for row in rows] == [("a", 0), ("c", 1), ("d", 2)]
    assert [row["mask_names"] for row in rows] == [
        ["", "organ 1", "organ 2", "organ 3"],
        None,
        ["", "", "", "", "Rücken 4"],
    ]
    np.testing.assert_array_equal(rows[0]["mask"][..., 0], organs(), strict=True)
    assert rows[1]["mask"] is None
    np.testing.assert_array_equal(rows[2]["mask"][..., 0], BOX, strict=True)


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_each_volume_gets_its_own(export, archive):
    source = shutil.make_archive(export, archive, export) if archive else export
    assert_paired(rayimg.read(source, **MASKS).to_pylist())
    assert_paired(sorted(rayimg.read(source, shuffle=1, **MASKS).to_pylist(), key=lambda row: row["id"]))


def test_drawn_masks_follow_tiles_and_reload(export):
    table = rayimg.scan(export, tiles=rayimg.Tiles((4, 12, 12), edge="shift"), **MASKS)
    rows = rayimg.read(table, **MASKS).to_pylist()
    assert len(rows) == 24
    for row in rows:
        left, top, front, right, bottom, back = map(int, row["region"])
        if (whole := {"a": organs(), "d": BOX}.get(row["label"])) is None:
            assert row["mask"] is None
        else:
            np.testing.assert_array_equal(row["mask"][..., 0], whole[front:back, top:bottom, left:right])


def test_on_ray(export, local_ray, monkeypatch):
    monkeypatch.setattr("rayimg.ray.load._WORTH_THE_CLUSTER", 0)
    source = shutil.make_archive(export, "zip", export)
    assert_paired(rayimg.load(source, **MASKS).take_batch(batch_format="pyarrow").to_pylist())


def test_over_http(export, http):
    shutil.make_archive(http.folder / "export", "zip", export)
    assert_paired(rayimg.read(f"{http.url}/export.zip", **MASKS).to_pylist())


def test_a_loader(export):
    shutil.rmtree(export / "c")
    (batch,) = rayimg.Loader(export, batch_size=2, mask_names=["RÜCKEN 4", "organ 2"], **MASKS)
    np.testing.assert_array_equal(batch["mask"], [2 * (organs() == 2), BOX // 4])
    assert batch["label_id"].tolist() == [0, 1]


def test_a_series_with_a_missing_slice(export):
    (export / "a/IM3").unlink()
    with pytest.warns(UserWarning, match="gaps"):
        stored, even = (
            rayimg.read(export, resample=spacing, **MASKS).to_pylist()[0]["mask"][..., 0]
            for spacing in (None, (0.5, 0.75, 2))
        )
    np.testing.assert_array_equal(stored, np.delete(organs(), 2, 0))
    np.testing.assert_array_equal(np.delete(even, 2, 0), stored)


def test_only_one_slice_of_a_series_is_looked_at_again(export, monkeypatch):
    seen, read = [], identities.read_segmentation
    monkeypatch.setattr(identities, "read_segmentation", lambda *given: seen.append(1) or read(*given))
    rayimg.scan(export, **MASKS)
    assert len(seen) == 5


def test_a_scan_reloads_with_its_masks(export, tmp_path):
    headers = rayimg.scan(shutil.make_archive(export, "zip", export), **MASKS)
    pq.write_table(headers, tmp_path / "scan.parquet")
    for table in (headers, headers.to_pandas(), pq.read_table(tmp_path / "scan.parquet")):
        assert_paired(rayimg.read(table, **MASKS).to_pylist())
    (row,) = rayimg.read(headers.filter(pc.field("label") == "d"), masks=True).to_pylist()
    np.testing.assert_array_equal(row["mask"][..., 0], BOX)
    assert rayimg.read(headers.slice(1, 1).to_pandas(), **MASKS)["mask"].null_count == 1
    with pytest.raises(rayimg.Error, match="keep the column 'mask_paths'"):
        rayimg.read(headers.drop_columns("mask_paths"), **MASKS)


@pytest.mark.parametrize("options", [MASKS, {}, {"column": "image"}])
def test_a_table_with_pixels_reloads_with_its_masks(export, options):
    assert_paired(rayimg.read(rayimg.read(export, **MASKS), **options).to_pylist())


@pytest.mark.parametrize("earlier", [{}, {"orient": "RAS"}, {"orient": "SAL"}])
def test_the_mask_of_a_table_is_turned_once(export, earlier):
    direct = rayimg.read(export, orient="RAS", **MASKS).to_pylist()[0]
    again = rayimg.read(rayimg.read(export, **earlier, **MASKS), orient="RAS").to_pylist()[0]
    np.testing.assert_array_equal(again["mask"], direct["mask"])


def test_mask_names_number_every_row_alike(export):
    rows = rayimg.read(export, mask_names=["organ 3", "rücken 4"], **MASKS).to_pylist()
    assert rows[0]["mask_names"] == rows[2]["mask_names"] == ["", "organ 3", "rücken 4"]
    np.testing.assert_array_equal(rows[0]["mask"][..., 0], organs() == 3)
    np.testing.assert_array_equal(rows[2]["mask"][..., 0], BOX // 2)
    with pytest.raises(rayimg.Error, match=r"has 'liver'. They have .*'organ 1'"):
        rayimg.scan(export, mask_names="liver", **MASKS)
    with pytest.warns(UserWarning, match="has 'liver'"):
        rayimg.scan(export, mask_names=["liver", "organ 1"], **MASKS)


def test_a_source_with_no_segmentation_is_refused(export):
    with pytest.raises(rayimg.Error, match="has no SEG or RTSTRUCT"):
        rayimg.read(export / "c", **MASKS)


def test_a_seg_is_painted_only_in_its_own_frame_of_reference(export):
    seg = seg_of(CT, organs())
    seg.ReferencedSeriesSequence.append(item(SeriesInstanceUID="1.2.4"))
    save(seg, export / "b/seg")
    assert_paired(rayimg.read(export, **MASKS).to_pylist())
    shutil.rmtree(export / "a")
    with pytest.raises(rayimg.Error, match="another frame of reference"):
        rayimg.read(export, **MASKS)


def test_the_mask_follows_orient_and_resample(export):
    row = rayimg.read(export, orient="RAS", resample=(0.713, 0.917, 0.811), **MASKS).to_pylist()[0]
    grid = image_of(row["image"][..., 0], row["spacing"], row["direction"], row["origin"])
    np.testing.assert_array_equal(row["mask"], nearest_on(image_of(organs(), direction=OBLIQUE), grid))


def test_several_make_a_bad_row_that_names_them(export):
    save(contours("1.2.3"), export / "b/second")
    with pytest.raises(rayimg.Error, match=r"2 files refer to its series, .*b/second and .*b/seg; keep one"):
        rayimg.read(export, **MASKS)
    headers = rayimg.scan(export, on_error="record", **MASKS).to_pandas()
    assert headers["error"].notna().tolist() == [True, False, False]
    headers["mask_paths"] = [paths[-1:] for paths in headers["mask_paths"]]
    assert_paired(rayimg.read(headers, **MASKS).to_pylist())


def test_an_absent_series(export):
    save(contours("1.2.77"), export / "b/stray")
    with pytest.warns(UserWarning, match=r"b/stray: the series that this RTSTRUCT .* 1.2.77, is absent"):
        assert_paired(rayimg.read(export, **MASKS).to_pylist())
    with pytest.raises(rayimg.Error, match="only SEG or RTSTRUCT files, and not the series"):
        rayimg.read(export / "b", **MASKS)


@pytest.mark.parametrize("by_image", [True, False])
def test_one_that_names_no_series(export, by_image):
    data_set = contours("")
    data_set.ReferencedFrameOfReferenceSequence = []
    data_set.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.4.99" if by_image else "1.2.5.99"
    if by_image:
        contour = data_set.ROIContourSequence[0].ContourSequence[0]
        contour.ContourImageSequence = [item(ReferencedSOPInstanceUID="1.2.5.2")]
    save(data_set, export / "b/rt")
    assert_paired(rayimg.read(export, **MASKS).to_pylist())


def test_the_smaller_region_wins_and_open_contours_mark_nothing(export):
    save(contours("1.2.5", {1: [(2, square(3, 9))], 2: [(2, square(5, 12))]}), export / "b/rt")
    assert rayimg.read(export, **MASKS).to_pylist()[2]["mask"][2, 6, 6] == 1
    save(contours("1.2.5", {1: [(2, square(3, 9), "OPEN_PLANAR")], 2: [(2, square(5, 12))]}), export / "b/rt")
    assert np.bincount(rayimg.read(export, **MASKS).to_pylist()[2]["mask"].ravel())[1:].tolist() == [0, 49]


def test_a_region_that_misses_its_volume_is_not_given_as_empty(export):
    save(contours("1.2.5", {1: [(40, square(3, 9))], 2: [(2, square(5, 12))]}), export / "b/rt")
    with pytest.raises(rayimg.Error, match=r"ROI 1 .* does not overlap it.* mask_names"):
        rayimg.read(export, **MASKS)
    assert rayimg.read(export, mask_names="Rücken 2", **MASKS).to_pylist()[2]["mask"].sum() == 49


@pytest.mark.parametrize("name", ["rt", "seg"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_damaged_one_never_passes_for_none(export, name, share):
    data = (export / "b" / name).read_bytes()
    (export / "b" / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(rayimg.Error, match=f"b/{name}"):
        rayimg.read(export, **MASKS)


def test_one_slice_and_other_pictures(tmp_path):
    one = image_of(noise((1, 21, 23)))
    write_series(tmp_path, "1.2.3", one)
    save(seg_of(one, BOX[2:3] // 4), tmp_path / "seg")
    sitk.WriteImage(CT, tmp_path / "z.nii")
    first, second = rayimg.read(tmp_path, **MASKS).to_pylist()
    assert first["mask"].shape == first["image"].shape
    np.testing.assert_array_equal(first["mask"].squeeze(), BOX[2] // 4)
    assert second["mask"] is None


def test_without_masks_nothing_advises_resampling_a_seg(export):
    with pytest.warns(UserWarning, match="masks=True") as caught:
        table = rayimg.read(export / "b/seg", geometry=True)
    with pytest.raises(rayimg.Error, match="masks=True") as refusal:
        rayimg.save(table, export / "out", format="nifti")
    assert not any("resample" in str(said) for said in (refusal.value, *(one.message for one in caught)))
    for options in ({}, {"series": True}):
        with pytest.raises(rayimg.Error, match="masks=True"):
            rayimg.read(export / "b/seg", resample=(1, 1, 1), **options)


def test_real_exports(corpus):
    folder = corpus / "exports/ct_with_seg"
    (row,) = rayimg.read(folder, **MASKS).to_pylist()
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in row["paths"]]
    expected = hd.seg.segread(folder / "label.seg").get_pixels_by_source_instance(
        uids, combine_segments=True, ignore_spatial_locations=True
    )
    np.testing.assert_array_equal(row["mask"][..., 0], expected)
    (row,) = rayimg.read(corpus / "exports/ct_with_rtstruct", **MASKS).to_pylist()
    assert row["mask"].shape == row["image"].shape
    assert row["mask_names"][row["mask"].max()]
