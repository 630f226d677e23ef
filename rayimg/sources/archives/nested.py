"""Archives inside an archive. Their members become the outer one's, with names such as `inner.tar/a.png`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import IO

from rayimg.errors import BadFile, Unusable, as_bad_file
from rayimg.formats.file import HEAD_BYTES, File, HeldFile
from rayimg.sources import names
from rayimg.sources.archives import zip_index
from rayimg.sources.archives.tar_index import compression, open_tar
from rayimg.sources.archives.unpacking import STORED, unpack
from rayimg.sources.entries import COMPRESSED_TAR, ZIP, Entry

_DEEPEST = 3  # a ZIP can be made to hold itself


class Nesting:
    """An inner archive that is stored as it is gets read in place. Others are held, up to `max_bytes` in all.

    `members` lists a file, given the entry of its archive, and ends with a faulty entry if it is damaged.
    """

    def __init__(self, members: Callable[[File, Entry, bool], list[Entry]], max_bytes: int) -> None:
        self._members, self._max_bytes, self._held = members, max_bytes, 0

    def hold(self, size: int) -> bool:
        if self._held + size > self._max_bytes:
            raise Unusable(
                f"compressed archives in an archive come to over max_image_bytes={self._max_bytes:,}; "
                "unpack the outer archive, or raise that option"
            )
        self._held += size
        return True

    def opened(self, file: File, entries: list[Entry], depth: int = 1) -> list[Entry]:
        """`entries`, with the members of each archive among them in its place."""
        places = [at for at, entry in enumerate(entries) if names.is_archive(entry.member)]
        places = [at for at in places if not (entries[at].fault or names.is_hidden(entries[at].member))]
        if not places:
            return entries
        inside, unclaimed = {}, file.size  # members that overlap must not multiply the rows for free
        with ExitStack() as stack:
            stream = stack.enter_context(open_tar(file))
            for at in sorted(places, key=lambda at: entries[at].offset):
                entry = entries[at]
                unclaimed -= entry.packed_size
                try:
                    if depth > _DEEPEST:
                        raise Unusable(f"it lies within over {_DEEPEST} archives; unpack the outer ones")
                    inside[at] = self._inner(*self._file(file, stream, entry, unclaimed >= 0), entry, depth)
                except (BadFile, OSError, EOFError) as error:
                    inside[at] = [entry._replace(data=None).failed(as_bad_file(error))]
        return [one for at, entry in enumerate(entries) for one in inside.get(at, [entry])]

    def _file(self, outer: File, stream: IO[bytes], entry: Entry, may_stay: bool) -> tuple[File, int]:
        """The inner archive, and where it starts in the outer one."""
        start, size = entry.offset, entry.size or 0
        if entry.packing is ZIP:
            start += zip_index.data_start(outer.read_range(start, zip_index.HEADER_BYTES))
        is_plain = entry.packing is not COMPRESSED_TAR and entry.zip_method == STORED and not entry.pieces
        if is_plain and may_stay and not isinstance(outer, HeldFile):
            window = _Window(entry.member, outer, start, entry.packed_size)
            if not compression(window.head):
                return window, start
        self.hold(max(size, entry.packed_size))
        stream.seek(start)
        return HeldFile(entry.member, unpack(stream.read(entry.packed_size), entry), size), 0

    def _inner(self, file: File, start: int, entry: Entry, depth: int) -> list[Entry]:
        archive = Entry("", entry.location, version=entry.version)
        scheme, outer = entry.path[:6], entry.path[6 + len(entry.member) :]
        moved = []
        for one in self.opened(file, self._members(file, archive, True), depth + 1):
            name = f"{entry.member}/{one.member}" if one.member else entry.member
            moved.append(one._replace(path=scheme + name + outer, member=name, offset=start + one.offset))
        return moved


class _Window(File):
    """A stretch of another file."""

    __slots__ = ("_outer", "_start")

    def __init__(self, name: str, outer: File, start: int, size: int) -> None:
        super().__init__(name, outer.read_range(start, min(size, HEAD_BYTES)), size)
        self._outer, self._start = outer, start

    def _fetch(self, start: int, stop: int) -> bytes:
        return self._outer.read_range(self._start + start, stop - start)
