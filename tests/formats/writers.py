"""Small pictures, and ways of saving them that no installed library offers."""

import io
import struct
import zlib

import numpy as np
import OpenEXR
import tifffile
from PIL import Image

HEIGHT, WIDTH = 26, 37


def picture(channels=3, maximum=255, dtype=None, height=HEIGHT, width=WIDTH):
    """Smooth enough for a lossy codec, and unlike itself when turned, mirrored or with channels swapped."""
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    planes = [0.7 * x + 0.3 * y, 1 - y, x * y, 1 - 0.6 * x, y][:channels]
    values = np.stack(planes, axis=-1) * maximum
    dtype = np.dtype(dtype or np.min_scalar_type(maximum))
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def as_image(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def save(image, format, **options):
    stream = io.BytesIO()
    (as_image(image) if isinstance(image, np.ndarray) else image).save(stream, format, **options)
    return stream.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def upright(pixels, orientation):
    """By the words of the EXIF standard."""
    turns, mirrored = {
        1: (0, 0),
        2: (0, 1),
        3: (2, 0),
        4: (2, 1),
        5: (1, 1),
        6: (3, 0),
        7: (3, 1),
        8: (1, 0),
    }[orientation]
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def tiff(*pages, byteorder=None, bigtiff=False, imagej=False, **options):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, byteorder=byteorder, bigtiff=bigtiff, imagej=imagej) as writer:
        for page in pages:
            writer.write(page, **options)
    return stream.getvalue()


def with_tags(data, **tags):
    stream = io.BytesIO(data)
    with tifffile.TiffFile(stream) as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value)
    return stream.getvalue()


def exr(**channels):
    stream = io.BytesIO()
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    OpenEXR.File(header, {name: plane.copy() for name, plane in channels.items()}).write(stream)
    return stream.getvalue()


def png_chunk(kind, content=b""):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(width, height, stream, depth=8, colour=2, interlaced=0, before=b""):
    fields = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    return (
        b"\x89PNG\r\n\x1a\n"
        + png_chunk(b"IHDR", fields)
        + before
        + png_chunk(b"IDAT", stream)
        + png_chunk(b"IEND")
    )


def png_rows(pixels):
    return b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels if row.size)


def interlaced_png(pixels):
    height, width, channels = pixels.shape
    odd = ["77777777", "56565656", "77777777"]
    passes = np.array([list(row) for row in ("16462646", *odd, "36463646", *odd)])
    grid = np.tile(passes, (height // 8 + 1, width // 8 + 1))[:height, :width]
    rows = b"".join(png_rows(pixels[y, grid[y] == step] for y in range(height)) for step in "1234567")
    return png(width, height, zlib.compress(rows), 8 * pixels.itemsize, (0, 4, 2, 6)[channels - 1], 1)


def pnm(kind, pixels, maximum, newline=b"\n"):
    height, width, _ = pixels.shape
    head = newline.join([b"P%d" % kind, b"# a comment", b"%d %d" % (width, height), b"%d" % maximum, b""])
    if kind < 4:
        return head + " ".join(map(str, pixels.ravel())).encode() + newline
    return head + pixels.astype(">u2" if maximum > 255 else "u1").tobytes()


def sun(pixels):
    height, width, _ = pixels.shape
    rows = b"".join(row[:, ::-1].tobytes() + bytes(width % 2) for row in pixels)
    return struct.pack(">8I", 0x59A66A95, width, height, 24, len(rows), 1, 0, 0) + rows


def box(kind, content):
    return struct.pack(">I", len(content) + 8) + kind + content
