"""Training batches: a random crop, flip and bilinear resize, normalised to float32 (N, 3, 224, 224)."""

import math
import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
from PIL import Image

import rayimg
from benchmarks import peers
from benchmarks.gil import gil_share
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import camera_files, files_of, photo_copies
from benchmarks.peers import CORES, drain, psnr

SIDE, BATCH = 224, 256
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TABLES = (
    (np.arange(256, dtype=np.float32)[:, None] / 255 - MEAN) / STD
).T.copy()  # a look-up for each channel
OPTIONS = {"size": (SIDE, SIDE), "mode": "RGB", "interpolation": "bilinear"}


def loader(source, **options):
    crop = rayimg.RandomCrop(seed=0)
    return rayimg.Loader(source, BATCH, fit=crop, shuffle=0, normalize=(MEAN, STD), **OPTIONS, **options)


def draw(width, height):
    """A box by the rule of torchvision's RandomResizedCrop, and a flip."""
    for _ in range(10):
        area, ratio = (
            width * height * random.uniform(0.08, 1),
            math.exp(random.uniform(-1, 1) * math.log(4 / 3)),
        )
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return (left, top, left + across, top + down), random.random() < 0.5
    return (0, 0, width, height), False


def by_pillow(path, out, choose=draw, draft=False, masks=None):
    with Image.open(path) as image:
        (box, flip), width = choose(*image.size), image.width
        if draft:
            shrink = max(1, min(box[2] - box[0], box[3] - box[1]) / SIDE)
            image.draft("RGB", (int(width / shrink), int(image.height / shrink)))
        scaled = [
            min(edge * image.width / width, side) for edge, side in zip(box, image.size * 2, strict=True)
        ]
        result = image if image.mode == "RGB" else image.convert("RGB")
        result = result.resize((SIDE, SIDE), Image.BILINEAR, scaled)
    pixels = np.asarray(result.transpose(Image.FLIP_LEFT_RIGHT) if flip else result).transpose(2, 0, 1)
    np.multiply(pixels, (1 / 255 / STD)[:, None, None], out=out)
    out -= (MEAN / STD)[:, None, None]
    if masks:
        with Image.open(masks / (os.path.basename(path)[:-3] + "png")) as mask:
            return np.array(mask.resize((SIDE, SIDE), Image.NEAREST, box))[:, :: -1 if flip else 1].copy()


def by_opencv(path, out, choose=draw):
    """Tuned by hand: no anti-aliasing, and one look-up to normalise each plane into the batch."""
    import cv2

    image = cv2.imread(path)
    (left, top, right, bottom), flip = choose(image.shape[1], image.shape[0])
    small = cv2.resize(image[top:bottom, left:right], (SIDE, SIDE))
    for channel, plane in enumerate(cv2.split(cv2.flip(small, 1) if flip else small)[::-1]):
        cv2.LUT(plane, TABLES[channel], out[channel])


def on_threads(way, paths):
    """An epoch, into one batch that is used again and again."""
    batch = np.empty((BATCH, 3, SIDE, SIDE), np.float32)

    def fill(start):
        return [way(path, batch[at % BATCH]) for at, path in enumerate(paths[start : start + 8], start)]

    def epoch():
        with ThreadPoolExecutor(CORES) as pool:
            drain(pool.map(fill, range(0, len(paths), 8)))

    return epoch


class _Items:
    def __init__(self, way, paths):
        self.way, self.paths = way, paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        mask = self.way(self.paths[index], image := np.empty((3, SIDE, SIDE), np.float32))
        return image if mask is None else (image, mask)


def on_processes(way, paths):
    """An epoch of PyTorch's DataLoader, whose workers stay from one epoch to the next."""
    from torch.utils.data import DataLoader

    size = max(1, min(64, len(paths) // (4 * CORES)))  # larger batches are slower, and leave a worker idle
    return partial(
        drain, DataLoader(_Items(way, paths), size, True, num_workers=CORES, persistent_workers=True)
    )


def both_ways(name, way, paths):
    return {f"{name}, threads": on_threads(way, paths), f"{name}, DataLoader": on_processes(way, paths)}


def turbo(path):
    import turboloader

    normalize = turboloader.ImageNetNormalize()
    options = {"image_size": SIDE, "output_format": "pytorch", "shuffle": True, "train_aug": True}
    return {
        f"TurboLoader, {workers} workers": partial(
            drain, turboloader.DataLoader(str(path), BATCH, workers, transform=normalize, **options)
        )
        for workers in (CORES, 2 * CORES)
    }


def _stored(bench, folder):
    """The same pictures as a tar, and decoded to 256×256 in each library's own file."""
    import turboloader

    def make(target):
        with tarfile.open(target / "photos.tar", "w", dereference=True) as archive:
            for path in files_of(folder):
                archive.add(path, os.path.basename(path))
        turboloader.preprocess_to_tbl(str(target / "photos.tar"), target / "photos.tbl", 256)
        rows = rayimg.stream(folder, size=(256, 256), mode="RGB")
        with pa.ipc.new_file(target / "photos.arrow", rows.schema) as writer:
            for batch in rows:
                writer.write(batch)

    return bench.folder(f"stored-{folder.name}", make)


def _masks(bench, folder):
    """Palette PNGs of 21 classes, in patches that follow each photograph's own shapes."""

    def make(target):
        for path in files_of(folder):
            with Image.open(path) as image:
                classes = (
                    image.convert("RGB")
                    .reduce(16)
                    .resize(image.size, Image.BICUBIC)
                    .quantize(21, 2, dither=0)
                )
            classes.save(target / (os.path.basename(path)[:-3] + "png"), bits=8)

    return bench.folder(f"masks-{folder.name}", make)


def run(bench):
    import cv2

    cv2.setNumThreads(1)
    folder, cameras = (
        photo_copies(bench, 1 if bench.quick else 15),
        camera_files(bench, 4 if bench.quick else 48),
    )
    paths, stored, masks = files_of(folder), _stored(bench, folder), _masks(bench, folder)
    large = [path for path in files_of(cameras) if math.prod(Image.open(path).size) >= 6e6]

    def race(title, count, runners):
        bench.report_rates(title, count, bench.race(runners, rounds=3))

    peers_ = (
        turbo(stored / "photos.tar")
        | both_ways("OpenCV", by_opencv, paths)
        | both_ways("Pillow", by_pillow, paths)
    )
    alone = {"Decoding alone": lambda: drain(peers.ceiling(folder))}
    race("Training from JPEG files", len(paths), {"Loader": partial(drain, loader(folder))} | peers_ | alone)
    if bench.headline:
        return
    peers_ = both_ways("Pillow", by_pillow, large) | both_ways(
        "Pillow with draft", partial(by_pillow, draft=True), large
    )
    race("Training from 6 to 12 MP JPEGs", len(large), {"Loader": partial(drain, loader(large))} | peers_)
    table = rayimg.read(folder, size=(256, 256), mode="RGB")
    ours = {
        "Loader, from an Arrow file": partial(drain, loader(stored / "photos.arrow", column="image")),
        "Loader, in memory": partial(drain, loader(table, column="image")),
    }
    race("Training from decoded 256×256 pixels", len(paths), ours | turbo(stored / "photos.tbl"))
    peers_ = both_ways("Pillow", partial(by_pillow, masks=masks), paths)
    race(
        "Training with a PNG mask",
        len(paths),
        {"Loader": partial(drain, loader(folder, masks=masks))} | peers_,
    )
    del ours, peers_, table
    _quality(bench, {"Photographs": (paths[:200], masks), "6 to 12 MP": (large[:12], None)})
    _gil_and_memory(bench, folder)


def _quality(bench, sets):
    """Against Pillow on the same regions, which also shows that the peers do the same work."""
    rows, theirs = [], np.empty((3, SIDE, SIDE), np.float32)
    for name, (paths, masks) in sets.items():
        where = (
            {"masks": lambda path, masks=masks: masks / (os.path.basename(path)[:-3] + "png")}
            if masks
            else {}
        )
        (batch,) = loader(paths, columns=["path", "region", "flipped"], **where)
        scores, opencvs = [], []
        for at, path in enumerate(batch["path"]):
            chosen = tuple(map(int, batch["region"][at])), batch["flipped"][at]
            mask = by_pillow(path, theirs, lambda *size, chosen=chosen: chosen, masks=masks)
            assert mask is None or np.array_equal(mask, batch["mask"][at]), path
            truth = theirs * (255 * STD)[:, None, None]
            by_opencv(path, theirs, lambda *size, chosen=chosen: chosen)
            scores.append(psnr(batch["image"][at] * (255 * STD)[:, None, None], truth))
            opencvs.append(psnr(theirs * (255 * STD)[:, None, None], truth))
        rows.append((name, min(scores), min(opencvs), "equal" if masks else ""))
    bench.report("Crops against Pillow's", ["", "Loader, worst dB", "OpenCV, worst dB", "Masks"], rows)


def peaks(folder, epochs):
    batches, found = loader(folder), []
    for _ in range(epochs):
        drain(batches)
        found.append(peak_megabytes())
    return found


def epoch_on_one_thread(folder):
    return partial(drain, loader(folder, threads=1))


def resize_on_one_thread(folder):
    return lambda: drain(rayimg.stream(folder, size=(SIDE, SIDE), mode="RGB", threads=1))


def _gil_and_memory(bench, folder):
    works = {"Loader": epoch_on_one_thread, "stream with size": resize_on_one_thread}
    rows = [(name, f"{gil_share(bench, work, folder):.1%}") for name, work in works.items()]
    bench.report("The GIL", ["", "Held, of CPU time"], rows)
    found = in_fresh_process(peaks, folder, 2 if bench.quick else 6)
    bench.report(
        "Loader's memory", ["Peak MB after one epoch", f"After {len(found)}"], [(found[0], found[-1])]
    )
