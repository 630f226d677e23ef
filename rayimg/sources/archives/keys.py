"""In WebDataset a member's name is a key, a dot and a suffix. The members of a sample share the key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, pairwise, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.formats import registry
from rayimg.sources import names
from rayimg.table import columns
from rayimg.table.columns import as_mask

_PARTS = r"(?s)^(?P<key>(?:.*/)?[^./]*)(?P<suffix>.*)$"
_HIDDEN = r"^$|(?:^|/)(?:\.|__MACOSX/)"
# How likely a suffix is to be the sample's picture. The members of its highest rank give its rows.
_OTHER, _UNKNOWN, _NAMED_PICTURE, _PICTURE = range(4)


def key_of(name: bytes) -> bytes:
    return name[:dot] if (dot := name.find(b".", name.rfind(b"/") + 1)) >= 0 else name


class Keys:
    """It splits the names of some members, in columns. A suffix here begins with its dot."""

    def __init__(self, members: pa.Array, sidecars: tuple[str, ...] = ()) -> None:
        in_folders = as_mask(pc.match_substring(members, "/"))
        halves = None if in_folders.any() else pc.split_pattern(members, ".", max_splits=1).values
        if halves is not None and len(halves) == 2 * len(members):  # which is far quicker than a pattern
            places = np.arange(0, len(halves), 2)
            self.keys, suffixes = (
                halves.take(columns.numbers(places)),
                halves.take(columns.numbers(places + 1)),
            )
            self.is_hidden, dot = as_mask(pc.starts_with(members, ".")), "."
        else:
            self.keys, suffixes = pc.extract_regex(members, _PARTS).flatten()
            self.is_hidden, dot = as_mask(pc.match_substring_regex(members, _HIDDEN)), ""
        self.has_folders = bool((in_folders & ~self.is_hidden).any())
        encoded = suffixes.dictionary_encode()
        self.suffixes: list[str] = [dot + suffix for suffix in encoded.dictionary.to_pylist()]
        self.codes = np.from_dlpack(encoded.indices).astype(np.int64)
        ranks = np.array([_rank(suffix, sidecars) for suffix in self.suffixes], np.int8)
        self._ranks = np.where(self.is_hidden, _OTHER, ranks[self.codes])

    @cached_property
    def groups(self) -> np.ndarray:
        """Number the runs of neighbours that share a key. Hidden files do not part them."""
        shown = np.flatnonzero(~self.is_hidden)
        keys = self.keys.take(columns.numbers(shown)) if self.is_hidden.any() else self.keys
        starts = np.zeros(len(self.codes), bool)
        starts[shown[1:]] = as_mask(pc.not_equal(keys[1:], keys[:-1])) if len(keys) else False
        return starts.cumsum()

    def pictures(self, groups: np.ndarray) -> np.ndarray:
        """Mark the members that give rows. Beside KEY.jpg, neither KEY.seg.png nor KEY.txt does."""
        return (self._ranks == self.best_ranks(groups)) & (self._ranks != _OTHER)

    def best_ranks(self, groups: np.ndarray) -> np.ndarray:
        """Give each member the highest rank in its group."""
        best = np.zeros(groups.max(initial=0) + 1, np.int8)
        for rank in (_UNKNOWN, _NAMED_PICTURE, _PICTURE):
            best[groups[self._ranks == rank]] = rank
        return best[groups]

    @property
    def are_named_pictures(self) -> np.ndarray:
        return self._ranks >= _NAMED_PICTURE

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each member's sample, and a sorted look-up from sample and suffix to member."""
        samples, width = self.groups * len(self.codes), len(self.suffixes)
        shown = np.flatnonzero(~self.is_hidden)
        pairs = np.sort(samples[shown] * width + self.codes[shown])
        for group in np.unique(pairs[1:][pairs[1:] == pairs[:-1]] // width // len(self.codes)).tolist():
            places = shown[slice(*self.groups[shown].searchsorted([group, group + 1]))]
            samples[places] += _among_repeats(self.codes[places].tolist())
        pairs = samples[shown] * width + self.codes[shown]
        order = pairs.argsort(kind="stable")
        return samples, pairs[order], shown[order]

    def beside(self, pictures: np.ndarray, suffix: str) -> np.ndarray:
        """Find the member that has `suffix` in place of each picture's last one, or else of all.

        -1 is none.
        """
        samples, pairs, members = self._samples
        found, code_of = np.full(len(pictures), -1), {one: at for at, one in enumerate(self.suffixes)}
        for stems in ([one.rpartition(".")[0] for one in self.suffixes], [""] * len(self.suffixes)):
            codes = np.array([code_of.get(f"{stem}.{suffix}", -1) for stem in stems])[self.codes[pictures]]
            wanted = samples[pictures] * len(self.suffixes) + codes
            at = pairs.searchsorted(wanted).clip(max=len(pairs) - 1)
            found = np.where((found < 0) & (codes >= 0) & (pairs[at] == wanted), members[at], found)
        return found


class SplitSamples:
    """It finds a key whose members lie apart in a shard, so that a stream cannot pair them.

    One run of such a key has the picture, and another has only a sidecar or a lesser picture. So nothing is
    looked up while all the runs have the same rank. A key that comes again with a suffix that it has had
    already is another sample.
    """

    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = tuple(f".{suffix}" for suffix in wanted)  # other sidecars may lie anywhere
        self._ranks: set[int] = set()
        self._waiting: list[tuple[Keys, np.ndarray]] = []
        self._runs: dict[str, tuple[int, set[str]]] = {}  # by key, the rank and suffixes of its latest

    def find(self, keys: Keys) -> str | None:
        """Take the shard's next members, and give a key that is now seen to be split."""
        ranks = keys.best_ranks(keys.groups)
        is_wanted = np.array([suffix.endswith(self._wanted) for suffix in keys.suffixes], bool)[keys.codes]
        is_judged = ~keys.is_hidden & (is_wanted | (ranks != _OTHER))
        self._ranks.update(np.flatnonzero(np.bincount(ranks[is_judged])).tolist())
        self._waiting.append((keys, is_judged))
        if len(self._ranks) < 2:
            return None
        waiting, self._waiting = self._waiting, []
        for key, rank, suffixes in chain.from_iterable(starmap(_runs, waiting)):
            earlier_rank, earlier = self._runs.get(key, (rank, suffixes))
            if earlier_rank != rank and earlier.isdisjoint(suffixes):
                return key
            self._runs[key] = rank, suffixes
        return None


def _runs(keys: Keys, is_judged: np.ndarray) -> Iterator[tuple[str, int, set[str]]]:
    """Give the key, rank and suffixes of each run of neighbours."""
    texts, ranks = keys.keys.to_pylist(), keys.best_ranks(keys.groups).tolist()
    codes, groups = keys.codes.tolist(), keys.groups.tolist()
    for _, run in groupby(np.flatnonzero(is_judged).tolist(), groups.__getitem__):
        places = list(run)
        yield texts[places[0]], ranks[places[0]], {keys.suffixes[codes[at]] for at in places}


def _rank(suffix: str, sidecars: tuple[str, ...]) -> int:
    if suffix.lower() in registry.IMAGE_SUFFIXES:
        return _PICTURE
    if names.is_named_as_image(suffix):
        return _NAMED_PICTURE
    is_other = names.is_named_as_other(suffix) or suffix.endswith(tuple(f".{one}" for one in sidecars))
    return _OTHER if is_other else _UNKNOWN


def _among_repeats(codes: list[int]) -> list[int]:
    """Part neighbours with one key. Suffixes that come equally often are paired in order, as in an index."""
    is_even = all(one == other for one, other in pairwise(Counter(codes).values()))
    seen: Counter[int] = Counter()
    samples = [0]
    for code in codes:
        samples.append(seen[code] if is_even else samples[-1] + seen[code])
        if seen[code] and not is_even:
            seen.clear()
        seen[code] += 1
    return samples[1:]
