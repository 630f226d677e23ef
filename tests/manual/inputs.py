"""The files that the manual's examples name. Each is made in the working folder if an example mentions it."""

import json
import re
import shutil
import struct
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

import rayimg
from rayimg.demo import write_samples
from tests.features.volumes.making import item

CLASSES = ["circle", "square", "star", "triangle"]


def put(name, text=None):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if text is not None:
        path.write_text(text)
    return path


def photos(name="photos"):
    if not Path(name).exists():
        write_samples(name)
    return sorted(Path(name).glob("*/*"))


def val():
    write_samples("val", 12, seed=1)
    Image.open(photos("train")[0]).save("val/circle/leaked.jpg", quality=80)


def masks():
    for path in photos("train"):
        mask = Image.fromarray(np.uint8(np.asarray(Image.open(path)).max(axis=2) > 220))
        mask.putpalette([0, 0, 0, 255, 0, 0])
        mask.save(put(f"masks/{path.parent.name}/{path.stem}.png"))


def kaggle_list():
    rows = [f"{path.relative_to('train')},{int(path.parent.name == 'star')}" for path in photos("train")]
    put("train.csv", "\n".join(["image,label", *rows]))


def scraped():
    write_samples("scraped")
    Path("scraped/star/cut.jpg").write_bytes(Path("scraped/star/0002.jpg").read_bytes()[:-500])
    Image.new("RGB", (8, 8)).save("scraped/star/icon.png")
    shutil.copy("scraped/star/0002.jpg", "scraped/star/again.jpg")


def shards():
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(put("shards/train-%03d.tar")), maxcount=8, verbose=0) as sink:
        for path in photos():
            label = path.parent.name
            sample = {path.suffix[1:]: path.read_bytes(), "cls": CLASSES.index(label), "txt": f"a {label}"}
            sink.write({"__key__": path.stem, **sample})


def hub():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=CLASSES))
    cells = {"image": [path.read_bytes() for path in photos()], "label": [n // 12 for n in range(48)]}
    datasets.Dataset.from_dict(cells, features).to_parquet(put("hub/data/train-00000-of-00001.parquet"))


def detection():
    """A white square on black, as YOLO and as COCO. Both splits have the same images."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "light"}]}
    for n in range(16):
        x, y = 4 * n, 30 - n
        picture = Image.new("RGB", (96, 64))
        picture.paste("white", (x, y, x + 32, y + 32))
        for split in ("train", "val"):
            picture.save(put(f"yolo/images/{split}/{n}.jpg"))
            put(f"yolo/labels/{split}/{n}.txt", f"0 {(x + 16) / 96} {(y + 16) / 64} {32 / 96} {32 / 64}")
        picture.save(put(f"coco/val2017/{n}.jpg"))
        coco["images"].append({"id": n, "file_name": f"{n}.jpg", "width": 96, "height": 64})
        record = {"image_id": n, "category_id": 7, "bbox": [x, y, 32, 32], "area": 1024, "iscrowd": 0}
        coco["annotations"].append({"id": n + 1, **record})
    Image.new("RGB", (96, 64)).save("yolo/images/train/empty.jpg")
    put("yolo/data.yaml", "train: images/train\nval: images/val\nnames: [light]")
    put("coco/annotations/instances_val2017.json", json.dumps(coco))


def slides():
    pixels = np.full((2048, 3072, 3), 240, np.uint8)
    pixels[512:1536, 1024:2560] = (200, 110, 170)
    aperio = {"description": "Aperio|MPP = 0.25", "metadata": None}
    tifffile.imwrite(put("slides/a.svs"), pixels, tile=(256, 256), compression="jpeg", **aperio)
    tumour = np.zeros((64, 96), np.uint8)
    tumour[16:32, 32:48] = 1
    Image.fromarray(tumour).save(put("tumours/a.png"))


def export():
    """Two CT series, each with a tumour of 140 HU in an RTSTRUCT."""
    pixels = np.full((32, 32), 1064, np.uint16)
    pixels[8:16, 8:16] = 1164
    for patient, age in enumerate(["034Y", "071Y"]):
        series, contours = f"1.2.{patient}", []
        for z in np.arange(5) * 2.5:
            image = item(SOPClassUID=pydicom.uid.CTImageStorage, SeriesInstanceUID=series)
            image.set_pixel_data(pixels, "MONOCHROME2", bits_stored=12)
            image.Modality, image.PatientAge = "CT", age
            image.RescaleSlope, image.RescaleIntercept = 1, -1024
            image.ImagePositionPatient, image.PixelSpacing = [0, 0, z], [0.5, 0.5]
            image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
            image.save_as(put(f"ct/case{patient}/IM{z}"), enforce_file_format=True)
            corners = [3.8, 3.8, z, 7.8, 3.8, z, 7.8, 7.8, z, 3.8, 7.8, z]
            contours.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=corners))
        study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
        item(
            SOPClassUID=pydicom.uid.RTStructureSetStorage,
            SOPInstanceUID=f"1.3.{patient}",
            ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[study])],
            StructureSetROISequence=[item(ROINumber=1, ROIName="tumour")],
            ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=contours)],
        ).save_as(f"ct/case{patient}/RS", implicit_vr=True, enforce_file_format=True)
    shutil.make_archive("export", "zip", "ct")


def scans():
    """CTs of soft tissue with a bright block, which the label maps mark."""
    random, affine = np.random.default_rng(0), np.diag([-0.8, -0.8, 2, 1])
    for number, part in enumerate(["Tr", "Tr", "Ts"]):
        label = np.zeros((40, 36, 20), np.uint8)
        label[4 + 4 * number : 24, 8:28, 4:14] = 1
        scan = random.integers(-20, 20, label.shape, np.int16) + np.int16(250) * label
        for kind, voxels in {"images": scan, "labels": label}.items():
            nibabel.save(nibabel.Nifti1Image(voxels, affine), put(f"{kind}{part}/case{number}.nii.gz"))


def recordings():
    """One second of a 64×48 sensor, in the DAVIS text layout."""
    random = np.random.default_rng(0)
    t = np.sort(random.random(20_000))
    x, y, p = (random.integers(side, size=len(t)) for side in (64, 48, 2))
    np.savetxt(put("walk/events.txt"), np.column_stack([t, x, y, p]), "%.6f %d %d %d")
    imu = np.column_stack([np.arange(1000) / 1000, random.normal(size=(1000, 6))])
    np.savetxt("walk/imu.txt", imu, "%.6f")
    Image.new("L", (64, 48)).save("walk/grey.png")
    put("walk/images.txt", "".join(f"{n / 25} grey.png\n" for n in range(25)))
    for copy in ("gestures/clap/1", "gestures/wave/1"):
        shutil.copytree("walk", copy)


def patch_store():
    photos()
    rayimg.hdf5.write(rayimg.stream("photos", mode="RGB"), "train.h5", dtype="float32")


_MAKERS = {
    '"photos': photos,
    '"train"': lambda: photos("train"),
    '"val"': val,
    'masks="masks"': masks,
    '"train.csv"': kaggle_list,
    '"scraped"': scraped,
    '"shards"|/shards/': shards,
    '"hub': hub,
    '"yolo/': detection,
    '"slides"': slides,
    '"ct"|"export.zip"': export,
    '"imagesT[rs]"': scans,
    '"walk"': recordings,
    '"train.h5"': patch_store,
    '"frame.r16"': lambda: Path("frame.r16").write_bytes(b"R16\0" + struct.pack("<HH", 2, 3) + bytes(12)),
}


def prepare(code, request):
    """Make what `code` needs, and give the code with its addresses turned to servers on loopback."""
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE):
        pytest.importorskip(module)
    for mention, make in _MAKERS.items():
        if re.search(mention, code) and not (make is patch_store and "hdf5.write" in code):
            make()
    if "https://example.com" in code or '"urls.csv"' in code:
        site = request.getfixturevalue("http")
        photos()
        shutil.copytree(".", site.folder, dirs_exist_ok=True)
        put("urls.csv", f"url,txt\n{site.url}/photos/star/0002.jpg,A star\n{site.url}/gone.jpg,A dead link\n")
        code = code.replace("https://example.com", site.url)
    if "s3://bucket" in code:
        bucket = request.getfixturevalue("s3")
        bucket.upload("photos", "photos/")
        code = code.replace("s3://bucket", bucket.url).replace('{"anon": True}', repr(bucket.options))
    if starts_ray(code):
        request.getfixturevalue("local_ray")
    return code


def starts_ray(code):
    return bool(re.search(r"(rayimg|events)\.load\(|ray\.train", code))
