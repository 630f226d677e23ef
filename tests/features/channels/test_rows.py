"""Which files make a row, and what becomes of that row."""

import io

import nibabel
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import rayimg
from rayimg.cli import main
from rayimg.features.channels.naming import split_name
from tests.features.volumes.making import noise, pixels_of, write_slice
from tests.shards import grey, tar_of

PARTS = ["_0000", "_0001"]


def put(path, value, dtype="uint8", shape=(4, 6)):
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(np.full((6, 4, 3), value, dtype), np.diag([1, 2, 3, 1])), path)
    else:
        Image.fromarray(np.full(shape, value, dtype)).save(path)


def firsts(table):
    """Give the first pixel of each row."""
    return [
        None if one is None else one.reshape(-1, one.shape[-1])[0].tolist()
        for one in rayimg.arrays(table["image"])
    ]


@pytest.fixture
def cases(tmp_path):
    for number, case in enumerate(["case_0000", "case_0001"]):
        put(tmp_path / "labels" / f"{case}.nii.gz", number + 1)
        for channel, part in enumerate(PARTS):
            put(tmp_path / "images" / f"{case}{part}.nii.gz", 10 * number + channel)
    (tmp_path / "images" / "case_0000_0001.json").write_text("{}")
    put(tmp_path / "images" / "atlas.nii.gz", 99)
    return tmp_path / "images"


@pytest.mark.parametrize(
    ("name", "channel", "row"),
    [
        ("p1_t1.nii.gz", 0, "/d/p1"),
        ("p1_t1ce.nii.gz", 1, "/d/p1"),
        ("t1_p1_ce.nii.gz", 2, "/d/t1_p1"),
        ("t1-p1.png", 0, "/d/p1"),
        ("p1_t1_x.png", 0, "/d/p1_x"),
        ("t1ce.nii.gz", 1, "/d"),
        ("p1.x.tif", 4, "/d/p1"),
    ],
)
def test_the_match_that_ends_last_wins_and_then_the_longest(name, channel, row):
    assert split_name(f"/d/{name}", ["t1", "t1ce", "ce", "g", "x.tif"])[:2] == (channel, row)


def test_files_are_joined_by_name_and_masks_go_by_the_rest(cases):
    table = rayimg.read(cases, channels=PARTS[::-1], masks=cases.parent / "labels")
    assert firsts(table) == [[1, 0], [11, 10]]
    assert [one.max() for one in rayimg.arrays(table["mask"])] == [1, 2]
    row = table.drop_columns(["image", "mask"]).to_pylist()[0]
    assert row["paths"] == [str(cases / f"case_0000{part}.nii.gz") for part in PARTS[::-1]]
    assert (row["path"], row["channels"], row["photometric"]) == (row["paths"][0], 2, "bands")
    rayimg.save(table, cases.parent / "out", "nifti", name="{stem}", mask_name="m/{stem}")
    assert sorted(one.name for one in cases.parent.glob("out/*.gz")) == [
        "case_0000.nii.gz",
        "case_0001.nii.gz",
    ]


def test_a_folder_names_the_row_if_nothing_else_is_left(tmp_path):
    for number in (1, 2):
        put(tmp_path / "masks" / f"well{number}.png", number)
        for stain in ("dna", "rna"):
            put(tmp_path / "plate" / f"well{number}" / f"{stain}.png", number)
    scan = rayimg.scan(tmp_path / "plate", channels=["dna", "rna"])
    for source, options in [(tmp_path / "plate", {"channels": ["dna", "rna"]}), (scan, {})]:
        table = rayimg.read(source, masks=tmp_path / "masks", **options)
        assert table["stem"].to_pylist() == ["well1", "well2"]
        assert [one.max() for one in rayimg.arrays(table["mask"])] == [1, 2]


def test_a_table_reloads_however_it_was_kept(cases, tmp_path):
    scan = rayimg.scan(cases, channels=PARTS)
    pq.write_table(scan, tmp_path / "scan.parquet")
    for source in (scan, scan.to_pandas(), tmp_path / "scan.parquet", rayimg.read(scan)):
        assert firsts(again := rayimg.read(source)) == [[0, 1], [10, 11]]
        assert again.column_names == rayimg.read(cases, channels=PARTS).column_names
        assert firsts(rayimg.read(source, channels=PARTS[::-1])) == [[1, 0], [11, 10]]
    scan.to_pandas().to_csv(tmp_path / "scan.csv")
    with pytest.raises(rayimg.Error, match="cannot be reloaded"):
        rayimg.read(tmp_path / "scan.csv", path_is_list=True)


def test_a_missing_doubled_or_damaged_channel_makes_a_bad_row_that_stays_bad(tmp_path):
    for name in ["a_r.png", "a_g.png", "b_g.png", "c_r.png", "c_g.png", "c_g.tif", "d_r.png"]:
        put(tmp_path / name, 7)
    (tmp_path / "d_g.png").write_bytes(grey(1)[:40])
    table = rayimg.read(tmp_path, channels=["_r", "_g"], on_error="record")
    good, missing, doubled, damaged = table["error"].to_pylist()
    assert good is None and "'_r' is missing" in missing and "c_g.tif" in doubled and "d_g.png" in damaged
    assert firsts(table) == firsts(rayimg.read(table, on_error="record")) == [[7, 7], None, None, None]
    with pytest.raises(rayimg.Error, match="'_r' is missing"):
        rayimg.read(tmp_path, channels=["_r", "_g"], on_error="raise")


@pytest.mark.parametrize("kept_as", ["frame", "csv", "parquet", "cells"])
def test_columns_name_the_files(tmp_path, kept_as):
    put(tmp_path / "x.png", 200)
    put(tmp_path / "y.tif", -3, "int32")
    frame = pd.DataFrame({"age": [4, 5, 6], "nir": ["y.tif", None, "x.png"], "red": ["x.png", "x.png", None]})
    source, options = frame, {"root": tmp_path}
    if kept_as == "cells":
        source = frame.map(lambda one: (tmp_path / one).read_bytes() if isinstance(one, str) else one)
    elif kept_as != "frame":
        getattr(frame, f"to_{kept_as}")(source := tmp_path / f"rows.{kept_as}", index=False)
        options = {"path_is_list": kept_as == "csv"}
    table = rayimg.read(source, channels=["red", "nir"], on_error="record", **options)
    assert firsts(table) == [[200, -3], None, None]
    assert table["age"].to_pylist() == [4, 5, 6]
    with pytest.raises(rayimg.Error, match="none named 'blue'"):
        rayimg.read(source, channels=["red", "blue"], **options)


def test_the_type_holds_all_values(tmp_path):
    put(tmp_path / "a_ct.nii", -1000, "int16")
    put(tmp_path / "a_mr.nii", 60000, "uint16")
    assert firsts(rayimg.read(tmp_path, channels=["ct", "mr"])) == [[-1000, 60000]]


@pytest.fixture
def study(tmp_path):
    def series(patient, name, modality, value, **elements):
        (tmp_path / patient / name).mkdir(parents=True)
        uids = {"SeriesInstanceUID": f"1.{patient}.{value}", "FrameOfReferenceUID": f"1.{patient}"}
        for z in range(3):
            write_slice(
                tmp_path / patient / name / f"{z}.dcm", z, value, Modality=modality, **uids, **elements
            )

    for patient in "12":
        series(patient, "ct", "CT", 100 + int(patient))
        series(patient, "pet", "PT", 200 + int(patient))
        series(patient, "scout", "CT", 5, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
        series(patient, "mr", "MR", 6)
    return tmp_path


def test_series_are_joined_by_modality_within_a_frame_of_reference(study):
    table = rayimg.read(study, series=True, channels=["PT", "CT"])
    assert firsts(table) == firsts(rayimg.read(table.to_pandas())) == [[201, 101], [202, 102]]
    assert table["path_channels"][0].as_py() == ["PT"] * 3 + ["CT"] * 3
    assert table["series_uid"].to_pylist() == ["1.1.201", "1.2.202"]
    assert firsts(rayimg.read(rayimg.scan(study, series=True), channels=["MR", "CT"])) == [[6, 101], [6, 102]]


def test_columns_may_name_the_folders_of_series(study):
    frame = pd.DataFrame({"a": ["1/ct", "2/ct"], "b": ["2/pet", "1/pet"], "label": ["x", "y"]})
    assert firsts(rayimg.read(frame, root=study, series=True, channels=["a", "b"])) == [
        [101, 202],
        [102, 201],
    ]


def test_time_becomes_channels(tmp_path):
    voxels = noise((6, 5, 4, 3))
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "a.nii.gz")
    assert_array_equal(pixels_of(tmp_path, channels="time"), voxels.transpose(2, 1, 0, 3))
    (batch,) = rayimg.Loader(tmp_path, channels="time", orient="LAS")
    assert_array_equal(batch["image"][0], voxels[::-1].T)


def test_time_counts_only_pictures(tmp_path):
    put(tmp_path / "a.nii", 1)
    (tmp_path / "LICENCE").write_text("Free to use.")
    with pytest.warns(UserWarning, match="LICENCE"):
        assert len(rayimg.Loader(tmp_path, 1, channels="time")) == 1


def test_an_archive_that_cannot_be_listed_keeps_its_bad_row(cases):
    (cases / "more.zip").write_bytes(b"PK\3\4 cut short")
    table = rayimg.read(cases, channels=PARTS, on_error="record")
    assert firsts(table) == [[0, 1], [10, 11], None]


def test_predictions_are_named_by_their_case(cases):
    loader = rayimg.Loader(cases, channels=PARTS, tiles=rayimg.Tiles((2, 4, 4), edge="shift"), orient="LPS")
    saved = rayimg.save(
        rayimg.stitch(loader, lambda images: images), cases.parent / "out", "nifti", name="{stem}"
    )
    assert [path.rpartition("/")[2] for path in saved["path"].to_pylist()] == [
        "case_0000.nii.gz",
        "case_0001.nii.gz",
    ]


def test_tiles_have_all_channels_and_reload(tmp_path):
    bands = noise((8, 12, 2))
    for number in range(2):
        Image.fromarray(bands[..., number]).save(tmp_path / f"scene_b{number}.tif", tile=(16, 16))
    table = rayimg.read(tmp_path, channels=["b0", "b1"], tiles=rayimg.Tiles(4))
    for tiles in (table, rayimg.read(table.drop_columns("image"))):
        assert len(tiles) == 6
        assert_array_equal(rayimg.arrays(tiles["image"])[4], bands[4:, 4:8])


def test_exclude_shuffle_and_hashes_go_by_row(cases):
    table = rayimg.read(cases, channels=PARTS, hashes=["sha256", "phash"])
    assert len(set(table["sha256"].to_pylist())) == 2
    assert firsts(rayimg.read(cases, channels=PARTS, exclude=table.slice(0, 1))) == [[10, 11]]
    assert sorted(firsts(rayimg.read(cases, channels=PARTS, shuffle=1))) == firsts(table)


def test_shards_are_indexed_to_be_joined(tmp_path):
    members = [("a.cls", b"1"), ("a.r.png", grey(1)), ("a.g.png", grey(2)), ("b.cls", b"0")]
    (tmp_path / "s.tar").write_bytes(tar_of([*members, ("b.r.png", grey(3)), ("b.g.png", grey(4))]))
    assert firsts(rayimg.read(tmp_path / "s.tar", channels=["r", "g"])) == [[1, 2], [3, 4]]


def test_show_puts_channels_side_by_side(tmp_path):
    put(tmp_path / "a_r.png", 40, shape=(8, 8))
    put(tmp_path / "a_g.png", 200, shape=(8, 8))
    for verb in (rayimg.read, rayimg.scan):
        sheet = Image.open(io.BytesIO(rayimg.show(verb(tmp_path, channels=["_r", "_g"]))._repr_png_()))
        assert [sheet.getpixel((x, 90)) for x in (90, 250)] == [(40,) * 3, (200,) * 3]


def test_the_flag(cases, tmp_path):
    main(["scan", str(cases), "--channels", "_0000,_0001", "-o", str(tmp_path / "out.parquet")])
    assert pq.read_table(tmp_path / "out.parquet")["channels"].to_pylist() == [2, 2]


@pytest.mark.parametrize("channels", ["t1", [], ["a", "a"], ["a", ""], {"a", "b"}, 3, ["nowhere"]])
def test_names_that_cannot_be_meant_are_refused(cases, channels):
    with pytest.raises(rayimg.Error, match="channels"):
        rayimg.read(cases, channels=channels)


def test_on_ray(cases, local_ray):
    import ray.data

    dataset = rayimg.load(cases, channels=PARTS, masks=cases.parent / "labels")
    assert sorted(row["image"][0, 0, 0].tolist() for row in dataset.take_all()) == [[0, 1], [10, 11]]
    paths = {part: [str(cases / f"case_0001{part}.nii.gz")] for part in PARTS}
    (row,) = rayimg.load(ray.data.from_arrow(pa.table(paths)), channels=PARTS).take_all()
    assert row["image"][0, 0, 0].tolist() == [10, 11]


@pytest.mark.parametrize(
    "options",
    [
        {"size": (9, 4, 6), "fit": "pad"},
        {"size": (9, 6), "fit": "pad"},
        {"size": (5, 5, 7), "fit": rayimg.RandomPatch()},
        {"tiles": rayimg.Tiles((5, 5, 7), edge="shift")},
    ],
)
def test_each_channel_is_padded_with_its_own_least_value(tmp_path, options):
    put(tmp_path / "a_ct.nii", -1000, "int16")
    put(tmp_path / "a_pet.nii", 2, "float32")
    (image,) = rayimg.arrays(rayimg.read(tmp_path, channels=["ct", "pet"], **options)["image"])
    assert image.size > 2 * 72
    assert (image == [-1000, 2]).all()


def write_scenes(path, *shapes, value=0):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for number, shape in enumerate(shapes):
            axes = "TZYX"[-len(shape) :]
            pixels = np.full(shape, value + number, np.uint8)
            writer.write(pixels, photometric="minisblack", metadata={"axes": axes})


@pytest.mark.parametrize("names", [["_a", "_b"], ["_a"]])
def test_a_file_of_several_scenes_is_a_bad_channel_in_every_verb(tmp_path, names):
    write_scenes(tmp_path / "w_a.tif", (4, 4), (4, 4), value=10)
    write_scenes(tmp_path / "w_b.tif", (4, 4), (4, 4), value=20)
    for options in ({}, {"tiles": rayimg.Tiles(4)}, {"size": 4, "fit": rayimg.RandomPatch()}):
        (error,) = rayimg.read(tmp_path, channels=names, on_error="record", **options)["error"].to_pylist()
        assert "holds 2 scenes" in error
    with pytest.raises(rayimg.Error, match="holds 2 scenes"):
        list(rayimg.Loader(tmp_path, 1, channels=names))
    by_scene = rayimg.read(rayimg.scan(tmp_path), channels=names)
    assert firsts(by_scene) == [[10, 20][: len(names)], [11, 21][: len(names)]]


def test_time_becomes_the_channels_of_each_scene(tmp_path):
    write_scenes(tmp_path / "a.tif", (2, 3, 5, 6), (2, 3, 5, 6))
    images = rayimg.arrays(rayimg.read(tmp_path, channels="time")["image"])
    assert [one.shape for one in images] == [(3, 5, 6, 2)] * 2


def test_the_patch_store_pads_each_channel_with_its_own_least_value(tmp_path):
    put(tmp_path / "in" / "a_ct.nii", -1000, "int16")
    put(tmp_path / "in" / "a_pet.nii", 2, "int16")
    table = rayimg.read(tmp_path / "in", channels=["ct", "pet"])
    rayimg.hdf5.write(table, tmp_path / "a.h5", patch=(5, 5, 7), edge="shift", dtype="int16")
    patch, _ = rayimg.hdf5.PatchDataset(tmp_path / "a.h5")[0]
    assert [np.unique(channel).tolist() for channel in patch] == [[-1000], [2]]
