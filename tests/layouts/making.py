"""One small detection dataset, written in each layout as its usual tools write it."""

import json

import numpy as np

from tests.pictures import encode, picture

WIDTH, HEIGHT = 56, 40
CLASSES = ["ant", "cat", "dog"]
# Each picture's split, stem and boxes.
PICTURES = [
    ("train", "a 1", [("dog", (7, 5, 21, 25)), ("cat", (0, 0, 56, 40))]),
    ("train", "b.rf.2", []),
    ("train", "c", [("ant", (14, 10, 28, 20))]),
    ("val", "d", [("dog", (28, 20, 42, 30))]),
]
JPEG = encode(picture(HEIGHT, WIDTH))


def yolo_line(name, box, width=WIDTH, height=HEIGHT):
    left, top, right, bottom = box
    middle = (left + right) / 2 / width, (top + bottom) / 2 / height
    numbers = CLASSES.index(name), *middle, (right - left) / width, (bottom - top) / height
    return " ".join(map(str, numbers)) + "\n"


def yolo():
    files = {"data.yaml": f"train: images/train\nval: images/val\ntest:\nnames: {CLASSES}\n".encode()}
    for split, stem, boxes in PICTURES:
        files[f"images/{split}/{stem}.jpg"] = JPEG
        if boxes:
            files[f"labels/{split}/{stem}.txt"] = "".join(yolo_line(*one) for one in boxes).encode()
    return files


def voc_xml(boxes, size=(WIDTH, HEIGHT), inside=""):
    objects = "".join(
        f"<object>\n<name>{name}</name>{inside}<bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for name, (left, top, right, bottom) in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{sides}\n{objects}</annotation>\n".encode()


def voc():
    files = {"ImageSets/Main/dog_train.txt": b"c -1\n", "ImageSets/Main/trainval.txt": b"c\nd\n"}
    for split, stem, boxes in PICTURES:
        files[f"JPEGImages/{stem}.jpg"] = JPEG
        files |= {f"Annotations/{stem}.xml": voc_xml(boxes)} if boxes else {}
        listed = f"ImageSets/Main/{split}.txt"
        files[listed] = files.get(listed, b"") + f"{stem}\n".encode()
    return files


def coco_json(split, **image):
    images, annotations = [], []
    for number, (own, stem, boxes) in enumerate(PICTURES, 100):
        if own == split:
            images.append(
                {"id": number, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT} | image
            )
            annotations += [
                {
                    "image_id": number,
                    "category_id": 10 * CLASSES.index(name) + 3,
                    "bbox": [left, top, right - left, bottom - top],
                    "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
                    "iscrowd": 0,
                }
                for name, (left, top, right, bottom) in boxes
            ]
    categories = [{"id": 10 * number + 3, "name": name} for number, name in enumerate(CLASSES)]
    return {"images": images, "annotations": annotations, "categories": categories[::-1]}


def coco():
    files = {f"{split}2017/{stem}.jpg": JPEG for split, stem, _ in PICTURES}
    return files | {
        f"annotations/instances_{one}2017.json": as_json(coco_json(one)) for one in ("train", "val")
    }


def roboflow_coco():
    files = {f"{split}/{stem}.jpg": JPEG for split, stem, _ in PICTURES}
    return files | {f"{one}/_annotations.coco.json": as_json(coco_json(one)) for one in ("train", "val")}


def as_json(content):
    return json.dumps(content).encode()


LAYOUTS = {"yolo": yolo, "voc": voc, "coco": coco, "roboflow coco": roboflow_coco}


def assert_boxes(table, splits=("train", "val"), scale=1):
    expected = [boxes for split, _, boxes in PICTURES if split in splits]
    assert table["box_labels"].to_pylist() == [[name for name, _ in boxes] for boxes in expected]
    assert table["box_label_ids"].to_pylist() == [
        [CLASSES.index(name) for name, _ in one] for one in expected
    ]
    for found, boxes in zip(table["boxes"].to_pylist(), expected, strict=True):
        np.testing.assert_allclose(found, np.multiply([box for _, box in boxes], scale), atol=1e-4)
