"""Small files of every kind, each made from a description that is short enough to print."""

import io
import random
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st
from PIL import Image

ORIENTATION = 0x0112


@dataclass(frozen=True)
class File:
    kind: str
    width: int
    height: int
    seed: int = 0
    turn: int = 1  # the EXIF orientation, in the kinds that have one

    @property
    def suffix(self):
        return self.kind.split()[-1]

    @property
    def data(self):
        return WRITERS[self.kind](self)

    def noise(self, channels, levels=(56, 200)):
        """Return noise, in which a shift of one pixel shows. Its range leaves room for overshoot."""
        shape = (self.height, self.width, channels)
        values = np.random.default_rng(self.seed).integers(*levels, shape, np.uint8)
        return Image.fromarray(values[..., 0] if channels == 1 else values)

    def smooth(self, channels):
        """Return gentle slopes, which look the same whether or not a JPEG is shrunk as it is decoded."""
        corners = File(self.kind, 2, 2, self.seed).noise(channels)
        return corners.resize((self.width, self.height), Image.Resampling.BILINEAR)

    def exif(self):
        exif = Image.Exif()
        exif[ORIENTATION] = self.turn
        return exif


def encoded(picture, format, **options):
    out = io.BytesIO()
    picture.save(out, format, **options)
    return out.getvalue()


def with_palette(file):
    picture = file.noise(1, (0, 7))
    picture.putpalette(File("palette", 256, 1, file.seed).noise(3).tobytes())
    return picture


def scenes(file):
    second = File(file.kind, file.width + 3, file.height + 1, file.seed + 1)
    return encoded(file.noise(3), "TIFF", save_all=True, append_images=[second.noise(3)])


def cut_short(file):
    data = encoded(File(file.kind, file.width + 8, file.height + 8, file.seed).noise(3), "PNG")
    return data[: len(data) // 2]


# The last word of a kind is the file's suffix.
WRITERS = {
    "rgb png": lambda file: encoded(file.noise(3), "PNG", exif=file.exif()),
    "gray png": lambda file: encoded(file.noise(1), "PNG"),
    "rgba png": lambda file: encoded(file.noise(4), "PNG"),
    "gray and alpha png": lambda file: encoded(file.noise(2), "PNG"),
    "palette png": lambda file: encoded(with_palette(file), "PNG"),
    "transparent palette png": lambda file: encoded(with_palette(file), "PNG", transparency=b"Az\xc0`P\xb0p"),
    "rgb jpg": lambda file: encoded(file.smooth(3), "JPEG", exif=file.exif(), subsampling=0, quality=95),
    "subsampled jpg": lambda file: encoded(file.smooth(3), "JPEG", exif=file.exif(), quality=95),
    "gray jpg": lambda file: encoded(file.smooth(1), "JPEG", exif=file.exif(), quality=95),
    "png named jpg": lambda file: encoded(file.noise(3), "PNG"),
    "rgb tif": lambda file: encoded(file.noise(3), "TIFF"),
    "two scenes tif": scenes,
    "empty jpg": lambda file: b"",
    "cut png": cut_short,
    "notes md": lambda file: b"These are notes, and no picture.\n",
}
MASK_WRITERS = {
    "gray mask png": lambda file: encoded(file.noise(1, (0, 5)), "PNG"),
    "palette mask png": lambda file: encoded(with_palette(file), "PNG"),
}
PICTURE_KINDS = list(WRITERS)
WRITERS |= MASK_WRITERS
TURNED_KINDS = {"rgb png", "rgb jpg", "subsampled jpg", "gray jpg"}


@dataclass(frozen=True)
class Item:
    """A file with its name, and the annotations that a source may store beside it."""

    name: str
    file: File
    mask: File | None = None
    boxes: tuple = ()
    caption: str | None = None

    @property
    def stem(self):
        return self.name.rpartition(".")[0]


def item(number, seed):
    choose = random.Random(seed)
    kind, width, height = choose.choice(PICTURE_KINDS), choose.randint(3, 40), choose.randint(3, 40)
    file = File(
        kind, width, height, choose.randrange(100), choose.randint(1, 8) if kind in TURNED_KINDS else 1
    )
    if file.turn > 4:
        width, height = height, width
    mask = File(choose.choice(list(MASK_WRITERS)), width, height, file.seed)
    mask = choose.choice([mask] * 8 + [None, replace(mask, width=width * 3 + 9)])
    boxes = []
    for _ in range(choose.randrange(3)):
        (left, right), (top, bottom) = (sorted(choose.sample(range(side + 1), 2)) for side in (width, height))
        boxes.append((left, top, right, bottom))
    folder = choose.choice(["cat/", "dog/", "cat/", "dog/", "", "cat/wild/", "Émeu vert/"])
    name = f"{folder}{choose.choice('abZ')}{number}.{file.suffix}"
    return Item(name, file, mask, tuple(boxes), choose.choice([None, f"Caption {number}, é\n"]))


def items_from(seeds):
    """Make an item of each seed. Some names come twice, which each source treats in its own way."""
    made = [item(number, seed) for number, seed in enumerate(seeds)]
    for number, (first, seed) in enumerate(zip(made[:], seeds, strict=True)):
        if seed % 6 == 5:
            file = replace(first.file, seed=100 + number)
            made.append(replace(first, file=file, caption=first.caption and f"Again {number}"))
    return made


# A seed for each item is quick, and a failing case still shrinks to the items that matter. Its halves are
# small because Hypothesis mixes larger constants from rayimg's source into its draws, and those change.
seeds = st.builds(lambda high, low: 100 * high + low, st.integers(0, 99), st.integers(0, 99))
items = st.lists(seeds, min_size=1, max_size=7).map(items_from)
