"""The indexes of the slides opened last, since parsing a large one costs as much as decoding 500 tiles."""

import zlib
from collections.abc import Callable
from dataclasses import replace

from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.slides.pyramid import Pyramid
from rayimg.sources.storage.request import size_only

_MOST_BYTES = 128 << 20
_LEAST_FILE_BYTES = 1 << 20

# Each use is one dict operation, so it needs no lock, which a fork might copy while it is held.
_kept: dict[tuple[object, ...], Pyramid] = {}


def recent_or_opened(
    open_pyramid: Callable[..., Pyramid | None], file: File, spec: CodecSpec, *scene: int
) -> Pyramid | None:
    if file.size < _LEAST_FILE_BYTES or file.version == size_only(file.version):  # a change would go unseen
        return open_pyramid(file, spec, *scene)
    key = (
        file.name,
        file.size,
        file.version,
        scene,
        zlib.crc32(file.head[:4096]),
        replace(spec, tags=(), geometry=False),
    )
    pyramid = _kept.pop(key, None) or open_pyramid(file, spec, *scene)
    if pyramid:
        held = 0
        for other, one in reversed(_kept.copy().items()):
            held += one.index_bytes
            if held > _MOST_BYTES:
                _kept.pop(other, None)
        _kept[key] = pyramid
    return pyramid
