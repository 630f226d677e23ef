"""The Loader's `views`, `augment`, `weights` and `buckets`, against DataLoaders that do the same work."""

import math
import os
import random
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

import rayimg
from benchmarks.inputs import files_of, photo_copies
from benchmarks.peers import CORES, drain, psnr
from benchmarks.training import MEAN, STD, TABLES

CROPS = {"global": (224, (0.4, 1), 2), "local": (96, (0.05, 0.4), 8)}  # side, scale and count
BUCKETS = [(224, 224), (192, 256), (256, 192), (176, 288), (288, 176)]
COMMON = {"shuffle": True, "mode": "RGB", "interpolation": "bilinear", "normalize": (MEAN, STD)}
GREY = np.float32([0.299, 0.587, 0.114])


def draw(width, height, scale):
    """Give a box by the rule of torchvision's RandomResizedCrop, and a flip."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(*scale), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return (left, top, left + across, top + down), random.random() < 0.5
    return (0, 0, width, height), False


def pillow_crops(path, wanted, choose=draw):
    with Image.open(path) as image:
        image.load()
        whole = image if image.mode == "RGB" else image.convert("RGB")
        for side, scale in wanted:
            box, flip = choose(*whole.size, scale)
            crop = whole.resize((side, side), Image.BILINEAR, box)
            yield np.asarray(crop.transpose(Image.FLIP_LEFT_RIGHT) if flip else crop)


def opencv_crops(path, wanted, choose=draw):
    """These are not anti-aliased, which favours OpenCV."""
    import cv2

    whole = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    for side, scale in wanted:
        (left, top, right, bottom), flip = choose(whole.shape[1], whole.shape[0], scale)
        crop = cv2.resize(whole[top:bottom, left:right], (side, side))
        yield cv2.flip(crop, 1) if flip else crop


def normalized(image):
    """One look-up for each plane is the fastest way that we know outside rayimg."""
    import cv2

    out = np.empty((3, *image.shape[:2]), np.float32)
    for channel, plane in enumerate(cv2.split(image)):
        cv2.LUT(plane, TABLES[channel], out[channel])
    return out


def jitter(sample, rng):
    """Change brightness, contrast and saturation, by one matrix."""
    import cv2

    brightness, contrast, saturation = rng.uniform(0.6, 1.4, 3)
    mean = GREY @ cv2.mean(sample["image"])[:3]
    matrix = np.empty((3, 4), np.float32)
    matrix[:, :3] = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * GREY)
    matrix[:, 3] = brightness * (1 - contrast) * mean
    sample["image"] = cv2.transform(sample["image"], matrix)
    return sample


def multi_crop(crops, path, rng):
    wanted = [(side, scale) for side, scale, count in CROPS.values() for _ in range(count)]
    return list(map(normalized, crops(path, wanted)))


def jittered(crops, path, rng):
    (image,) = crops(path, [(224, (0.08, 1))])
    return normalized(jitter({"image": image}, rng)["image"])


class _Items:
    def __init__(self, way, paths):
        self.way, self.paths, self.rng = way, paths, np.random.default_rng(0)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.way(self.paths[index], self.rng)


def data_loaders(way, paths, batch_size):
    from torch.utils.data import DataLoader

    return {
        f"DataLoader, {name}": DataLoader(
            _Items(partial(way, crops), paths), batch_size, True, num_workers=CORES, persistent_workers=True
        )
        for name, crops in (("Pillow", pillow_crops), ("OpenCV", opencv_crops))
    }


def cpu_seconds():
    """Count this process and its running children, which are the DataLoaders' workers."""
    import multiprocessing

    stats = [Path(f"/proc/{child.pid}/stat").read_text() for child in multiprocessing.active_children()]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def race(bench, title, count, loaders, targets):
    """Report medians of five epochs, taken in turns.

    Each ratio is of the first loader's speed to another's.
    """
    walls, cpus = {name: [] for name in loaders}, {name: [] for name in loaders}
    for _ in range(1 if bench.quick else 6):
        for name, loader in loaders.items():
            start, used = time.perf_counter(), cpu_seconds()
            drain(loader)
            walls[name].append(time.perf_counter() - start)
            cpus[name].append(cpu_seconds() - used)
    wall, cpu = ({name: statistics.median(one[-5:]) for name, one in each.items()} for each in (walls, cpus))
    first = next(iter(loaders))
    rows = [
        (
            name,
            count / wall[name],
            f"{wall[name] / wall[first]:.2f}×",
            f"{cpu[name] / cpu[first]:.2f}×",
            target,
        )
        for name, target in zip(loaders, ["", *targets], strict=True)
    ]
    bench.report(title, ["", "Images a second", f"{first} ÷ this", "By CPU time", "Target"], rows)


def check_agreement(paths):
    """The peers give our pixels for the same regions, and `augment` gives what the function does after it."""
    crop = rayimg.RandomCrop((0.4, 1), seed=0)
    alone = {"size": 224, "fit": crop, "columns": ["path", "region", "flipped"], **COMMON}
    (batch,) = rayimg.Loader(paths, **alone)
    (views,) = rayimg.Loader(paths, views={"one": rayimg.View(224, crop)}, **COMMON)
    (changed,) = rayimg.Loader(paths, augment=lambda one, rng: jitter(one, np.random.default_rng(0)), **alone)
    assert np.array_equal(views["one"][0], batch["image"])
    levels = (255 * STD)[:, None, None]
    for at, path in enumerate(batch["path"]):
        chosen = tuple(map(int, batch["region"][at])), batch["flipped"][at]
        for crops, least in ((pillow_crops, 35), (opencv_crops, 20)):
            (image,) = crops(path, [(224, None)], lambda *given, chosen=chosen: chosen)
            assert psnr(normalized(image) * levels, batch["image"][at] * levels) > least, path
            theirs = normalized(jitter({"image": image}, np.random.default_rng(0))["image"])
            assert psnr(theirs * levels, changed["image"][at] * levels) > least, path


def run(bench):
    import cv2

    cv2.setNumThreads(1)
    paths = files_of(photo_copies(bench, 1 if bench.quick else 10))
    check_agreement(paths[:32])
    some = paths[: max(1, len(paths) // 4)]
    views = {
        name: rayimg.View(side, rayimg.RandomCrop(scale), count)
        for name, (side, scale, count) in CROPS.items()
    }
    loaders = {"Loader": rayimg.Loader(some, 64, views=views, **COMMON)} | data_loaders(multi_crop, some, 16)
    race(bench, "Two views of 224 and eight of 96", len(some), loaders, ["2.5×", "1.3×"])

    some, cropped = paths[: max(1, len(paths) // 2)], {"size": 224, "fit": rayimg.RandomCrop(), **COMMON}
    loaders = {"Loader": rayimg.Loader(some, 64, augment=jitter, **cropped)} | data_loaders(
        jittered, some, 32
    )
    race(bench, "Crop, flip and colour jitter", len(some), loaders, ["1.3×", "1.3×"])

    table = pa.table({"path": paths, "weight": np.random.default_rng(0).uniform(1, 3, len(paths))})
    whole = {"size": 224, "fit": "crop", **COMMON}
    for name, ours, plain in (
        ("weights", {"weights": "weight", **cropped}, cropped),
        ("buckets", {"buckets": BUCKETS, **COMMON}, whole),
        ("an augment that does nothing", {"augment": lambda sample, rng: sample, **cropped}, cropped),
    ):
        loaders = {"With it": rayimg.Loader(table, 64, **ours), "Without": rayimg.Loader(table, 64, **plain)}
        race(bench, f"Loader with {name}", len(paths), loaders, ["0.9×"])
