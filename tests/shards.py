"""WebDataset shards for tests, written with the standard library. A picture's grey tells which it is."""

import io
import tarfile

import numpy as np
from PIL import Image


def grey(value, side=4, noise=0):
    """Make a PNG whose first pixel is `value`, with about `noise` bytes after its end."""
    stream = io.BytesIO()
    Image.new("L", (side, side), value % 256).save(stream, "PNG")
    return stream.getvalue() + np.random.default_rng(value).bytes(noise)


def tar_of(members, mode="w"):
    """A member is a name and its bytes, or a TarInfo."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return stream.getvalue()


def samples(numbers, noise=0):
    for number in numbers:
        yield f"{number:04}.cls", b"%d" % (number % 3)
        yield f"{number:04}.png", grey(number, noise=noise)
        yield f"{number:04}.txt", b"caption %d" % number


def write_shards(folder, count=3, rows=5, noise=0, suffix="tar", name="shard"):
    """Give their pattern. The samples are numbered through all of them."""
    mode = {"tar": "w", "tar.gz": "w:gz", "tar.bz2": "w:bz2", "tar.xz": "w:xz"}[suffix]
    for shard in range(count):
        data = tar_of(samples(range(shard * rows, (shard + 1) * rows), noise), mode)
        (folder / f"{name}-{shard:03}.{suffix}").write_bytes(data)
    return f"{name}-{{000..{count - 1:03}}}.{suffix}"


def greys(table):
    return [None if image is None else int(image.flat[0]) for image in table["image"].to_pylist()]


def ids(count, rows):
    return [shard * 10**9 + row for shard in range(count) for row in range(rows)]
