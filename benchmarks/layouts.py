"""Datasets as they ship: COCO at its real size against pycocotools, and YOLO and VOC to the first batch."""

import contextlib
import io
import json
import os
import time

import numpy as np
from PIL import Image

from benchmarks.harness import in_fresh_process, peak_megabytes

CLASSES = [f"class {number:02}" for number in range(80)]


def _pictures(folder, count):
    """Link many names to a few files, since only the first batch is decoded."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        path, first = folder / f"{number:012}.jpg", number - number % 10_000
        if number == first:
            Image.linear_gradient("L").resize((640, 480)).convert("RGB").save(path)
        elif not path.exists():
            os.link(folder / f"{first:012}.jpg", path)


def _boxes(random, count):
    return (
        np.hstack([random.uniform(0, 240, (count, 2)), random.uniform(4, 240, (count, 2))]).round(2).tolist()
    )


def _make_coco(folder, pictures, count):
    """As in train2017, an outline has about 28 points, and one object in 85 is a crowd."""
    random = np.random.default_rng(0)
    _pictures(folder / "train2017", pictures)
    images = [
        {"license": 3, "file_name": f"{number:012}.jpg", "height": 480, "width": 640, "id": 5 * number + 9}
        | {
            "date_captured": "2013-11-14 11:18:45",
            "coco_url": f"http://images.example/train2017/{number:012}.jpg",
        }
        for number in range(pictures)
    ]
    categories = [{"id": number + 1 + number // 8, "name": name} for number, name in enumerate(CLASSES)]
    outlines = [
        json.dumps([random.uniform(0, 480, 2 * n).round(2).tolist()]) for n in random.integers(4, 53, 2000)
    ]
    owners, kinds = random.integers(0, pictures, count).tolist(), random.integers(0, 80, count).tolist()
    (folder / "annotations").mkdir(exist_ok=True)
    with open(folder / "annotations/instances_train2017.json", "w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for number, box in enumerate(_boxes(random, count)):
            file.write(
                f'{", " * bool(number)}{{"segmentation": {outlines[number % 2000]}, '
                f'"area": {box[2] * box[3]}, '
                f'"iscrowd": {int(number % 85 == 0)}, "image_id": {5 * owners[number] + 9}, "bbox": {box}, '
                f'"category_id": {categories[kinds[number]]["id"]}, "id": {number}}}'
            )
        file.write(f'], "categories": {json.dumps(categories)}}}')


def _make_yolo_and_voc(folder, count):
    """Write the same seven boxes a picture in both layouts."""
    random = np.random.default_rng(0)
    _pictures(folder / "yolo/images/train", count)
    for name in ("yolo/labels/train", "voc/Annotations"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / "voc/JPEGImages").symlink_to("../yolo/images/train")
    (folder / "yolo/data.yaml").write_text(f"train: images/train\nnames: {CLASSES}\n")
    for number in range(count):
        lines, objects = "", ""
        for kind, (x, y, w, h) in enumerate(random.integers(4, 240, (7, 4)).tolist(), number):
            lines += (
                f"{kind % 80} {(x + w / 2) / 640:.6f} {(y + h / 2) / 480:.6f} {w / 640:.6f} {h / 480:.6f}\n"
            )
            objects += (
                f"<object><name>{CLASSES[kind % 80]}</name><pose>Left</pose><difficult>0</difficult><bndbox>"
                f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            )
        (folder / f"yolo/labels/train/{number:012}.txt").write_text(lines)
        size = "<size><width>640</width><height>480</height></size>"
        (folder / f"voc/Annotations/{number:012}.xml").write_text(f"<annotation>{size}{objects}</annotation>")


def first_batch(source, options):
    """Give the seconds to a Loader and to its first batch, the peak memory, and that batch's boxes."""
    import rayimg.training.loader

    start = time.perf_counter()
    loader = rayimg.Loader(source, 16, **options)
    listed = time.perf_counter() - start
    batch = next(iter(loader))
    pairs = zip(batch["boxes"], batch["box_label_ids"], strict=True)
    rows = [
        [*box, number]
        for boxes, ids in pairs
        for box, number in zip(boxes.tolist(), ids.tolist(), strict=True)
    ]
    return listed, time.perf_counter() - start, peak_megabytes(), rows


def by_pycocotools(path):
    from pycocotools.coco import COCO

    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(path)
    seconds, ids = time.perf_counter() - start, sorted(coco.cats)
    found = [one for image in list(coco.imgs)[:16] for one in coco.imgToAnns[image] if not one["iscrowd"]]
    rows = [
        [*one["bbox"][:2], *np.add(one["bbox"][:2], one["bbox"][2:]), ids.index(one["category_id"])]
        for one in found
    ]
    return seconds, peak_megabytes(), rows


def run(bench):
    pictures, count = (118, 860) if bench.quick else (118_000, 860_000)
    folder = bench.folder("coco", lambda folder: _make_coco(folder, pictures, count))
    ours, _, our_memory, our_rows = in_fresh_process(first_batch, folder, {})
    theirs, their_memory, their_rows = in_fresh_process(
        by_pycocotools, folder / "annotations/instances_train2017.json"
    )
    np.testing.assert_allclose(our_rows, their_rows, atol=1e-3)
    bench.report(
        f"Listing COCO: {pictures:,} pictures and {count:,} annotations",
        ["", "Seconds", "Peak MB", "Time ÷ rayimg's"],
        [
            ("rayimg", ours, our_memory, "1.00×"),
            ("pycocotools", theirs, their_memory, f"{theirs / ours:.2f}×"),
        ],
    )
    count = 100 if bench.quick else 100_000
    folder = bench.folder("yolo-voc", lambda folder: _make_yolo_and_voc(folder, count))
    cases = {
        "YOLO": (folder / "yolo/data.yaml", {}),
        "VOC, with `classes`": (folder / "voc", {"classes": CLASSES}),
        "VOC, which must number its classes": (folder / "voc", {}),
    }
    results = {name: in_fresh_process(first_batch, *case) for name, case in cases.items()}
    for *_, rows in results.values():
        np.testing.assert_allclose(rows, results["YOLO"][-1], atol=1e-2)
    rows = [(name, seconds, memory) for name, (_, seconds, memory, _) in results.items()]
    bench.report(f"The first batch of {count:,} pictures", ["", "Seconds", "Peak MB"], rows)
