"""Rendering a chunk of samples in one call of the C library, from their files' bytes to their places.

It gives the pixels that render.py gives. Whatever it leaves undone goes there, which also names any fault.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from rayimg._native.library import Targets, address, target
from rayimg._native.resize import Normalize, addresses_of
from rayimg.core.pictures import FilePicture
from rayimg.core.render import most_reduced, padded, weighs_by_alpha
from rayimg.core.samples import Sample
from rayimg.errors import BadFile
from rayimg.formats.codec import ChunkCodec
from rayimg.table.image import Layout

MOST_LOADED = 32 << 20  # bytes of the files that one call is given, beyond their heads
_MOST_AHEAD = 16 << 20  # bytes of the pixels that are made before they are needed
_UINT8 = np.dtype(np.uint8)

Strides = tuple[int, ...]


def packed_strides(layout: Layout) -> Strides:
    _, width, channels = layout[0]
    return width * channels, channels, 1


class Rooms(NamedTuple):
    """Where the results of a chunk's samples go. Each is asked for by its place in the chunk."""

    addresses: Sequence[int] | np.ndarray
    array: Callable[[int], np.ndarray]  # the same memory, as (H, W, C)
    strides: Callable[[Layout], Strides | None] = packed_strides  # None for a layout that has no room
    normalize: Normalize | None = None


def render_chunk(samples: Sequence[Sample], rooms: Rooms) -> list[int]:
    """Render what can be rendered together, and give the places of the other samples."""
    if not (by_codec := _places_by_codec(samples)):
        return list(range(len(samples)))
    return _decode(samples, by_codec, *_targets(samples, rooms))


def render_views(views: Sequence[Sequence[Sample]], rooms: Sequence[Rooms]) -> list[int]:
    """As `render_chunk`, for several plans of the same pictures. Each picture is decoded once."""
    if not (by_codec := _places_by_codec(views[0])):
        return list(range(len(views[0])))
    described, addresses = zip(*map(_targets, views, rooms), strict=True)
    by_file = [each if all(each) else () for each in zip(*described, strict=True)]
    return _decode(views[0], by_codec, by_file, np.stack(addresses, 1))


def _targets(samples: Sequence[Sample], rooms: Rooms) -> tuple[list[bytes], np.ndarray]:
    described, addresses = [], np.array(rooms.addresses, np.uintp)
    plan, one, is_padded = None, b"", False
    for place, sample in enumerate(samples):
        if sample.plan is not plan:  # files that are alike share a plan
            plan, one = sample.plan, _target_of(sample, rooms)
            is_padded = bool(one and plan.placement and plan.placement.canvas != plan.placement.size)
        if is_padded:
            addresses[place] = address(padded(sample, rooms.array(place), rooms.normalize))
        described.append(one)
    return described, addresses


def render_ahead(
    samples: Sequence[Sample], start: int, stop: int, made: dict[int, np.ndarray]
) -> Iterator[int]:
    """Give each place in turn. If it could be rendered with others, its result is in `made` by then."""
    for run in _runs(range(start, stop), [sample.plan.nbytes for sample in samples[start:stop]]):
        if places := [place for place in run if takes_chunks(samples[place])]:
            arrays = [np.empty(*samples[place].plan.layout) for place in places]
            left = render_chunk(
                [samples[at] for at in places], Rooms(list(map(address, arrays)), arrays.__getitem__)
            )
            made |= {place: arrays[at] for at, place in enumerate(places) if at not in left}
            del arrays
        yield from run


def decode_ahead(
    samples: Sequence[Sample], places: Sequence[int], is_wanted: Callable[[Sample], bool]
) -> Iterator[int]:
    """Give each place in turn. If its sample's whole picture is wanted, that may be `stored` by then."""
    wanted = {at for at in places if is_wanted(samples[at]) and takes_chunks(samples[at])}
    if not wanted:
        yield from places
        return
    for run in _runs(places, [samples[at].image.header.nbytes if at in wanted else 0 for at in places]):
        _store([samples[at] for at in run if at in wanted and samples[at].image.header.dtype == _UINT8])
        yield from run


def _store(samples: list[Sample]) -> None:
    arrays = [np.empty(sample.image.header.shape, _UINT8) for sample in samples]
    described = [target((0, 0, one.shape[0], one.shape[1]), one.shape, one.strides) for one in arrays]
    left = _decode(
        samples, _places_by_codec(samples), described, np.array(list(map(address, arrays)), np.uintp)
    )
    for at in set(range(len(samples))).difference(left):
        samples[at].stored = arrays[at]


def _runs(places: Sequence[int], sizes: list[int]) -> Iterator[Sequence[int]]:
    start = held = 0
    for at, size in enumerate(sizes):
        if held and held + size > _MOST_AHEAD:
            yield places[start:at]
            start, held = at, 0
        held += size
    yield places[start:]


def verify_chunk(samples: Sequence[Sample]) -> list[int]:
    """Give the places of the samples that may be damaged. Asking for one pixel reads all of a file's data."""
    pixel = np.empty(4, _UINT8)
    by_channels = {count: target((0, 0, 1, 1), (1, 1, count), (count, count, 1)) for count in range(1, 5)}
    described = [by_channels.get(sample.image.header.shape[-1], b"") for sample in samples]
    return _decode(
        samples, _places_by_codec(samples), described, np.full(len(samples), address(pixel), np.uintp)
    )


def takes_chunks(sample: Sample) -> bool:
    picture = sample.image
    return type(picture) is FilePicture and isinstance(picture.codec, ChunkCodec) and not sample.fault


def gains_from_company(sample: Sample) -> bool:
    picture = sample.image
    codec = picture.codec if type(picture) is FilePicture else None
    return isinstance(codec, ChunkCodec) and codec.gains_from_company(picture.header)


def _places_by_codec(samples: Sequence[Sample]) -> dict[ChunkCodec, list[int]]:
    codecs = [
        one.image.codec if type(one.image) is FilePicture and not one.fault and one.stored is None else None
        for one in samples
    ]
    if len(distinct := set(codecs)) == 1:
        return {codecs[0]: list(range(len(codecs)))} if isinstance(codecs[0], ChunkCodec) else {}
    return {
        codec: [at for at, one in enumerate(codecs) if one is codec]
        for codec in distinct
        if isinstance(codec, ChunkCodec)
    }


def _decode(
    samples: Sequence[Sample],
    by_codec: dict[ChunkCodec, list[int]],
    described: list[Any],
    addresses: np.ndarray,
) -> list[int]:
    """Fill the target of each sample that has one, and give the places of those that are left undone.

    If `addresses` has a row for each sample, then `described` has a tuple of as many targets.
    """
    left = np.ones(len(samples), bool)
    for codec, places in by_codec.items():
        if not (places := places if all(described) else [at for at in places if described[at]]):
            continue
        is_all = len(places) == len(samples)  # as is usual, which spares some work for each file
        some, chosen = (samples, slice(None)) if is_all else ([samples[at] for at in places], places)
        own = described if is_all else [described[at] for at in places]
        targets = Targets(own if addresses.ndim == 1 else [*chain(*own)], addresses[chosen].ravel())
        pictures = cast("list[FilePicture]", [sample.image for sample in some])
        _load([sample for sample in some if sample.image.held_bytes != sample.image.file_bytes])
        left[chosen] = ~codec.decode_chunk(
            [one.file for one in pictures], [one.header for one in pictures], targets
        )
    return left.nonzero()[0].tolist()


def _load(samples: list[Sample]) -> None:
    room = MOST_LOADED
    for sample in samples:
        picture = sample.image
        if (size := picture.file_bytes or 0) <= room and gains_from_company(sample):
            room -= size
            try:
                picture.encoded()
            except BadFile as fault:
                sample.fault = fault


def _target_of(sample: Sample, rooms: Rooms) -> bytes:
    """Describe what the plan makes of a picture; nothing if the C library cannot do all of that."""
    plan, header = sample.plan, sample.image.header
    shape, placement = plan.layout[0], plan.placement
    if (
        plan.regrid
        or len(shape) != 3
        or header.dtype != _UINT8
        or header.medical
        or header.nodata is not None
    ):
        return b""
    if (plan.converts and not _only_repeats_grey(sample)) or not (strides := rooms.strides(plan.layout)):
        return b""
    normalize = addresses_of(rooms.normalize, shape[2]) if rooms.normalize else (0, 0)
    if placement is None:
        return target((0, 0, shape[0], shape[1]), shape, strides, normalize=normalize)
    return target(
        placement.box,
        (*placement.size, shape[2]),
        strides,
        plan.spec.interpolation or "bicubic",
        placement.flip,
        weighs_by_alpha(sample),
        most_reduced(plan),
        normalize,
    )


def _only_repeats_grey(sample: Sample) -> bool:
    spec, header = sample.plan.spec, sample.image.header
    return spec.mode == "RGB" and header.photometric == "gray" and not (spec.window or header.bits)
