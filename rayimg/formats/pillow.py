"""Reading a format through its Pillow plugin.

The plugin is called directly. `Image.open` would try other formats, and hold the picture to Pillow's own
limit on size where `max_image_bytes` is to decide.
"""

import io

import numpy as np
from PIL.ImageFile import ImageFile

from rayimg.errors import BadFile
from rayimg.formats.header import Header
from rayimg.formats.reading import cut_short, picture_shape
from rayimg.formats.samples import as_promised
from rayimg.sources.file import File

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_header(plugin: type[ImageFile], format: str, file: File) -> Header:
    try:
        image = plugin(file.open())
    except (SyntaxError, OSError) as error:
        raise BadFile(f"its header is cut short, corrupt or of an unknown kind ({error})") from error
    channels = 3 + image.has_transparency_data if image.mode == "P" else len(image.getbands())
    return Header(format, picture_shape(image.height, image.width, channels), np.dtype("u1"))


def decode(plugin: type[ImageFile], file: File, header: Header) -> np.ndarray:
    stream = io.BytesIO(file.read())
    image = plugin(stream)

    def read_or_refuse(length: int) -> bytes:
        if data := stream.read(length):
            return data
        raise cut_short(file)

    # Many programs set Pillow's LOAD_TRUNCATED_IMAGES, under which it would leave the rest black.
    image.load_read = read_or_refuse  # type: ignore[attr-defined]
    image.load()
    mode = _MODES[header.shape[2]]
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return as_promised(pixels, header.shape, header.dtype)
