import random
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image
from pydicom import uid

import rayimg
from tests.features.volumes.making import dicom, noise, row_of, save, slice_values, write, write_slice

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def volumes(source, **options):
    return slice_values(rayimg.read(source, series=True, **options))


def write_stack(folder, heights, first=0, **elements):
    return [write_slice(folder / f"{first + n:03}", z, first + n, **elements) for n, z in enumerate(heights)]


def test_position_alone_orders_the_slices(tmp_path):
    for name, z, instance in [("a", 3, 1), ("b", 0, 4), ("c", 9, 2), ("d", 6, 3)]:
        write_slice(tmp_path / name, z, z, InstanceNumber=instance, SpacingBetweenSlices=-7, SliceThickness=5)
    row = row_of(tmp_path, series=True, tags="InstanceNumber")
    assert row["image"][:, 0, 0, 0].tolist() == [0, 3, 6, 9]
    assert row["paths"] == [str(tmp_path / name) for name in "badc"]
    assert (row["path"], row["InstanceNumber"], row["series_uid"]) == (row["paths"][0], 4, "1.2.3")
    assert (row["spacing"], row["origin"]) == ([1, 2, 3], [10, 20, 0])
    assert row["direction"] == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert row["positions"] == [[10, 20, z] for z in (0, 3, 6, 9)]


@pytest.mark.parametrize(
    ("lines", "dtype"),
    [
        ([(1, 0), (1, -1024), (2, 0)], "int16"),
        ([(1, 0), (0.5, 0), (3, 1)], "float32"),
        ([(1, 0), (5001, 0), (0.5, 0)], "float64"),
    ],
)
def test_each_slice_has_its_own_rescale(tmp_path, lines, dtype):
    for z, (slope, intercept) in enumerate(lines):
        write_slice(tmp_path / str(z), z, 4095, RescaleSlope=slope, RescaleIntercept=intercept)
    table = rayimg.read(tmp_path, series=True)
    assert slice_values(table) == [[4095 * slope + intercept for slope, intercept in lines]]
    assert table["dtype"].to_pylist() == [dtype]
    assert volumes(tmp_path, rescale=False) == [[4095] * 3]


@pytest.mark.parametrize("rescale", [True, False])
def test_a_volume_is_shown_through_one_window(tmp_path, rescale):
    window = {"WindowCenter": 127.5, "WindowWidth": 255, "VOILUTFunction": "LINEAR_EXACT"}
    for z in range(3):
        write_slice(tmp_path / str(z), z, 50, RescaleSlope=z + 1, RescaleIntercept=0, **window)
    assert volumes(tmp_path, mode="L", rescale=rescale) == [[50, 100, 150]]


@pytest.mark.parametrize(
    "elements",
    [
        [{"EchoNumbers": 1}, {"EchoNumbers": 2}],
        [{"PatientID": "a"}, {"PatientID": "b"}],
        [{"EchoTime": 5}, {"EchoTime": 80}],
        [{"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}],
        [{"ImageType": ["ORIGINAL", "PRIMARY", "M"]}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}],
        [{"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}],
        [{"SeriesInstanceUID": "1.2"}, {"SeriesInstanceUID": "1.3"}],
        [{"PixelSpacing": [1, 1]}, {"PixelSpacing": [1.1, 1.1]}],
        [{"shape": (4, 4)}, {"shape": (4, 6)}],
    ],
    ids=lambda elements: next(iter(elements[0])),
)
def test_volumes_in_one_place_are_rows_of_their_own(tmp_path, elements):
    numbers = random.Random(1).sample(range(8), 8)
    for number, (volume, z) in zip(numbers, np.ndindex(2, 4), strict=True):
        write_slice(tmp_path / str(number), z, 10 * volume + z, InstanceNumber=number, **elements[volume])
    assert sorted(volumes(tmp_path)) == [[0, 1, 2, 3], [10, 11, 12, 13]]


@pytest.mark.parametrize("by_volume", [True, False])
@pytest.mark.parametrize("missing", [None, 10, 13])
def test_time_points_known_only_by_instance_number(tmp_path, by_volume, missing):
    for time, z in np.ndindex(3, 4):
        number = 1 + (time * 4 + z if by_volume else z * 3 + time)
        if 10 * time + z != missing:
            write_slice(tmp_path / f"{number * 5 % 13:02}", z, 10 * time + z, InstanceNumber=number)
    expected = [[10 * time + z for z in range(4) if 10 * time + z != missing] for time in range(3)]
    assert sorted(volumes(tmp_path)) == expected


def test_tags_that_vary_along_a_stack_split_nothing(tmp_path):
    for z in range(6):
        write_slice(
            tmp_path / str(z), z, z, AcquisitionNumber=z // 2, TriggerTime=z, AcquisitionTime=f"10000{z}"
        )
    assert volumes(tmp_path) == [[0, 1, 2, 3, 4, 5]]
    write_slice(tmp_path / "again", 3, 9, AcquisitionNumber=1, TriggerTime=3, AcquisitionTime="100009")
    assert volumes(tmp_path) == [[0, 1, 2, 3, 4, 5], [9]]


def test_three_plane_localiser(tmp_path):
    planes = {2: [1, 0, 0, 0, 1, 0], 1: [1, 0, 0, 0, 0, -1], 0: [0, 1, 0, 0, 0, -1]}
    for step, axis in np.ndindex(2, 3):
        place = {
            "ImageOrientationPatient": planes[axis],
            "ImagePositionPatient": list(np.eye(3)[axis] * step),
        }
        write_slice(tmp_path / f"{step}{axis}", 0, 10 * axis + step, **place)
    assert volumes(tmp_path) == [[1, 0], [10, 11], [20, 21]]  # the sagittal normal points to the right


def test_rounded_orientations_stay_together(tmp_path):
    for z, cosine in enumerate([0.70704, 0.707107, 0.7072]):
        write_slice(tmp_path / str(z), z, z, ImageOrientationPatient=[cosine, 0.7071, 0, -0.7071, cosine, 0])
    assert volumes(tmp_path) == [[0, 1, 2]]


def test_one_series_over_several_folders_among_other_files(tmp_path):
    write_stack(tmp_path / "a", [2, 3], 2)
    write_stack(tmp_path / "c", [0, 1])
    write_slice(tmp_path / "b/one", 0, 7, SeriesInstanceUID="1.9")
    write(tmp_path / "b/radiograph", noise((4, 4)), ImagerPixelSpacing=[0.2, 0.1])
    Image.new("RGB", (4, 4)).save(tmp_path / "b/z.jpg")
    for number, sop_class in enumerate(
        [uid.BasicTextSRStorage, uid.RTPlanStorage, uid.MediaStorageDirectoryStorage]
    ):
        report = dicom(noise((4, 4)), SOPClassUID=sop_class, PixelData=None, Rows=None, Columns=None)
        save(report, tmp_path / f"a/other{number}.dcm")
    with pytest.warns(UserWarning, match="3"):
        rows = rayimg.read(tmp_path, series=True).to_pylist()
    assert [row["image"].shape for row in rows] == [(4, 6, 8, 1), (1, 6, 8, 1), (4, 4, 1), (4, 4, 3)]
    assert [row["spacing"] for row in rows] == [[1, 2, 1], [1, 2, 1], [0.1, 0.2, 1], None]
    assert [row["origin"] for row in rows[2:]] == [None, None]


@pytest.mark.parametrize("normal", [(0, 0, 1), (0, -0.6, 0.8)])
def test_rounding_is_not_a_gap(tmp_path, normal):
    for n in range(40):
        position = [round(0.004 + n * 0.625 * component, 2) for component in normal]
        orientation = [1, 0, 0, 0, normal[2], -normal[1]]
        write_slice(tmp_path / str(n), 0, ImagePositionPatient=position, ImageOrientationPatient=orientation)
    row = row_of(tmp_path, series=True)
    assert row["spacing"] == pytest.approx([1, 2, 0.625], abs=1e-3)
    assert row["direction"][2::3] == pytest.approx(normal)


@pytest.mark.parametrize("heights", [[0, 1, 2, 4, 5], [0, 5, 10, 15.1], [0, 0.05, 0.1, 0.2]])
def test_uneven_gaps_give_no_spacing(tmp_path, heights):
    write_stack(tmp_path, heights, PixelSpacing=[0.05, 0.05])
    with pytest.warns(UserWarning, match="uneven"):
        row = row_of(tmp_path, series=True)
    assert (row["spacing"], row["origin"]) == (None, [10, 20, 0])
    assert [position[2] for position in row["positions"]] == heights


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("lost", [20, 96 + 12, 96 + 12 + 30], ids=["in pixels", "before pixels", "in header"])
def test_a_cut_slice_spoils_its_volume(tmp_path, victim, lost):
    path = write_stack(tmp_path / "a", range(4))[victim]
    write_stack(tmp_path / "b", range(2), 7, SeriesInstanceUID="1.9")
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(rayimg.Error, match=f"{path.name}.*cut short"):
        rayimg.read(tmp_path, series=True)
    recorded = rayimg.read(tmp_path, series=True, on_error="record")
    assert slice_values(recorded.filter(pc.field("error").is_null())) == [[7, 8]]
    assert any(path.name in (error or "") for error in recorded["error"].to_pylist())
    with pytest.warns(UserWarning):
        assert volumes(tmp_path, on_error="skip") == [[7, 8]]


def test_bad_slices_spoil_every_volume_that_they_may_belong_to(tmp_path):
    paths = write_stack(tmp_path, range(3), EchoNumbers=1) + write_stack(tmp_path, range(3), 3, EchoNumbers=2)
    for path in paths[4:]:
        path.write_bytes(path.read_bytes()[:-120])
    table = rayimg.scan(tmp_path, series=True, on_error="record")
    assert (len(table), table["error"].null_count) == (2, 0)
    assert {path for row in table["paths"].to_pylist() for path in row} == set(map(str, paths))


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "export"
    for number, age in enumerate(["030Y", "060Y", "070Y"]):
        write_stack(folder / age, [2, 1, 0], 10 * number, SeriesInstanceUID=f"1.{number}", PatientAge=age)
    return folder


EXPORT = [[2, 1, 0], [12, 11, 10], [22, 21, 20]]


def test_a_filtered_scan_reloads_those_volumes(export):
    headers = rayimg.scan(export, series=True, tags="PatientAge")
    assert headers["depth"].to_pylist() == [3, 3, 3]
    older = headers.filter(pc.field("PatientAge") > "050Y")
    assert volumes(older) == volumes(older.to_pandas()) == EXPORT[1:]
    assert slice_values(rayimg.stream(export, batch_size=2, series=True).read_all()) == EXPORT


def test_edited_paths_are_stacked_as_given_if_they_fit(tmp_path):
    paths = [str(path) for path in write_stack(tmp_path, [0, 1, 2, 3, 4])]
    row = row_of(pa.table({"path": [paths[4]], "paths": [paths[::-2]]}), series=True)
    assert row["image"][:, 0, 0, 0].tolist() == [4, 2, 0]
    assert (row["spacing"][2], row["direction"][8], row["origin"][2]) == (2, -1, 4)
    for odd in (
        {"shape": (8, 6)},
        {"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]},
        {"ImagePositionPatient": None},
    ):
        mixed = [*paths, str(write_slice(tmp_path / "odd", 5, **odd))]
        with pytest.raises(rayimg.Error, match="split its paths"):
            rayimg.read(pa.table({"path": [paths[0]], "paths": [mixed]}), series=True)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(export, kind):
    archive = shutil.make_archive(export.with_name("archive"), kind, export)
    assert volumes(archive) == volumes(rayimg.scan(archive, series=True)) == EXPORT


def test_load(export, local_ray):
    headers = rayimg.scan(export, series=True)
    with zipfile.ZipFile(export.with_name("export.zip"), "w") as archive:
        for path in sorted(export.rglob("*")):
            archive.write(path, path.relative_to(export))
    for source in (export.with_name("export.zip"), headers):
        rows = rayimg.load(source, series=True).take_all()
        assert [row["image"][:, 0, 0, 0].tolist() for row in rows] == EXPORT
        assert [list(row["spacing"]) for row in rows] == [[1, 2, 1]] * 3


def test_bucket(export, s3):
    (export / "a.mhd").write_text(
        "NDims = 3\nDimSize = 1 1 2\nElementType = MET_UCHAR\nElementDataFile = a.raw\n"
    )
    (export / "a.raw").write_bytes(b"\x05\x06")
    large = [
        write_slice(export / f"large/{z}", -z, z, (300, 300)) for z in range(2)
    ]  # more than a first fetch
    s3.upload(export)
    with pytest.warns(UserWarning, match="a.raw"):
        headers = rayimg.scan(s3.url, series=True, storage_options=s3.options)
    assert headers["paths"][-1].as_py() == [f"{s3.url}/large/{path.name}" for path in large[::-1]]
    assert volumes(headers, storage_options=s3.options) == [*EXPORT, [5, 6], [1, 0]]


def test_a_table_of_series_that_lost_its_slices_says_so(tmp_path):
    write_stack(tmp_path / "ct", [0, 1, 2])
    table = rayimg.scan(tmp_path / "ct", series=True)
    table.to_pandas().to_csv(tmp_path / "chosen.csv", index=False)
    with pytest.raises(rayimg.Error, match=r"chosen\.csv.*'paths' has become text.*Parquet"):
        rayimg.read(tmp_path / "chosen.csv", path_is_list=True, series=True)
    with pytest.raises(rayimg.Error, match="Keep the column 'paths'"):
        rayimg.read(table.select(["path", "series_uid"]), series=True)


def test_a_transform_that_changes_the_grid_leaves_no_geometry(tmp_path):
    write_stack(tmp_path, [0, 1, 2])
    for transform in (np.negative, lambda volume: volume[..., 0], lambda volume: volume.repeat(3, -1)):
        assert row_of(tmp_path, series=True, transform=transform)["spacing"] == [1, 2, 1]
    row = row_of(tmp_path, series=True, transform=lambda volume: volume[:, ::2])
    assert [row[name] for name in ("spacing", "origin", "direction", "positions")] == [None] * 4
