"""Three numbers in `size` and `Tiles`, `edge="shift"`, and `RandomPatch`."""

import weakref
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from rayimg import RandomPatch, Tiles
from rayimg.cli import main
from rayimg.core.pictures import FilePicture
from tests.features.tiles.volumes import GRIDS, MOVES, write_case
from tests.features.volumes.making import noise, voxel_positions, write_slice

SHIFTED = Tiles((4, 6, 5), stride=(3, 4, 5), edge="shift")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def decodes(monkeypatch):
    counts, decode = Counter(), FilePicture.decode
    monkeypatch.setattr(FilePicture, "decode", lambda self: counts.update([self.name]) or decode(self))
    return counts


def rows_of(source="images", **options):
    return rayimg.read(source, **options).to_pylist()


def part(array, region, fill=0):
    starts, ends = np.reshape(region, (2, -1)).astype(int)[:, ::-1]
    padded = np.pad(
        array,
        [*[(0, 0)] * (array.ndim - 1 - len(ends)), *[(0, 40)] * len(ends), (0, 0)],
        constant_values=fill,
    )
    return padded[..., *map(slice, starts, ends), :]


def assert_same(ours, theirs, names=("region", "image", "mask", "origin", "spacing", "direction")):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        for name in names:
            assert_array_equal(one[name], other[name], name)


@pytest.mark.parametrize("grid", GRIDS)
def test_tiles_have_simpleitks_voxels_and_origins(grid):
    image, mask = write_case("a", grid=grid)
    image, mask = sitk.DICOMOrient(image, "RAS"), sitk.DICOMOrient(mask, "RAS")
    rows = rows_of(masks="labels", orient="RAS", tiles=SHIFTED)
    starts = [
        sorted({min(at, side - size) for at in range(0, side - size + step, step)})
        for side, size, step in zip(image.GetSize()[::-1], SHIFTED.size, SHIFTED.stride, strict=True)
    ]
    assert [tuple(row["region"][2::-1]) for row in rows] == list(product(*starts))
    for row in rows:
        index = [int(edge) for edge in row["region"][:3]]
        expected, labels = (sitk.RegionOfInterest(one, SHIFTED.size[::-1], index) for one in (image, mask))
        assert_array_equal(row["image"][..., 0], sitk.GetArrayFromImage(expected))
        assert_array_equal(row["mask"][..., 0], sitk.GetArrayFromImage(labels))
        assert_allclose(row["origin"], expected.GetOrigin(), atol=1e-3)
        assert_allclose(row["direction"], expected.GetDirection(), atol=1e-5)


@pytest.mark.parametrize(("edge", "count"), [("pad", 4), ("shift", 4), ("drop", 0)])
def test_a_volume_is_padded_with_its_least_value(edge, count):
    write_case("a")
    (whole,) = rows_of(masks="labels")
    options = {"masks": "labels", "mask_fill": 9, "tiles": Tiles((12, 8, 8), edge=edge)}
    with pytest.warns(UserWarning, match="smaller than a tile") if not count else np.errstate():
        rows = rows_of(**options)
    assert len(rows) == count
    for row in rows:
        assert_array_equal(row["image"], part(whole["image"], row["region"], whole["image"].min()))
        assert_array_equal(row["mask"], part(whole["mask"], row["region"], 9))


def test_flat_tiles_shift_and_pad():
    pixels = noise((7, 20, 3), "uint8", 1, 255)
    Image.fromarray(pixels).save("a.png")
    rows = rows_of("a.png", tiles=Tiles(8, edge="shift"))
    assert [row["region"] for row in rows] == [[0, 0, 8, 8], [8, 0, 16, 8], [12, 0, 20, 8]]
    for row in rows:
        assert_array_equal(row["image"], part(pixels, row["region"]))


def test_the_command_line_takes_three_numbers():
    write_case("a")
    flags = ["--tiles", "4x6x5", "--tile-stride", "3", "--tile-edge", "shift"]
    main(["scan", "images", *flags, "-o", "tiles.parquet"])
    expected = rayimg.scan("images", tiles=Tiles((4, 6, 5), 3, edge="shift"))
    assert pq.read_table("tiles.parquet")["region"].to_pylist() == expected["region"].to_pylist()


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("size", [(18, 22, 39), (18, 33, 26), (27, 22, 26)])
def test_three_numbers_resize_as_simpleitk_resamples(fit, size):
    image, mask = write_case("a", grid="oblique")
    (row,) = rows_of(masks="labels", geometry=True, size=size, fit=fit)
    grid = sitk.Image(size[::-1], sitk.sitkUInt8)
    grid.SetOrigin(row["origin"]), grid.SetSpacing(row["spacing"]), grid.SetDirection(row["direction"])
    assert row["image"].shape == (*size, 1)
    least = float(sitk.GetArrayFromImage(image).min())
    expected = sitk.Resample(image, grid, sitk.Transform(), sitk.sitkLinear, least, sitk.sitkFloat32)
    labels = sitk.GetArrayFromImage(sitk.Resample(mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor))
    assert_allclose(row["image"][..., 0], sitk.GetArrayFromImage(expected), atol=1.5)
    assert (row["mask"][..., 0] == labels).mean() > (0.6 if fit == "crop" else 0.999)  # a crop has ties
    zooms = np.divide(image.GetSpacing(), row["spacing"])
    assert fit == "stretch" or np.ptp(zooms) < 1e-4
    centre = image.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in image.GetSize()])
    assert_allclose(voxel_positions(row).mean(axis=(0, 1, 2)), centre, atol=max(row["spacing"]) / 2 + 1e-3)


@pytest.mark.parametrize(
    "options", [{"size": (4, 4, 4)}, {"tiles": SHIFTED}, {"size": (4, 4, 4), "fit": RandomPatch()}]
)
def test_three_numbers_make_a_flat_picture_a_bad_row(options):
    write_case("a")
    Image.fromarray(noise((20, 20), "uint8")).save("images/b.png")
    *sound, flat = rows_of(on_error="record", **options)
    assert "2-D picture" in flat["error"]
    assert {row["error"] for row in sound} == {None}


def test_a_damaged_volume_or_mask_is_bad_in_each_of_its_tiles():
    for name in "abc":
        write_case(name)
    for path in (Path("images/a.nii.gz"), Path("labels/b.nii.gz")):
        path.write_bytes(path.read_bytes()[:-60])
    rows = rows_of(masks="labels", tiles=SHIFTED, on_error="record")
    assert {(Path(row["path"]).name[0], (row["error"] or "")[:8]) for row in rows} == {
        ("a", "its comp"),
        ("b", "its mask"),
        ("c", ""),
    }


@pytest.mark.parametrize("through", ["arrow", "lists", "pixels"])
def test_a_table_of_tiles_reloads(through, decodes):
    write_case("a", grid="oblique"), write_case("b", grid="flipped")
    rows = rayimg.read("images", masks="labels", tiles=SHIFTED, **MOVES)
    table, some = rayimg.scan("images", tiles=SHIFTED, **MOVES), list(range(1, len(rows), 3))
    decodes.clear()
    if through == "lists":
        frame = pa.Table.from_pylist(table.take(some).to_pylist())
        with pytest.raises(rayimg.Error, match="`orient` and `resample` that the table was made with"):
            rayimg.read(frame)
        again = rows_of(frame, masks="labels", **MOVES)
    else:
        again = rows_of(table.take(some), masks="labels") if through == "arrow" else rows_of(rows.take(some))
    assert {count for name, count in decodes.items() if name.endswith(".gz")} == {1}
    assert_same(again, rows.take(some).to_pylist())
    with pytest.raises(rayimg.Error, match="made with orient='RAS'"):
        rayimg.read(table, orient="LPS")


def test_the_tiles_of_a_series_reload_with_their_positions():
    Path("ct").mkdir()
    for number, z in enumerate([0, 2, 4, 7, 9]):
        write_slice(Path(f"ct/{number}.dcm"), z, number + 1)
    with pytest.warns(UserWarning, match="uneven"):
        table = rayimg.scan("ct", series=True, tiles=Tiles((2, 6, 4), edge="shift"))
        rows = rows_of(table)
    assert [row["image"][:, 0, 0, 0].tolist() for row in rows[::2]] == [[1, 2], [3, 4], [4, 5]]
    assert [[z for *_, z in row["positions"]] for row in rows[::2]] == [[0, 2], [4, 7], [7, 9]]
    assert [row["origin"] for row in rows] == [row["positions"][0] for row in rows]


def test_exclude_leaves_out_the_tiles_that_are_done():
    write_case("a")
    regions = (table := rayimg.scan("images", tiles=SHIFTED))["region"].to_pylist()
    left = rayimg.read("images", tiles=SHIFTED, exclude=table.take(list(range(0, len(table), 2))))
    assert left["region"].to_pylist() == regions[1::2]


def test_a_patch_is_saved_where_it_lay():
    write_case("a", grid="oblique")
    options = {"size": (4, 5, 6), "fit": RandomPatch(count=3, seed=1), "resample": (1, 1, 1)}
    saved = rayimg.save(rayimg.read("images", **options), "out", "nifti")["path"].to_pylist()
    for path, row in zip(saved, rows_of(geometry=True, **options), strict=True):
        assert_allclose(sitk.ReadImage(path).GetOrigin(), row["origin"], atol=1e-3)


@pytest.mark.parametrize("shuffle", [None, 3])
@pytest.mark.parametrize("cut", [{"tiles": SHIFTED}, {"size": (4, 4, 4), "fit": RandomPatch(0.5, 5)}])
def test_each_volume_is_decoded_once(cut, shuffle, decodes):
    for name in "abcde":
        write_case(name)
    options = {"masks": "labels", "shuffle": shuffle, **MOVES, **cut}
    count = sum(map(len, rayimg.stream("images", 3, **options)))
    assert list(decodes.values()) == [1] * 10
    loader = rayimg.Loader("images", 3, columns="id", **options)
    ids = np.concatenate([batch["id"] for batch in loader])
    assert list(decodes.values()) == [2] * 10
    assert (len(ids), len(loader)) == (count, -(-count // 3))
    assert (np.count_nonzero(np.diff(ids)) > 10) == bool(shuffle)


def test_ranks_have_volumes_of_their_own(decodes):
    for name in "abcd":
        write_case(name)
    options = {"size": (4, 4, 4), "fit": RandomPatch(count=4), "shuffle": 1, "world_size": 2}
    assert [len(list(rayimg.Loader("images", 2, rank=rank, **options))) for rank in (0, 1)] == [4, 4]
    assert list(decodes.values()) == [1] * 4


@pytest.mark.parametrize("shuffle", [None, 3])
def test_on_ray_each_volume_is_read_by_one_task(local_ray, tmp_path, shuffle):
    for name in "abcde":
        write_case(name)
    options = {"masks": str(tmp_path / "labels"), "tiles": SHIFTED, "shuffle": shuffle, **MOVES}
    rows = rayimg.load(tmp_path / "images", **options).take_all()
    assert_same(rows, rows_of(tmp_path / "images", **options), ("path", "region", "image", "mask"))


@pytest.mark.parametrize("shuffle", [None, 3])
def test_no_volume_is_in_two_partitions(shuffle):
    from rayimg.core.partitioning import Workers, estimate, listed_partitions
    from rayimg.job import parse, prepare

    for number in range(12):
        write_case(str(number))
    job = prepare("images", parse({"size": (96, 96, 96), "fit": RandomPatch(count=7), "shuffle": shuffle}))
    costs = estimate(job.samples, job.spec, job.storage())
    parts = list(listed_partitions(job.samples, costs, Workers(8, 0, 1 << 20), job.storage()))
    assert len(parts) > 2
    assert sum(len(part.files()) for part in parts) == 12


@pytest.mark.parametrize("size", [(4, 5, 6), (12, 5, 20), (5, 6)])
def test_a_random_patch_is_a_part_of_its_volume(size):
    write_case("a", grid="oblique")
    (whole,) = rows_of(masks="labels", **MOVES)
    options = {"masks": "labels", "size": size, "fit": RandomPatch(0.5, 20, seed=4), **MOVES}
    rows = rows_of(**options)
    assert len({tuple(row["region"]) for row in rows}) > 5
    for row in rows:
        assert_array_equal(row["image"], part(whole["image"], row["region"], whole["image"].min()))
        assert_array_equal(row["mask"], part(whole["mask"], row["region"]))
        corner = tuple(map(int, (0, *row["region"][len(size) - 1 :: -1])[-3:]))
        assert_allclose(row["origin"], voxel_positions(whole)[corner], atol=1e-6)
    assert_same(rayimg.scan("images", **options).to_pylist(), rows, ("region", "origin"))


def test_foreground_draws_classes_evenly_and_centres_them():
    mask = np.zeros((600, 700), np.uint8)
    mask[500, 300], mask[10:110, 695:] = 7, 2
    Image.fromarray(mask).save("mask.png"), Image.fromarray(0 * mask).save("none.png")
    source = pa.table({"path": ["none.png"] * 2, "labels": ["mask.png", "none.png"]})

    def corners(foreground):
        table = rayimg.scan(source, masks="labels", size=(8, 16), fit=RandomPatch(foreground, 600, seed=0))
        return np.array(table["region"].to_pylist())[:, :2].reshape(2, 600, 2)

    labelled, empty = corners(1)
    is_small = (labelled == (292, 496)).all(axis=1)
    assert 0.43 < is_small.mean() < 0.57
    assert set(labelled[~is_small, 0]) == {700 - 16}
    assert 80 < len(set(labelled[~is_small, 1]) & set(range(6, 106))) == len(set(labelled[~is_small, 1]))
    assert len(np.unique(empty, axis=0)) > 590
    assert 0.11 < (corners(1 / 3)[0] == (292, 496)).all(axis=1).mean() < 0.22


def test_boxes_follow_a_random_patch():
    pixels = np.zeros((30, 40), np.uint8)
    pixels[10:20, 12:30] = 255
    Image.fromarray(pixels).save("a.png")
    source = pa.table({"path": ["a.png"], "boxes": [[[12.0, 10, 30, 20]]]})
    for row in rows_of(source, boxes="boxes", size=24, fit=RandomPatch(count=5)):
        rows, columns = np.nonzero(row["image"][..., 0])
        assert row["boxes"] == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


def test_a_loader_draws_anew_each_epoch_and_resumes():
    for name in "abc":
        write_case(name)
    Path("images/notes.xyz").write_text("no picture")

    def loader():
        with pytest.warns(UserWarning, match="Passed over 1 file"):
            return rayimg.Loader(
                "images", 4, size=(3, 3, 3), fit=RandomPatch(count=4), shuffle=True, columns="region"
            )

    first, second = loader(), loader()
    assert len(first) == 3
    earlier, batches = [batch["region"] for batch in first], iter(first)
    assert not np.array_equal(next(batches)["region"], earlier[0])
    second.load_state_dict(first.state_dict())
    assert_array_equal([batch["image"] for batch in second], [batch["image"] for batch in batches])


def test_a_transform_cannot_change_the_next_tile():
    def cleared(image):
        kept = image.copy()
        image[...] = 0
        return kept

    write_case("a")
    tiles = Tiles((4, 11, 13), 1)
    assert_same(rows_of(tiles=tiles, transform=cleared), rows_of(tiles=tiles), ["image"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (4, 4, 4), "fit": "inside"}, "Three numbers in `size` go with"),
        ({"size": (4, 4, 4), "fit": rayimg.RandomCrop()}, "Three numbers in `size` go with"),
        ({"size": 4, "fit": RandomPatch(0.5)}, "needs `masks`"),
        ({"fit": RandomPatch()}, "needs `size`"),
        ({"tiles": Tiles(4), "orient": "RAS"}, "Give three numbers"),
    ],
)
def test_refusals(options, message):
    write_case("a")
    with pytest.raises(rayimg.Error, match=message):
        rayimg.read("images", **options)


@pytest.mark.parametrize("edge", [None, "pad", "shift", "drop"])
def test_the_patch_store_cuts_as_tiles_do(edge):
    import h5py

    write_case("a")
    size = (4, 6, 5) if edge == "drop" else (4, 12, 5)
    rayimg.hdf5.write(rayimg.read("images", masks="labels"), "a.h5", size, 3, edge=edge)
    rows = rows_of(masks="labels", tiles=Tiles(size, 3, edge=edge or "shift"))
    with h5py.File("a.h5") as store:
        for name, column in (("data", "image"), ("masks", "mask")):
            assert_array_equal(np.squeeze(store[name]), np.squeeze([row[column] for row in rows]))


@pytest.mark.parametrize("cut", [{"tiles": SHIFTED}, {"size": (4, 4, 4), "fit": RandomPatch(count=2)}])
def test_only_a_few_volumes_are_held(cut, monkeypatch):
    from rayimg.features.tiles import patches

    for number in range(24):
        write_case(str(number))
    volumes, held, render = [], [], patches.render

    def watched(sample):
        volumes.append(weakref.ref(array := np.array(render(sample))))
        held.append(sum(one() is not None for one in volumes))
        return array

    monkeypatch.setattr(patches, "render", watched)
    monkeypatch.setattr(patches, "_FEW_BYTES", 0)  # as if they were large
    for _ in rayimg.Loader("images", 12, threads=2, **cut):
        pass
    assert len(held) == 24
    assert max(held) <= 5


def test_the_tiles_of_joined_channels_reload_with_one_decode(decodes):
    write_case("a_0000"), write_case("a_0001")
    options = {"channels": ["_0000", "_0001"], "tiles": SHIFTED, **MOVES}
    rows = rows_of(rayimg.scan("images", **options))
    assert list(decodes.values()) == [1, 1]
    assert_same(rows, rows_of(**options), ("region", "image", "origin"))


def test_a_dataset_gives_each_patch_by_its_number():
    write_case("a"), write_case("b")
    options = {"size": (4, 4, 4), "fit": RandomPatch(count=3, seed=2)}
    dataset, rows = rayimg.ImageDataset("images", **options), rows_of(**options)
    assert_array_equal(
        [dataset[at][0][0] for at in range(len(dataset))], [row["image"][..., 0] for row in rows]
    )


def test_show_draws_the_tiles_of_a_scan():
    write_case("a")
    shown = [rayimg.show(verb("images", tiles=SHIFTED, **MOVES)) for verb in (rayimg.scan, rayimg.read)]
    assert shown[0]._repr_png_() == shown[1]._repr_png_()
