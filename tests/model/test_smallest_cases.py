"""The smallest case of each fault that the model has found."""

import io
import tarfile

import pyarrow as pa
import pytest

import rayimg
from tests.model.files import File
from tests.model.sources import write

pytestmark = pytest.mark.filterwarnings("ignore")
SCENES = File("two scenes tif", 20, 12).data


@pytest.fixture
def scenes(tmp_path):
    return write(tmp_path / "pictures/a.tif", SCENES)


@pytest.mark.parametrize("options", [{"tiles": rayimg.Tiles((10, 10))}, {"exclude": ["b.png"]}])
def test_one_mask_is_not_laid_on_several_scenes(tmp_path, scenes, options):
    write(tmp_path / "masks/a.png", File("gray mask png", 20, 12).data)
    rows = rayimg.read(tmp_path / "pictures", masks=tmp_path / "masks", on_error="record", **options)
    assert rows["error"].null_count == 0


def test_boxes_beside_several_scenes_make_bad_rows(scenes):
    rows = rayimg.read(
        pa.table({"path": [scenes], "boxes": [[[1, 1, 2, 2]]]}), boxes="boxes", on_error="record"
    )
    assert rows["error"].null_count == 0


def test_a_loader_refuses_a_cell_of_several_scenes():
    """It would have to read every cell to count its rows."""
    with pytest.raises(rayimg.Error, match="scenes"):
        list(rayimg.Loader(pa.table({"image": [SCENES]}), size=(8, 8)))


@pytest.mark.parametrize("options", [{}, {"shuffle": 0}, {"tiles": rayimg.Tiles((10, 10))}])
def test_excluding_a_file_excludes_its_scenes(scenes, options):
    assert not len(rayimg.read(scenes, exclude=[scenes], **options))


def test_a_scene_of_a_repeated_member_reloads_with_its_own_sidecar(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, data in [("a.tif", SCENES), ("a.txt", b"first"), ("a.tif", SCENES), ("a.txt", b"second")]:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    rows = rayimg.read(rayimg.scan(tmp_path / "a.tar"), sidecars=["txt"])
    assert rows["txt"].to_pylist() == ["first", "first", "second", "second"]


def test_a_loader_of_tiles_passes_over_other_files(tmp_path):
    write(tmp_path / "pictures/a.png", File("rgb png", 20, 10).data)
    write(tmp_path / "pictures/b.md", File("notes md", 0, 0).data)
    (batch,) = rayimg.Loader(tmp_path / "pictures", tiles=rayimg.Tiles((10, 10)))
    assert len(batch["image"]) == 2


def test_a_thin_thumbnail_is_saved_with_its_own_axes(tmp_path):
    rows = rayimg.read(write(tmp_path / "a.png", File("rgba png", 18, 3).data), size=(4, 4), fit="inside")
    rayimg.save(rows, tmp_path / "saved")
    assert rayimg.to_numpy(rayimg.read(tmp_path / "saved")["image"]).shape == (1, 1, 4, 4)


def test_a_resumed_job_gives_a_scene_the_same_crop(scenes):
    options = {"size": (8, 8), "fit": rayimg.RandomCrop(seed=0)}
    whole = rayimg.read(scenes, **options)
    assert rayimg.read(scenes, exclude=whole[:1], **options)["region"] == whole[1:]["region"]


def test_tiles_refuse_a_cell_of_several_scenes():
    with pytest.raises(rayimg.Error, match="scenes"):
        rayimg.read(pa.table({"image": [SCENES]}), tiles=rayimg.Tiles((10, 10)))


def test_a_scene_in_an_archive_finds_its_files_mask(tmp_path, scenes):
    write(tmp_path / "masks/a.png", File("gray mask png", 20, 12).data)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(scenes, "a.tif")
    options = {"masks": tmp_path / "masks", "tiles": rayimg.Tiles((10, 10)), "on_error": "record"}
    assert all(
        "several scenes" in error for error in rayimg.read(tmp_path / "a.tar", **options)["error"].to_pylist()
    )
