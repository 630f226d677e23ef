"""Opening a listing's files in runs, each as long as keeps its source busy and its memory small."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from rayimg.errors import BadFile, check_size
from rayimg.sources import names
from rayimg.sources.archives import COMPRESSED_TAR, Indexer
from rayimg.sources.file import HEAD_BYTES, File
from rayimg.sources.listing import Entry, entries_of
from rayimg.sources.local import open_all
from rayimg.sources.members import Member, TarReader, span
from rayimg.sources.storage import Reply, Request, Storage, StoredFile, unwrap

RUN_FILES = 128
REMOTE_RUNS = 16  # in flight at once
_REMOTE_RUN_FILES = 16
_RUN_BYTES = 4 << 20
_PREFETCH_BYTES = 16 << 20  # of one remote file; the rest is fetched when it is decoded
_LARGEST_GAP = 16 << 10  # between members that one request still covers
_CHUNK_ROWS = 4096


class Opener:
    """`whole` says that all of each file will be wanted, so a remote one is best fetched in one go."""

    def __init__(self, files: pa.Table, storage: Storage, max_bytes: int, whole: bool) -> None:
        self._files, self._storage, self._max_bytes = files, storage, max_bytes
        self._indexer = Indexer(storage, max_bytes)
        self._is_plain = files.column_names == ["path"] and not storage.relay
        is_served = has_urls(files)
        self.is_remote = bool(storage.relay) or is_served
        self._most = _REMOTE_RUN_FILES if is_served and "member" not in files.column_names else RUN_FILES
        self._length = (
            min(_PREFETCH_BYTES, max(max_bytes, HEAD_BYTES)) if whole and self.is_remote else HEAD_BYTES
        )
        self._usual_size = storage.usual_size or _RUN_BYTES // 4  # until some files have been seen
        self._tars = _tar_readers(files, storage, max_bytes)

    def runs(self, most: int) -> Iterator[Sequence[str] | Sequence[Entry]]:
        most = min(most, self._most)
        for start in range(0, len(self._files), _CHUNK_ROWS):
            chunk = self._files.slice(start, _CHUNK_ROWS)
            if self._is_plain:
                paths = chunk["path"].to_pylist()
                yield from (paths[index : index + most] for index in range(0, len(paths), most))
                continue
            run, held = [], 0
            for entry in entries_of(chunk):
                run.append(entry)
                size = self._usual_size if entry.size is None else entry.size
                held += size if size < self._length or entry.method == COMPRESSED_TAR else self._length
                if len(run) >= most or held >= _RUN_BYTES:
                    yield run
                    run, held = [], 0
            if run:
                yield run

    def open(self, run: Sequence) -> list[File | Exception]:
        """A file, or why there is none, for each entry of a run. Safe to call from many threads."""
        if self._is_plain:
            return open_all(list(run))
        opened: list[File | Exception] = []
        requests = [self._request(entry) for entry in run]
        replies = iter(_fetch_joined(self._storage, [request for request in requests if request]))
        for entry, request in zip(run, requests, strict=True):
            try:
                opened.append(self._file(entry, unwrap(next(replies)) if request else None))
            except Exception as error:
                opened.append(error)
        if self.is_remote:
            largest = max((file.size for file in opened if isinstance(file, File)), default=0)
            self._usual_size = max(largest, self._usual_size // 8)
        return opened

    def _request(self, entry: Entry) -> Request | None:
        if entry.fault or entry.data is not None or entry.method == COMPRESSED_TAR:
            return None
        if entry.member is not None:
            return span(entry, self._length)
        location = entry.location or entry.path
        length = HEAD_BYTES if names.is_named_as_other(location) else self._length
        return Request(location, 0, length, entry.size)

    def _file(self, entry: Entry, reply: tuple[bytes, int] | None) -> File:
        if entry.fault:
            raise BadFile(entry.fault)
        if entry.member is None:
            assert reply
            return StoredFile(self._storage, entry.location or entry.path, *reply)
        if reply is None and entry.data is None:
            if names.is_named_as_other(entry.member) and (entry.size or 0) > self._max_bytes:
                return File(entry.member, b"", 0)
            check_size(entry.size or 0, self._max_bytes, "the archive member")
            entry = entry._replace(data=self._tars[entry.location].read(entry))
        first = reply[0] if reply else entry.data or b""
        return Member(entry, first, self._storage, self._indexer, self._length)


def has_urls(files: pa.Table) -> bool:
    if "location" not in files.column_names:
        return False
    return any(
        b"://" in (chunk.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for chunk in files["location"].chunks
    )


def _tar_readers(files: pa.Table, storage: Storage, max_bytes: int) -> dict[str | None, TarReader]:
    if "method" not in files.column_names or COMPRESSED_TAR not in files["method"].to_pylist():
        return {}
    wanted: defaultdict[str, Counter] = defaultdict(Counter)
    for start in range(0, len(files), _CHUNK_ROWS):
        for entry in entries_of(files.slice(start, _CHUNK_ROWS)):
            is_unread = entry.method == COMPRESSED_TAR and entry.data is None and not entry.fault
            if is_unread and entry.location and (entry.size or 0) <= max_bytes:
                wanted[entry.location][entry.offset, entry.size] += 1
    return {location: TarReader(storage, location, counts) for location, counts in wanted.items()}


def _fetch_joined(storage: Storage, requests: list[Request]) -> list[Reply]:
    """Fetch neighbours in one archive by one request."""
    spans: list[list] = []
    places = []
    for location, start, length, size in requests:
        last = spans[-1] if spans else None
        if last and last[0] == location and last[1] < start <= last[1] + last[2] + _LARGEST_GAP:
            last[2] = max(last[2], start + length - last[1])
        else:
            spans.append(last := [location, start, length, size])
        places.append((len(spans) - 1, start - last[1], length))
    replies = storage.fetch([Request(*joined) for joined in spans])
    return [
        reply
        if isinstance(reply := replies[index], Exception)
        else (reply[0][skip : skip + length], reply[1])
        for index, skip, length in places
    ]
