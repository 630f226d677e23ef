import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import SimpleITK
import tifffile

import rayimg
from tests.features.volumes.making import write_slice
from tests.pictures import by_pillow, psnr


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def relabelled(table, labels):
    return table.set_column(table.column_names.index("label"), "label", pa.array(labels))


@pytest.mark.parametrize("format", ["png", "jpeg", "webp", "tiff"])
def test_pillow_reads_back_the_pixels(pets, tmp_path, format):
    table = rayimg.read(pets)
    saved = rayimg.save(table, tmp_path / "out", format)
    paths = list(map(Path, saved["path"].to_pylist()))
    assert sorted(paths) == files_in(tmp_path / "out")
    assert [path.parent.name for path in paths] == table["label"].to_pylist()
    for path, image in zip(paths, rayimg.arrays(table["image"]), strict=True):
        assert psnr(by_pillow(path.read_bytes()), image) > (35 if format == "jpeg" else 100)


def test_tiff_holds_everything_and_bad_rows_are_counted(mixed, tmp_path):
    table = rayimg.read(mixed, on_error="record")
    with pytest.warns(UserWarning, match=r"1 row with no pixels.*5\.jpg"):
        saved = rayimg.save(table, tmp_path / "out", "tiff")
    for path, image in zip(saved["path"].to_pylist(), rayimg.arrays(table["image"])[:4], strict=True):
        np.testing.assert_array_equal(tifffile.imread(path), image.squeeze(), strict=True)


@pytest.mark.parametrize(("name", "format"), [("a/2.png", "jpeg"), ("b/3.tif", "png"), ("b/4.tif", "webp")])
def test_pixels_that_do_not_fit_are_refused(mixed, tmp_path, name, format):
    with pytest.raises(rayimg.Error, match=f"{name}.*cannot hold.*tiff"):
        rayimg.save(rayimg.read(mixed / name), tmp_path / "out", format)
    assert not files_in(tmp_path / "out")


def test_nifti_keeps_the_geometry(tmp_path):
    for n in range(4):
        write_slice(tmp_path / f"{n}.dcm", 3 * n, n, ImageOrientationPatient=[0, 1, 0, -1, 0, 0])
    saved = rayimg.save(rayimg.read(tmp_path, series=True), tmp_path / "out", "nifti")
    ours = SimpleITK.ReadImage(saved["path"][0].as_py())
    theirs = SimpleITK.ReadImage([str(tmp_path / f"{n}.dcm") for n in range(4)])
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(ours), SimpleITK.GetArrayFromImage(theirs))
    for part in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, part)(), getattr(theirs, part)(), atol=1e-5)


def test_names_never_collide_or_leave_the_folder(pets, tmp_path):
    labels = ["../../up", "/abs", "..", "a\0b", "é" * 300, "same", "same", None]
    table = relabelled(rayimg.read([pets / "cats/1.jpg"] * len(labels)), labels)
    before = files_in(tmp_path)
    rayimg.save(table, tmp_path / "deep/out")
    assert len(rayimg.scan(tmp_path / "deep/out")) == len(labels) == len(files_in(tmp_path)) - len(before)


def test_a_second_run_resumes_in_any_order(pets, tmp_path):
    first = rayimg.save(rayimg.read(pets), tmp_path / "out")["path"].to_pylist()
    os.remove(first[1])
    second = rayimg.save(rayimg.stream(pets, 1, shuffle=1), tmp_path / "out").to_pylist()
    assert {row["path"]: row["written"] for row in second} == {path: path == first[1] for path in first}


def test_a_failed_write_leaves_no_file(pets, tmp_path, monkeypatch):
    def fail_for_images(source, target, replace=os.replace):
        if target.endswith(".png"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_for_images)
    with pytest.raises(rayimg.Error, match="no space left"):
        rayimg.save(rayimg.read(pets), tmp_path / "out", threads=1)
    assert not [path for path in files_in(tmp_path / "out") if path.suffix == ".png"]


def test_to_a_bucket(pets, s3):
    table = rayimg.read(pets)
    saved = rayimg.save(table, f"{s3.url}/out", storage_options=s3.options)
    assert rayimg.read(saved, storage_options=s3.options)["image"].equals(table["image"])
    assert not any(rayimg.save(table, f"{s3.url}/out", storage_options=s3.options)["written"].to_pylist())


def test_a_dataset_gives_the_same_files(local_ray, pets, tmp_path):
    rayimg.save(rayimg.load(pets).map_batches(lambda batch: batch), tmp_path / "out")
    assert not any(rayimg.save(rayimg.read(pets), tmp_path / "out")["written"].to_pylist())
