"""Tell a file's channel, and the row that it belongs to, from its name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rayimg.sources.listing.stems import unpacked, without_suffix
from rayimg.sources.names import SCENE_MARK

_SEPARATORS = "_-. "
_SCENE = re.compile(SCENE_MARK + r"\d+$")


class Named(NamedTuple):
    channel: int
    row_name: str  # the path without the channel's part and the suffix
    scene: str


def split_name(path: str, parts: Sequence[str]) -> Named | None:
    """Find the part that ends last in the file's name, and of those the longest. None if there is none."""
    folder, _, name = unpacked(path).rpartition("/")
    scene = "".join(_SCENE.findall(name))
    name = name.removesuffix(scene)
    stem = without_suffix(name)
    # Only a part with a dot may reach into the suffix, or "g" would match every .png.
    starts = [(name if "." in part else stem).rfind(part) for part in parts]
    found = [(at + len(parts[n]), len(parts[n]), n) for n, at in enumerate(starts) if at >= 0]
    if not found:
        return None
    end, length, channel = max(found)
    before, after = stem[: end - length], stem[end:]
    if not before or not after or after[0] in _SEPARATORS:  # the part takes one separator with it
        before = before.rstrip(_SEPARATORS)
    rest = before + after if before else after.lstrip(_SEPARATORS)
    return Named(channel, f"{folder}/{rest}" if rest else folder, scene)


def row_name(path: str, stem: str | None = None) -> str:
    """Give the name of a row from its first file, and from its `stem` if an earlier read has told that."""
    folder, _, own = without_suffix(unpacked(path)).rpartition("/")
    if stem and stem not in own and folder.endswith(f"/{stem}"):
        return folder
    return f"{folder}/{stem or own}"
