"""Pictures whose channels come from several others, or from the time axis of one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rayimg.core.pictures import ManyScenes, Picture, Unreadable
from rayimg.errors import BadFile, Unusable, describe, redact, reworded
from rayimg.features.channels.placing import Placing, plan_placing
from rayimg.formats.header import Header
from rayimg.threads import Pool

_SHARED_BYTES = 256 << 10  # a smaller picture is not worth handing its files to other threads


def joined(parts: list[Picture], names: Sequence[str | None], fault: str | None, pool: Pool) -> Picture:
    """Give one picture with the channels of all the `parts`, or one that says why there is none."""
    if len(parts) == 1 and not fault and not isinstance(parts[0], ManyScenes):
        return parts[0]
    size = sum(part.file_bytes or 0 for part in parts)
    if fault:
        return Unreadable(Unusable(fault), size, name=parts[0].name)
    placings = []
    for part, name in zip(parts, names, strict=True):
        try:
            if isinstance(part, ManyScenes):
                raise Unusable(
                    f"it holds {part.header.scenes} scenes; name one, as in its path + #scene=1, "
                    "or pass the result of scan to join them scene by scene"
                )
            if part.fault:
                raise part.fault if isinstance(part.fault, BadFile) else Unusable(str(part.fault))
            placings.append(plan_placing(part.header, parts[0].header))
        except BadFile as cause:
            return Unreadable(_blamed(part, name, cause), size, name=parts[0].name)
    return Joined(parts, names, placings, pool)


def _blamed(part: Picture, name: str | None, fault: BadFile) -> BadFile:
    shown = f" ({redact(part.name)})" if part.name else ""
    return reworded(fault, f"its channel {name!r}{shown} cannot be used: {describe(fault)}")


def _bands(first: Header, shape: tuple[int, ...], headers: Sequence[Header]) -> Header:
    """Describe measurements on the grid of `first`. No channel of them is a colour or an opacity."""
    bits, nodata = {one.bits for one in headers}, {one.nodata for one in headers}
    dtypes = {one.dtype for one in headers}
    return Header(
        first.format,
        shape,
        np.result_type(*dtypes),
        bits=first.bits if len(bits) == len(dtypes) == 1 else None,
        medical=any(one.medical for one in headers),
        photometric="bands",
        geometry=first.geometry,
        nodata=first.nodata if len(set(map(str, nodata))) == 1 else None,  # NaN does not equal itself
        series_uid=first.series_uid,
        tags=first.tags,
        warning=next((one.warning for one in headers if one.warning), None),
    )


class Joined(Picture):
    def __init__(
        self, parts: list[Picture], names: Sequence[str | None], placings: list[Placing | None], pool: Pool
    ) -> None:
        self._parts, self._names, self._placings, self._pool = parts, names, placings, pool
        self._name, self._headers = parts[0].name, [part.header for part in parts]
        self._starts = np.cumsum([0, *(one.shape[-1] for one in self._headers)]).tolist()
        self.header = _bands(parts[0].header, (*parts[0].header.shape[:-1], self._starts[-1]), self._headers)
        self.file_bytes = sum(part.file_bytes or 0 for part in parts)
        self.held_bytes = sum(part.held_bytes for part in parts)

    @property
    def name(self) -> str:
        return self._name

    @property
    def part_headers(self) -> Sequence[Header]:
        return self._headers

    def decode(self) -> np.ndarray:
        """A volume lies in memory channel after channel, as its files give it and as a model takes it."""
        (*sides, channels), dtype = self.header.shape, self.header.dtype
        memory = pa.allocate_buffer(self.header.nbytes)  # Arrow's pool spares the cost of fresh pages
        if len(sides) == 2:
            out = np.ndarray(self.header.shape, dtype, memory)
        else:
            out = np.moveaxis(np.ndarray((channels, *sides), dtype, memory), 0, -1)
        self._fill(out)
        return out

    def decode_into(self, out: memoryview) -> None:
        self._fill(np.ndarray(self.header.shape, self.header.dtype, out))

    def _fill(self, out: np.ndarray) -> None:
        def fill(number: int) -> None:
            part, placing = self._parts[number], self._placings[number]
            room = out[..., self._starts[number] : self._starts[number + 1]]
            try:
                pixels = part.decode()
            except BadFile as fault:
                raise _blamed(part, self._names[number], fault) from fault.__cause__
            if placing is None:
                room[...] = pixels.reshape(room.shape)
            else:  # whole numbers are rounded after blending, unless the row has fractions anyway
                placing.fill(pixels.astype(out.dtype, copy=False), room, self._pool.share)

        numbers = range(len(self._parts))
        if self.header.nbytes >= _SHARED_BYTES:
            self._pool.share(fill, numbers)
        else:
            for number in numbers:
                fill(number)

    def encoded(self) -> Sequence[bytes]:
        return [data for part in self._parts for data in part.encoded()]

    def release(self) -> None:
        self._parts = []


def with_time_as_channels(picture: Picture) -> Picture:
    is_plain = picture.fault or len(picture.header.shape) < 5 or isinstance(picture, ManyScenes)
    return picture if is_plain else _TimeAsChannels(picture)


class _TimeAsChannels(Picture):
    def __init__(self, picture: Picture) -> None:
        times, *sides, channels = picture.header.shape
        self._picture, self.scene = picture, picture.scene
        self.header = _bands(picture.header, (*sides, times * channels), [picture.header])
        self.file_bytes, self.held_bytes = picture.file_bytes, picture.held_bytes

    @property
    def name(self) -> str:
        return self._picture.name

    def decode(self) -> np.ndarray:
        return np.moveaxis(self._picture.decode(), 0, -2).reshape(self.header.shape)

    def encoded(self) -> Sequence[bytes]:
        return self._picture.encoded()

    def release(self) -> None:
        self._picture.release()
