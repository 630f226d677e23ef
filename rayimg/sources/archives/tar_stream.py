"""This module gives a tar's members with their data, in one pass over bytes that may be compressed."""

from __future__ import annotations

import bz2
import lzma
import posixpath
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile
from rayimg.sources import names
from rayimg.sources.archives import tar
from rayimg.sources.archives.members import UNKNOWN_CRC
from rayimg.table import columns

Pieces = Callable[[int], Generator[bytes]]  # gives a file's bytes from a position on
_INFLATERS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(31),
    "bz2": bz2.BZ2Decompressor,
    "lzma": lzma.LZMADecompressor,
}
_STEP = 1 << 20


@dataclass
class Members:
    """It holds consecutive members of a tar, in columns."""

    names: list[bytes] = field(default_factory=list)
    headers: list[bytes] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    data: list[bytes | None] = field(default_factory=list)
    unusual: dict[int, tar.TarMember | str] = field(default_factory=dict)  # by offset; a text is a fault

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: Members) -> Members:
        lists = (getattr(self, one.name) + getattr(other, one.name) for one in fields(self)[:-1])
        return Members(*lists, self.unusual | other.unusual)  # type: ignore[call-arg]

    def __getitem__(self, span: slice) -> Members:
        part = Members(*(getattr(self, one.name)[span] for one in fields(self)[:-1]))
        if self.unusual:
            part.unusual = {at: self.unusual[at] for at in part.offsets if at in self.unusual}
        return part

    def texts(self) -> pa.Array:
        """Spell the names as an index does."""
        try:
            texts = columns.binaries(self.names, pa.binary(), np.int32).cast(pa.string())
        except pa.ArrowInvalid:
            raw = [name.decode(errors="surrogateescape") for name in self.names]
            texts = columns.strings([names.escaped(one) if names.has_raw_bytes(one) else one for one in raw])
        is_plain = not (pc.starts_with(texts, ".").true_count or pc.starts_with(texts, "/").true_count)
        return texts if is_plain else pc.replace_substring_regex(texts, r"^(?:\.?/)+", "")


class TarStream:
    """A member of `keep` bytes or more comes without its data, as does a link.

    To pass over more than `far` bytes is worth another request.
    """

    def __init__(self, pieces: Pieces, keep: int, far: int = 64 << 20) -> None:
        self._open, self._keep, self._far = pieces, keep, far
        self._stored = pieces(0)
        self._plain: Iterator[bytes] = self._stored
        self._window, self._start = b"", 0
        self._passed: list[tuple[bytes, np.ndarray]] = []  # names, offsets and sizes, which a link may need
        self._targets: dict[str, tar.TarMember] = {}
        self.is_compressed = False
        self.reached = 0  # of the plain bytes

    def close(self) -> None:
        self._stored.close()

    def runs(self, spans: Iterable[int] = (), most: int = 8192) -> Iterator[Members]:
        """Give the members, about the next of `spans` bytes at a time. Any damage is raised after them."""
        if kind := tar.compression(start := self._read(0, 6)):
            self._plain, self.is_compressed = _inflated(chain([start], self._stored), kind), True
            self._window, self.reached = b"", 0
        for run in tar.runs(self._read, self._keep, most=most, spans=spans, views_from=8192):
            members = Members(run.names(), run.headers, run.offsets, run.sizes, run.data)
            self._passed.append((b"\0".join(members.names), np.array([run.offsets, run.sizes])))
            for place, member in run.unusual.items():
                if place < len(members):
                    members.unusual[member.offset] = self._followed(member)
                    if member.link is not None:
                        members.data[place] = None
            yield members
        for _ in self._plain if self.is_compressed else ():  # the checksum comes last
            pass

    def _read(self, position: int, length: int) -> bytes:
        if position > self.reached + self._far and not self.is_compressed:
            self._stored.close()
            self._plain = self._stored = self._open(position - 1)  # a byte early, to learn if it gets so far
            self._start, self._window = position - 1, next(self._plain, b"")
            self.reached = self._start + len(self._window) if self._window else self.reached
        parts = [rest] if (rest := self._window[position - self._start :]) else []
        while self.reached < position + length and (piece := next(self._plain, b"")):
            if self.reached + len(piece) > position:
                parts.append(piece[max(0, position - self.reached) :])
            self.reached += len(piece)
        self._window, self._start = b"".join(parts), position
        return self._window

    def _followed(self, member: tar.TarMember) -> tar.TarMember | str:
        """Give the member, or the earlier file that it is a link to."""
        if member.link is None:
            return member
        for stored, places in self._passed:
            spelt = map(names.member_name, stored.decode(errors="surrogateescape").split("\0"))
            for name, offset, size in zip(spelt, *places.tolist(), strict=False):
                self._targets.setdefault(name, tar.TarMember(name, offset, size, UNKNOWN_CRC))
        self._passed.clear()
        name = names.member_name(member.name)
        folder = "" if member.is_hard_link else posixpath.dirname(name)
        target = self._targets.get(names.member_name(posixpath.normpath(posixpath.join(folder, member.link))))
        if not (target and target.size and target.offset < member.offset):
            return f"it is a link to {member.link}, which is no earlier file of its shard; pass indexed=True"
        self._targets[name] = target
        return target


def _inflated(pieces: Iterator[bytes], kind: str) -> Iterator[bytes]:
    """Inflate a step at a time, so that all before a cut is given. Several streams may follow each other."""
    inflater = _INFLATERS[kind]()
    for piece in pieces:
        is_full = False
        while piece or is_full:
            if inflater.eof:
                if not (piece := piece.lstrip(b"\0")):
                    break
                inflater = _INFLATERS[kind]()
            try:
                data = inflater.decompress(piece, _STEP)
            except (zlib.error, lzma.LZMAError, OSError) as error:
                raise BadFile(f"the archive is damaged ({error})") from None
            piece = inflater.unused_data if inflater.eof else getattr(inflater, "unconsumed_tail", b"")
            is_full = len(data) == _STEP and not inflater.eof
            if data:
                yield data
    if not inflater.eof:
        raise BadFile("the archive is cut short")
