"""Remakes the HEIC samples. It needs pillow-heif, whose encoder is GPL and so no dependency of the tests.

python -m tests.formats.heic.make
"""

from pathlib import Path

import pillow_heif

from tests.formats.writers import HEIGHT, WIDTH, exif, picture


def write(name, mode, pixels, **options):
    image = pillow_heif.from_bytes(mode, (WIDTH, HEIGHT), pixels.tobytes())
    image.save(Path(__file__).with_name(f"{name}.heic"), quality=80, chroma=444, **options)


if __name__ == "__main__":
    write("rgb", "RGB", picture())
    write("rgba", "RGBA", picture(4))
    write("grey", "L", picture(1))
    write("grey_alpha", "LA", picture(2))
    write("rgb10", "RGB;16", picture(3, 1023) << 6)
    write("grey10", "I;16", picture(1, 1023) << 6)
    write("turned6", "RGB", picture(), exif=exif(6))
    write("turned7", "RGB", picture(), exif=exif(7))
