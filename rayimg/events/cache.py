"""Keep a dataset's items on disk, under a key that changes when the items would."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rayimg.errors import Error
from rayimg.events import codec
from rayimg.events.fingerprint import Fingerprint
from rayimg.events.sliced import check_index, check_transform

_ENTRIES_A_FOLDER = 10_000


def _own_transform(dataset: Any) -> Any:
    return getattr(dataset, "__dict__", {}).get("transform")


class CachedDataset:
    """Wraps `dataset`, and saves each item under `cache_path` the first time that it is asked for.

    Items are any nest of tuples, lists and dicts of arrays, tensors, numbers, text and None. `transform` runs
    after the cache, on the data of a `(data, target)` pair or else on the whole item.

    The key is taken now, from the recordings' content and the settings and code of the dataset, its slicer
    and its transform. Where those read files, environment variables or random numbers, `key` is needed. It is
    any value, and replaces the automatic one: change it whenever the items would change.

    >>> sliced = rayimg.events.SlicedDataset(["walk"], rayimg.events.SliceByTime(200_000))
    >>> cached = rayimg.events.CachedDataset(sliced, "cache")
    >>> (events, imu, images), poses = cached[0]
    """

    def __init__(
        self,
        dataset: Any,
        cache_path: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        *,
        key: Any = None,
    ) -> None:
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise Error(f"dataset must have a length and be indexable; a {type(dataset).__name__} is not")
        check_transform(transform)
        self.transform = transform
        self._dataset = dataset
        self._length = len(dataset)
        is_run = key is None and not isinstance(dataset, list | tuple)  # which holds its items already
        fingerprint = Fingerprint((codec.VERSION, self._length, dataset if key is None else key), is_run)
        if fingerprint.unseen:
            unseen = ", or ".join(sorted(fingerprint.unseen)[:3])
            raise Error(
                f"the cache's key cannot see {unseen}, so a change there would give stale items; "
                'pass key=, such as key="v1", and change it whenever the items would change'
            )
        self._keyed_transform = _own_transform(dataset)
        self._has_own_key = key is None
        self.key = fingerprint.hex
        self._folder = os.path.join(codec.local_folder("cache_path", cache_path), self.key)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        item = self._fetch(check_index(index, self._length))
        if self.transform is None:
            return item
        if isinstance(item, tuple) and len(item) == 2:
            return self.transform(item[0]), item[1]
        return self.transform(item)

    def __repr__(self) -> str:
        return f"<CachedDataset of {self._length:,} items in {self._folder}>"

    def _settings(self) -> Any:
        return self.key, self.transform

    def _fetch(self, index: int) -> Any:
        if self._has_own_key and _own_transform(self._dataset) is not self._keyed_transform:
            raise Error(
                "the dataset's transform was replaced after the cache's key was taken, so its items would be "
                "stale; make a new CachedDataset"
            )
        path = os.path.join(self._folder, str(index // _ENTRIES_A_FOLDER), f"{index}.item")
        label = f"{self.key}/{index}"  # an entry that was moved here from elsewhere is not ours
        with suppress(codec.Damaged):
            match codec.read_file(path):
                case [str(found), item] if found == label:
                    return item
        item = self._dataset[index]
        try:
            entry = codec.encode((label, item))
        except codec.Unstorable as error:
            raise Error(
                f"item {index} cannot be cached, since it holds a {error}; give arrays, tensors, numbers and "
                "text in plain tuples, lists and dicts, and make anything else in CachedDataset's transform"
            ) from None
        with codec.written_atomically(path, "cache_path") as file:
            file.write(entry)
        return codec.decode(entry)[1]  # so that the first epoch sees exactly what later ones will
