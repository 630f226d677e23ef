"""Ways to store items as the datasets of other tools, which state splits and labelled boxes."""

import json
import shutil
from dataclasses import replace

import pyarrow.parquet as pq

from tests.layouts.making import CLASSES, voc_xml, yolo_line
from tests.model import model
from tests.model.sources import Stored, entry, last_of_each_name, source, table_of, write


def labelled(item):
    width, height = upright_size(item)
    return [(CLASSES[sum(box) % 3], box) for box in item.boxes if box[2] <= width and box[3] <= height]


def upright_size(item):
    picture = model.decode(item.file.data)[0]
    return picture.size if picture else (1, 1)


def as_yolo(items):
    yield "data.yaml", f"train: ../train/images\nnames: {CLASSES}".encode()
    for item in items:
        lines = (yolo_line(name, box, *upright_size(item)) for name, box in labelled(item))
        yield f"train/labels/{item.stem}.txt", "".join(lines).encode()


def as_voc(items):
    yield "ImageSets/Main/train.txt", "\n".join(item.stem for item in items).encode()
    yield "Annotations/unlisted.xml", voc_xml([(name, (0, 0, 1, 1)) for name in CLASSES])
    for item in items:
        yield f"Annotations/{item.stem}.xml", voc_xml(labelled(item), upright_size(item))


def as_coco(items):
    """Its boxes were drawn on copies of twice the size."""
    images, annotations = [], []
    for number, item in enumerate(items):
        width, height = upright_size(item)
        images.append({"id": number, "file_name": item.name, "width": 2 * width, "height": 2 * height})
        for name, (left, top, right, bottom) in labelled(item):
            box = [2 * left, 2 * top, 2 * (right - left), 2 * (bottom - top)]
            annotations.append({"image_id": number, "category_id": CLASSES.index(name) + 1, "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    yield "annotations/instances_train.json", json.dumps(content).encode()


WITH_BOXES = ("YOLO", "YOLO in a ZIP", "VOC", "COCO")  # whatever the options


@source("YOLO", "boxes", describe=as_yolo, pictures="train/images")
@source("YOLO in a ZIP", "boxes", describe=as_yolo, pictures="train/images", packed=True)
@source("VOC", "boxes", describe=as_voc, pictures="JPEGImages")
@source("COCO", "boxes", describe=as_coco, pictures="train")
def detection(items, place, options, describe, pictures, packed=False):
    items = sorted(
        (one for one in last_of_each_name(items) if one.file.suffix != "md"), key=lambda one: one.name
    )
    top, entries = place.folder / "set", []
    for name, data in describe(items):
        write(top / name, data)
    for item in items:
        path = write(top / pictures / item.name, item.file.data)
        path = f"zip://set/{pictures}/{item.name}::{top}.zip" if packed else path
        entries.append(
            entry(item, path, boxes=[box for _, box in labelled(item)], columns={"split": "train"})
        )
    given = shutil.make_archive(top, "zip", place.folder, "set") if packed else str(top)
    return Stored(given, entries, {"boxes": "boxes"})


@source("folders of splits")
def split_folders(items, place, options):
    """Only one split is read, and the classes are those of both."""
    items = sorted(last_of_each_name(items), key=lambda item: item.name)
    entries = []
    for item in items:
        write(place.folder / "train" / item.name, item.file.data)
        label, is_other = item.name.split("/")[-2] if "/" in item.name else None, item.file.suffix == "md"
        path = write(place.folder / "valid" / item.name, item.file.data)
        fields = {"is_other": is_other, "makes_a_class": not is_other, "columns": {"split": "valid"}}
        entries.append(entry(item, path, label=label, **fields))
    return Stored(str(place.folder), entries, {"split": "val"})


@source("Hugging Face", "masks", "boxes")
def hub(items, place, options):
    path = place.folder / "data/train-00000-of-00001.parquet"
    paths = [f"{path}#{number}" for number in range(len(items))]
    table, entries, needed = table_of(items, place, options, {"jpg": [one.file.data for one in items]}, paths)
    write(place.folder / "data/teaser.png", items[0].file.data)
    pq.write_table(table, path)
    entries = [replace(one, columns=one.columns | {"split": "train"}) for one in entries]
    return Stored(str(place.folder), entries, needed)
