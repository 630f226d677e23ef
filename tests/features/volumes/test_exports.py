"""What scanners put in an export besides plain slices: frames, mosaics, copies and files of other kinds."""

import gzip
import random
import shutil

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
from pydicom import uid

import rayimg
from tests.features.volumes.making import (
    dicom,
    item,
    noise,
    pixels_of,
    row_of,
    save,
    slice_values,
    write,
    write_slice,
)
from tests.features.volumes.scanners import enhanced, filled, frame, mosaic
from tests.features.volumes.test_series import volumes, write_stack

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
THREE_TIMES = [[10 * time + z for z in range(4)] for time in range(3)]


def write_times(path, describe=lambda time: {"time": time + 1}, **elements):
    """Three volumes of four frames, in no order."""
    order = random.Random(3).sample(list(np.ndindex(3, 4)), 12)
    frames = [frame(2 * z, **describe(time)) for time, z in order]
    pixels = filled([10 * time + z for time, z in order])
    if elements.get("syntax") == uid.JPEGLSLossless:
        elements["codestreams"] = [bytes(imagecodecs.jpegls_encode(each)) for each in pixels]
    return save(enhanced(pixels, frames, **elements), path)


@pytest.mark.parametrize(
    "describe",
    [
        lambda time: {"time": time + 1},
        lambda time: {"dimensions": [1, time + 1]},
        lambda time: {"MREchoSequence": {"EffectiveEchoTime": 5.0 + time}},
        lambda time: {"CardiacSynchronizationSequence": {"NominalCardiacTriggerDelayTime": 40.0 * time}},
        lambda time: {
            "FrameContentSequence": {"FrameAcquisitionDateTime": f"2024010{time + 1}0{9 - time}00"}
        },
    ],
)
def test_frames_are_sorted_and_split(tmp_path, describe):
    table = rayimg.read(write_times(tmp_path / "a", describe), series=True)
    assert slice_values(table) == THREE_TIMES
    assert table["spacing"].to_pylist() == [[1, 2, 2]] * 3
    assert table["id"].to_pylist() == [0, 1, 2]


@pytest.mark.parametrize(
    "elements",
    [
        {"syntax": uid.ImplicitVRLittleEndian},
        {"syntax": uid.ExplicitVRBigEndian},
        {"syntax": uid.DeflatedExplicitVRLittleEndian},
        {"syntax": uid.JPEGLSLossless},
        {"syntax": uid.JPEGLSLossless, "fragments": 2},
    ],
)
def test_chosen_frames_in_each_encoding(tmp_path, elements):
    assert volumes(write_times(tmp_path / "a", **elements)) == THREE_TIMES


def test_frames_of_one_bit_that_start_inside_bytes(tmp_path):
    pixels = noise((6, 3, 7), "uint8", high=2)
    frames = [frame(z, time + 1) for z, time in np.ndindex(3, 2)]
    packed = np.packbits(pixels, bitorder="little").tobytes()
    save(enhanced(pixels, frames, BitsAllocated=1, BitsStored=1, PixelData=packed), tmp_path / "a")
    found = np.stack(list(rayimg.arrays(rayimg.read(tmp_path, series=True)["image"])))
    np.testing.assert_array_equal(found[..., 0], [pixels[0::2], pixels[1::2]])


def test_each_volume_of_a_file_has_its_own_rescale_window_and_tags(tmp_path):
    def describe(time):
        return {
            "time": time + 1,
            "PixelValueTransformationSequence": {"RescaleSlope": [1, 1, 0.5][time], "RescaleIntercept": 0},
            "FrameVOILUTSequence": {"WindowCenter": [1000, -1000, 1000][time], "WindowWidth": 10},
            "MRDiffusionSequence": {"DiffusionBValue": 500.0 * time},
        }

    path = write_times(tmp_path / "a", describe)
    table = rayimg.read(path, series=True, tags=["DiffusionBValue", "SliceThickness"])
    assert slice_values(table) == [*THREE_TIMES[:2], [10, 10.5, 11, 11.5]]
    assert table["dtype"].to_pylist() == ["uint16", "uint16", "float32"]
    assert table["DiffusionBValue"].to_pylist() == [0, 500, 1000]
    assert table["SliceThickness"].to_pylist() == [2.5] * 3
    assert volumes(path, mode="L") == [[0] * 4, [255] * 4, [0] * 4]


def test_one_volume_over_several_enhanced_files(tmp_path):
    for name, heights in [("a", [3, 1]), ("b", [0, 2])]:
        save(enhanced(filled(heights), [frame(z) for z in heights]), tmp_path / name)
    assert volumes(tmp_path) == volumes(rayimg.scan(tmp_path, series=True)) == [[0, 1, 2, 3]]


def test_without_series_frames_stay_as_stored(tmp_path):
    path = write_times(tmp_path / "a")
    with pytest.warns(UserWarning, match="series=True"):
        row = row_of(path, geometry=True)
    np.testing.assert_array_equal(row["image"][..., 0], pydicom.dcmread(path).pixel_array)
    assert row["spacing"] is None


def test_a_filtered_scan_reloads_volumes_that_share_a_file(tmp_path):
    write_times(tmp_path / "export/a")
    write_stack(tmp_path / "export/b", [0, 1], 50, SeriesInstanceUID="1.9")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    for source in (tmp_path / "export", archive):
        headers = rayimg.scan(source, series=True)
        assert headers["id"].to_pylist() == [0, 1, 2, 3]
        chosen = headers.take([3, 2, 0])
        pq.write_table(chosen, tmp_path / "chosen.parquet")
        expected = [[50, 51], THREE_TIMES[2], THREE_TIMES[0]]
        assert volumes(chosen) == volumes(chosen.to_pandas()) == expected
        assert volumes(tmp_path / "chosen.parquet", path_is_list=True) == expected
        again = rayimg.scan(chosen, series=True)
        assert again.select(["id", "path", "paths"]) == chosen.select(["id", "path", "paths"])


def test_load_gives_the_same_volumes(tmp_path, local_ray):
    write_times(tmp_path / "a")
    for source in (tmp_path, rayimg.scan(tmp_path, series=True)):
        rows = sorted(rayimg.load(source, series=True).take_all(), key=lambda row: row["id"])
        assert [row["image"][:, 0, 0, 0].tolist() for row in rows] == THREE_TIMES


def test_paths_that_name_a_whole_file_or_a_missing_frame(tmp_path):
    path = str(write_times(tmp_path / "a"))
    with pytest.warns(UserWarning, match="out of order"):
        assert pixels_of(pa.table({"path": [path], "paths": [[path]]}), series=True).shape == (12, 6, 8, 1)
    with pytest.raises(rayimg.Error, match="frames 1 to 12"):
        rayimg.read(pa.table({"path": [path], "paths": [[f"{path}#frame=13"]]}), series=True)


def test_a_segmentation_is_not_resampled_across_its_gaps(tmp_path):
    frames = [
        frame(z, SegmentIdentificationSequence={"ReferencedSegmentNumber": segment})
        for segment, z in [(1, 0), (1, 1), (1, 9), (2, 4), (2, 5)]
    ]
    path = save(enhanced(filled([1] * 5), frames, SOPClassUID=uid.SegmentationStorage), tmp_path / "seg")
    with pytest.warns(UserWarning, match="masks=True"):
        assert volumes(path) == [[1, 1, 1], [1, 1]]
    with pytest.raises(rayimg.Error, match="cannot be oriented or resampled alone"):
        rayimg.read(path, series=True, resample=(1, 1, 1))


@pytest.mark.parametrize("ascending", [True, False])
def test_a_mosaic_is_unpacked_only_with_series(tmp_path, ascending):
    volume = noise((5, 4, 6))
    path = save(mosaic(volume, ascending=ascending), tmp_path / "a")
    row = row_of(path, series=True)
    np.testing.assert_array_equal(row["image"][..., 0], volume if ascending else volume[::-1])
    assert (row["spacing"], row["origin"]) == ([3, 2, 4], [5 - 9, -7 - 4, 30 if ascending else 14])
    assert row["paths"] == [str(path)]
    row = row_of(path, geometry=True)
    assert (row["image"].shape, row["origin"]) == ((12, 18, 1), None)


def test_mosaics_that_moved_stay_apart(tmp_path):
    for time in range(2):
        save(
            mosaic(filled([time] * 3), centre=(0, 0, time / 2), InstanceNumber=2 - time), tmp_path / str(time)
        )
    assert volumes(tmp_path) == [[1] * 3, [0] * 3]


@pytest.mark.parametrize(("header", "cause"), [(None, "is missing"), (b"SV10" + bytes(12), "does not give")])
def test_a_mosaic_without_its_header_is_never_guessed(tmp_path, header, cause):
    save(mosaic(filled([1, 2, 3])), tmp_path / "sound")
    data_set = mosaic(filled([1, 2, 3]))
    data_set[0x00291010].value = header
    data_set.add_new(0x0019100A, "US", 3)
    path = save(data_set, tmp_path / "stripped")
    with pytest.raises(rayimg.Error, match=f"stripped.*mosaic.*CSA header.*{cause}"):
        rayimg.read(tmp_path, series=True)
    assert rayimg.scan(tmp_path, series=True, on_error="record")["error"].null_count == 1
    assert pixels_of(path).shape == (12, 16, 1)


@pytest.mark.parametrize("sop_class", ["1.3.46.670589.11.0.0.12.2", "1.3.6.1.4.1.99.1", uid.RawDataStorage])
def test_what_is_no_image_by_its_class_spoils_nothing(tmp_path, sop_class):
    write_stack(tmp_path, range(3))
    write(tmp_path / "XX_0001", noise((6, 8)), SOPClassUID=sop_class, PixelData=None)
    with pytest.warns(UserWarning, match="XX_0001"):
        assert volumes(tmp_path) == [[0, 1, 2]]


@pytest.mark.parametrize(
    "describe",
    [
        lambda time, z: {"AcquisitionTime": f"10000{time}.{z}"},
        lambda time, z: {"AcquisitionDate": f"2024010{time + 1}", "AcquisitionTime": f"0{9 - time}0000"},
        lambda time, z: {"AcquisitionTime": ["235958", "000000", "000002"][time] + f".{z}"},
        lambda time, z: {"TemporalPositionIdentifier": time + 9},
        lambda time, z: {"AcquisitionNumber": time + 9},
        lambda time, z: {"TriggerTime": 90 * time},
        lambda time, z: {"FrameReferenceTime": 90 * time},
    ],
)
def test_volumes_come_in_the_order_of_acquisition(tmp_path, describe):
    for number, (time, z) in zip(random.Random(5).sample(range(12), 12), np.ndindex(3, 4), strict=True):
        write_slice(tmp_path / f"{number:02}", z, 10 * time + z, **describe(time, z))
    assert volumes(tmp_path) == THREE_TIMES
    assert slice_values(rayimg.read(tmp_path, series=True, shuffle=1).sort_by("id")) == THREE_TIMES


@pytest.mark.parametrize(
    "numbers", [[(1, 1), (2, 1), (2, 2)], [(2, 2, 1), (1, 1, 2), (2, 1, 3)]], ids=["before 5.6", "since 5.6"]
)
def test_philips_diffusion_with_scrambled_instance_numbers(tmp_path, numbers):
    for instance, (time, z) in zip(random.Random(5).sample(range(12), 12), np.ndindex(3, 4), strict=True):
        path = write_slice(tmp_path / str(instance), z, 10 * time + z, InstanceNumber=instance + 1)
        data_set = pydicom.dcmread(path)
        for tag, number in zip((0x20051412, 0x20051413, 0x20051596), numbers[time], strict=False):
            data_set.add_new(tag, "IS", number)
        data_set.save_as(path)
    assert volumes(tmp_path) == THREE_TIMES


def test_a_slice_that_is_there_twice_counts_once(tmp_path):
    paths = write_stack(tmp_path, range(4))
    shutil.copy(paths[1], tmp_path / "copy")
    compressed = pydicom.dcmread(paths[2])
    compressed.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
    compressed.save_as(tmp_path / "compressed copy")
    with pytest.warns(UserWarning, match="2 .*twice.*cop"):
        assert volumes(tmp_path) == [[0, 1, 2, 3]]


def test_a_file_of_volumes_that_is_there_twice_counts_once(tmp_path):
    shutil.copy(write_times(tmp_path / "a"), tmp_path / "b")
    with pytest.warns(UserWarning, match="twice"):
        assert volumes(tmp_path) == THREE_TIMES


def test_slices_that_only_share_their_uid_and_position_are_kept(tmp_path):
    for time, z in np.ndindex(3, 4):
        number = 1 + 4 * time + z
        write_slice(tmp_path / str(number), z, 10 * time + z, SOPInstanceUID="1.1", InstanceNumber=number)
    assert volumes(tmp_path) == THREE_TIMES


def zipped(path, suffix=".dcm.gz"):
    target = path.with_name(path.name + suffix)
    target.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    return target


@pytest.mark.parametrize("suffix", [".dcm.gz", ".gz"])
def test_gzipped_slices(tmp_path, suffix):
    for path in write_stack(
        tmp_path, [2, 1, 0], shape=(200, 200), ImageComments="x" * 10_000, TextValue="y" * 9000
    ):
        zipped(path, suffix)
    zipped(write_times(tmp_path / "frames", SeriesInstanceUID="1.9", syntax=uid.JPEGLSLossless), suffix)
    assert volumes(tmp_path) == volumes(rayimg.scan(tmp_path, series=True)) == [[2, 1, 0], *THREE_TIMES]
    archive = shutil.make_archive(tmp_path.with_name(f"{tmp_path.name}-all"), "zip", tmp_path)
    assert volumes(archive) == [[2, 1, 0], *THREE_TIMES]
    assert volumes(tmp_path / f"frames{suffix}") == THREE_TIMES


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: data[:-8] + bytes(8), lambda data: data[:15]]
)
def test_a_damaged_gzipped_slice_is_a_bad_file(tmp_path, damage):
    path = zipped(write(tmp_path / "a", noise((16, 16))))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(rayimg.Error, match=r"a\.dcm\.gz.*cut short or damaged"):
        rayimg.read(tmp_path)


def region(x, y, kind=1, units=(3, 3)):
    return item(
        RegionSpatialFormat=kind,
        PhysicalUnitsXDirection=units[0],
        PhysicalUnitsYDirection=units[1],
        PhysicalDeltaX=x,
        PhysicalDeltaY=y,
    )


@pytest.mark.parametrize(
    ("regions", "spacing"),
    [
        ([region(0.025, 0.05)], [0.25, 0.5, 1]),
        ([region(0.004, -1.5, 3, (4, 7)), region(0.025, 0.05), region(0.025, 0.05)], [0.25, 0.5, 1]),
        ([region(0.025, 0.05), region(0.01, 0.01)], None),
        ([region(0.004, 0.05, 2, (4, 3))], None),
    ],
)
def test_ultrasound_spacing(tmp_path, regions, spacing):
    path = save(dicom(noise((4, 4)), SequenceOfUltrasoundRegions=regions), tmp_path / "a")
    assert row_of(path, geometry=True)["spacing"] == spacing


def test_save_and_resample_send_a_file_of_several_volumes_to_series(corpus, tmp_path):
    folder = corpus / "exports/philips_enhanced_dti"
    with pytest.warns(UserWarning, match="repeat a position"):
        table = rayimg.read(folder, geometry=True)
    with pytest.raises(rayimg.Error, match="series=True if the file holds several volumes"):
        rayimg.save(table, tmp_path, "nifti")
    with pytest.raises(rayimg.Error, match="series=True if the file holds several volumes"):
        rayimg.read(folder, resample=(2, 2, 2))
