"""This module looks at the start of a tar, to tell whether it is a WebDataset shard."""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from rayimg.errors import BadFile, as_bad_file
from rayimg.sources.archives.keys import Keys, key_of
from rayimg.sources.archives.tar_stream import Members, TarStream
from rayimg.sources.storage.request import UNKNOWN_SIZE, Part
from rayimg.sources.storage.storage import Storage
from rayimg.sources.storage.stream import Download

_SAMPLES, _MOST_MEMBERS = 3, 64
_STEPS = (256 << 10, 4 << 20)  # the bytes of the first request, and of the largest
_LABEL = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:-?\d+)?\s*")


class FirstSamples(NamedTuple):
    number: int  # of the shard
    is_telling: bool  # no fault came before the end of a sample
    is_webdataset: bool
    has_folders: bool
    has_labels: bool  # in .cls files
    suffixes: list[str]
    sample_bytes: int
    size: int | None  # of the shard
    head: Part | None  # what was fetched, which need not be fetched again

    def has_suffix(self, suffix: str) -> bool:
        return any(one.endswith(f".{suffix}") for one in self.suffixes)


def first_samples(storage: Storage, location: str, number: int) -> FirstSamples:
    """A fault only cuts the look short. Whoever reads the tar meets it again."""
    download, head, members = Download(storage, location), bytearray(), Members()

    def pieces(start: int) -> Generator[bytes]:
        step, before = _STEPS[0], -1
        while start > before:
            before = start
            for piece in list(_until_fault(download, start, start + step)):
                head.extend(piece if start == len(head) else b"")
                start += len(piece)
                yield piece
            step = min(4 * step, _STEPS[1])
            if start < before + _STEPS[0]:
                return

    is_whole = False
    with closing(TarStream(pieces, 64, far=_STEPS[1])) as stream:
        try:
            for run in stream.runs(most=1):
                members += run
                if len(set(map(key_of, members.names))) > _SAMPLES or len(members) > _MOST_MEMBERS:
                    break
            else:
                is_whole = True
        except BadFile:
            pass
    size = None if download.size == UNKNOWN_SIZE else download.size
    kept = Part(bytes(head), download.size, download.version) if head else None
    if not members:
        return FirstSamples(number, False, False, False, False, [], 1 << 16, size, kept)
    keys = Keys(members.texts())
    groups, is_row = keys.groups, keys.pictures(keys.groups) & keys.are_named_pictures
    is_judged = ~keys.is_hidden & (is_whole | (groups < max(1, groups[-1])))
    samples = set(groups[is_row & is_judged].tolist())
    labels = [data for name, data in zip(members.names, members.data, strict=True) if name.endswith(b".cls")]
    has_sidecars = bool(samples) and samples <= set(groups[~is_row & is_judged].tolist())
    return FirstSamples(
        number,
        is_whole or groups[-1] > 0 or len(members) > _MOST_MEMBERS,
        has_sidecars and (bool(labels) or not keys.has_folders),
        keys.has_folders,
        bool(labels) and all(_LABEL.fullmatch(data or b"") for data in labels[:1]),
        keys.suffixes,
        (members.offsets[-1] + members.sizes[-1]) // max(1, int(np.sum(is_row))),
        size,
        kept,
    )


def _until_fault(download: Download, start: int, stop: int) -> Generator[bytes]:
    try:
        yield from download.pieces(start, stop)
    except (BadFile, OSError) as error:
        as_bad_file(error)
