"""Seeded pictures, boxes and memory layouts, and Pillow's answers for them."""

import numpy as np
from PIL import Image

from rayimg.pixels.resize import Box, resize_into


def cases(count, dtype="uint8", channels=(1, 2, 3, 4, 5)):
    """Yields a generator, a picture of noise, a box and a size."""
    for seed in range(count):
        random = np.random.default_rng(seed)
        height, width, *size = (int(random.integers(1, random.choice([4, 40, 130]))) for _ in range(4))
        shape = height, width, random.choice(channels)
        if np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize <= 2:
            array = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        else:
            array = random.integers(0, 2 if dtype == "bool" else 2000, shape)
        (top, rows), (left, columns) = _span(random, height), _span(random, width)
        if seed % 8 == 0 and top % 1 == left % 1 == 0:
            size = rows, columns
        yield random, array.astype(dtype), Box(top, left, rows, columns), tuple(size)


def _span(random, limit):
    if random.random() < 0.5:
        start, end = sorted(random.choice(limit + 1, 2, replace=False).tolist())
    else:
        start, end = sorted(random.uniform(0, limit, 2).tolist())
    return start, end - start


def scattered(random, array):
    """A view with the same values, whose axes lie in any order and direction within a larger array."""
    order = random.permutation(3)
    steps = random.choice([1, 1, 1, -1, 2], 3)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) + 2 for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[1:-1, 1:-1, 1:-1][tuple(slice(None, None, s) for s in steps)]
    view[...] = array
    return view


def resized(array, size, box=None, interpolation=None, **options):
    out = np.empty((*size, array.shape[2]), np.float32 if options.get("normalize") else array.dtype)
    resize_into(array, out, box or Box(0, 0, *array.shape[:2]), interpolation, **options)
    return out


def by_pillow(array, size, box, interpolation):
    edges = box.left, box.top, box.left + box.width, box.top + box.height
    filter = Image.Resampling[interpolation.upper()]
    planes = np.moveaxis(array if array.dtype == np.uint8 else array.astype(np.float32), 2, 0)
    return np.dstack([Image.fromarray(plane).resize(size[::-1], filter, edges) for plane in planes])
