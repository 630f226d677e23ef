"""What must hold once a page's examples have run.

A check gets their variables, and a way to run them again.
"""

import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import rayimg
from tests.manual.inputs import photos


def classify(names, again):
    assert names.val.classes == names.train.classes
    assert next(iter(names.train))["image"].shape == (16, 3, 224, 224)


def detect(names, again):
    assert names.evaluation.stats[1] > 0.9  # AP at an IoU of 0.5


def segment(names, again):
    assert set(np.unique(names.batch["mask"])) == {0, 1, 255}
    for path in Path("val").glob("*/*"):
        assert Image.open(f"predicted/{path.stem}.png").size == Image.open(path).size


def augment(names, again):
    assert names.images.shape[2:] in [(128, 128), (96, 160), (160, 96)] and len(names.texts) == len(
        names.images
    )
    assert 0.4 < np.mean([batch["label_id"] for _ in range(5) for batch in names.balanced]) < 0.6
    theirs = names.processor([Image.open(path) for path in photos("train")[:16]], return_tensors="np")
    np.testing.assert_array_equal(next(iter(names.exact))["image"], theirs["pixel_values"])


def embed(names, again):
    written = sorted(Path("embeddings").iterdir())
    pq.write_table(pq.read_table(written).slice(0, 5), "embeddings/first.parquet")
    written[0].write_bytes(written[0].read_bytes()[:100])  # as a kill leaves it
    for path in written[1:]:
        path.unlink()
    shutil.move("photos/star/0002.jpg", "photos/circle/new.jpg")
    assert len(rayimg.scan("photos", exclude="embeddings")) == 43
    written[0].unlink()
    again()
    assert sorted(names.done["path"]) == [str(path.resolve()) for path in photos()]
    assert len(pq.read_table("vectors")) == 49  # the moved file is new


def clean(names, again):
    assert "leaked.jpg" in {Path(path).name for path in names.leaks["path"].to_pylist()}
    assert 0 < len(names.unseen) < len(names.val)


def download(names, again):
    again()
    assert rayimg.scan("downloaded").select(["width", "height"]).to_pylist() == [
        {"width": 256, "height": 256}
    ]


def slides(names, again):
    with h5py.File("tiles.h5") as file:
        assert [mask.mean() for mask in file["masks"]] == [1, 0, 0, 0, 0, 0]
        assert file["corner"][1, 2:].tolist() == [512, 1536]


def scanner_exports(names, again):
    scan, label = (
        nibabel.load(f"Dataset001/{name}.nii.gz") for name in ("imagesTr/ct0_0000", "labelsTr/ct0")
    )
    assert np.median(scan.get_fdata()[label.get_fdata() == 1]) == 140


def segment_ct(names, again):
    ours, truth = (nibabel.load(f"{folder}/case2.nii.gz") for folder in ("predicted", "labelsTs"))
    np.testing.assert_allclose(ours.affine, truth.affine)
    found, marked = ours.get_fdata() == 1, truth.get_fdata() == 1
    assert 2 * (found & marked).sum() / (found.sum() + marked.sum()) > 0.85


CHECKS = {
    f"docs/jobs/{check.__name__.replace('_', '-')}.md": check
    for check in (
        classify,
        detect,
        segment,
        augment,
        embed,
        clean,
        download,
        slides,
        scanner_exports,
        segment_ct,
    )
}
