"""This module picks the plain files out of a long list of names, with no system call for each."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.table import columns
from rayimg.table.columns import as_mask

_NORMAL_PATH = r"^(?:/\.?[^/.\\][^/\\]*)+$"  # absolute, with no "..", "//" or backslash
_PLAIN_STEM = r"^[^*?\[{\x80-\x{10ffff}]*"  # no glob, and no accents to spell otherwise
_IMAGE_URL = (
    r"^(?:(?:https?|s3a?|gc?s|az)://[^@*?\[#{]*/[^@*?\[#%/{]*SUFFIX"
    r"|https?://[^@*?#]*/[^@*?#%/]*SUFFIX\?[^@]*)$"
)
_LISTED_PATH = rf"^(?:(?:zip|tar)://[^./].*::)?(?:{_NORMAL_PATH[1:-1]}|(?:https?|s3a?|gc?s|az)://[^@]*)$"
_SCANNED_PER_NAME = 16  # reading this many of a folder's entries costs as much as looking one name up


def plain_files(given: pa.Array, root: str | None, must_exist: bool) -> Iterator[tuple[np.ndarray, Entries]]:
    """Give the rows and entries of the local files, then of the URLs. Other names must be resolved singly.

    Unless it `must_exist`, a local name with an image's suffix is taken for a file unseen.
    """
    paths, suffix = _from_root(given, root), names.image_suffix()
    is_local = _matches(paths, _NORMAL_PATH)
    is_file = (
        np.zeros(len(paths), bool) if must_exist else is_local & _matches(paths, f"{_PLAIN_STEM}{suffix}$")
    )
    if len(unsure := np.flatnonzero(is_local & ~is_file)):
        is_file[unsure] = _are_files(paths.take(columns.numbers(unsure)))
    if len(rows := np.flatnonzero(is_file)):
        yield rows, Entries.of_paths(paths if is_file.all() else paths.take(columns.numbers(rows))).as_named()
    if not is_local.all() and len(
        rows := np.flatnonzero(_matches(paths, _IMAGE_URL.replace("SUFFIX", suffix)))
    ):
        yield rows, Entries.of_paths(paths.take(columns.numbers(rows)), are_urls=True).as_named()


def as_listed(given: pa.Array, root: str | None) -> pa.Array:
    """Give the names as a listing's `path` would spell them, without a look at the disk."""
    paths = given if pc.starts_with(given, "/").false_count == 0 else _from_root(given, root)
    is_odd = pc.invert(pc.match_substring_regex(paths, _LISTED_PATH))
    if not is_odd.true_count:
        return paths
    spelt = [_as_listed(name, root) for name in paths.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(paths, is_odd, columns.strings(spelt))


def _as_listed(name: str, root: str | None) -> str:
    if member := names.split_member(name):
        return f"{name[:3]}://{names.member_name(member[0])}::{_as_listed(member[1], root)}"
    if "\\" in name and not os.path.lexists(names.absolute(names.unescaped(name), root)):
        name = name.replace("\\", "/")
    return names.public(names.absolute(name, root)) if name else name


def parent_folders(paths: pa.Array) -> tuple[list[str], np.ndarray]:
    """Give the distinct folders, each with its final slash, and which of them each path is in."""
    halves = pc.split_pattern(paths, "/", max_splits=1, reverse=True).values
    folders = halves.take(columns.numbers(np.arange(0, len(halves), 2))).dictionary_encode()
    return [folder + "/" for folder in folders.dictionary.to_pylist()], np.from_dlpack(folders.indices)


def _matches(paths: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(paths, pattern))


def _from_root(given: pa.Array, root: str | None) -> pa.Array:
    is_relative = pc.match_substring_regex(given, r"^(?:\./)?[^/~:.][^:]*$")
    if not is_relative.true_count:
        return given
    folder = names.join(root or os.getcwd(), "")
    if "?" in folder:
        return given
    prefix, nothing = columns.strings([folder, ""])
    is_dotted = pc.starts_with(given, "./")
    bare = pc.if_else(is_dotted, pc.utf8_slice_codeunits(given, 2), given) if is_dotted.true_count else given
    return pc.if_else(is_relative, pc.binary_join_element_wise(prefix, bare, nothing), given)


def _are_files(paths: pa.Array) -> np.ndarray:
    """Mark what a look at their folders shows to be files that may be images."""
    folders, codes = parent_folders(paths)
    seen: list[str] = []
    for folder, count in zip(folders, np.bincount(codes).tolist(), strict=True):
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            seen += [entry.path for entry in islice(entries, count * _SCANNED_PER_NAME) if entry.is_file()]
    is_seen = as_mask(pc.is_in(paths, columns.strings(seen)))
    return is_seen & ~_matches(paths, names.NOT_IMAGE_NAME)
