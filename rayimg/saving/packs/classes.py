"""Read a folder's earlier shards, so that each id keeps one class from run to run."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from tarfile import TarError
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.errors import Error, check_machine, describe, redact
from rayimg.results import rows as results
from rayimg.results.cells import texts, values
from rayimg.results.folder import Folder
from rayimg.table import columns

_COLUMNS = ["label", "label_id"]
_MOST_CLASSES = 100_000  # every shard's footer holds them all


def _unnamed(number: int) -> str:
    return f"class {number}"


def _pairs(batch: pa.RecordBatch) -> Iterable[tuple[str | None, Any]]:
    return zip(texts(batch, "label"), values(batch, "label_id"), strict=True)


def _known_classes(images: Any, schema: pa.Schema) -> list[str]:
    """Give the name of each id, as far as the rows tell before they are saved. Empty if they do not."""
    names = json.loads((schema.metadata or {}).get(columns.CLASSES_KEY, "[]"))
    if results.known_rows(images) is None:
        return names
    found = _distinct_pairs(results.record_batches(images, _COLUMNS))
    return names if found <= {(name, id) for id, name in enumerate(names)} else _names(found)


def written_classes(folder: Folder, files: list[str]) -> list[str]:
    """Give the name of each id in the rows of these files."""
    tables = folder.columns(files, _COLUMNS)
    return _names(_distinct_pairs(batch for table in tables for batch in table.to_batches()))


def _distinct_pairs(batches: Iterable[pa.RecordBatch]) -> set[tuple[str, int]]:
    pairs = {pair for batch in batches for pair in _pairs(batch)}
    return {(label, int(id)) for label, id in pairs if label is not None and id is not None and id >= 0}


def _names(found: set[tuple[str, int]]) -> list[str]:
    """Name each id, if labels and ids match one to one. The user may have made them differ."""
    by_id = {id: label for label, id in found}
    if not by_id or len(by_id) < len(found) or max(by_id) >= _MOST_CLASSES:
        return []
    names = [by_id.get(id, _unnamed(id)) for id in range(max(by_id) + 1)]
    return names if len(set(names)) == len(names) else []


class Classes:
    """The earlier shards' numbering, which new classes may extend but never shift."""

    def __init__(self, earlier: list[str], known: list[str]) -> None:
        self.names = list(earlier or known)
        self.seen: dict[str, None] = {}  # the labels of these rows, in order
        self._ids = {name: id for id, name in enumerate(self.names)}
        for id, name in enumerate(known):
            if name != _unnamed(id):
                self._id(name, id)

    @classmethod
    def of(
        cls, folder: Folder, images: Any, schema: pa.Schema, written: Callable[[], Iterable[list[str]]]
    ) -> Classes:
        """Number the classes of new rows to agree with the `written` shards, and with runs under way."""
        if not set(_COLUMNS) <= set(schema.names) or schema.field("label_id").type != pa.int64():
            return cls([], [])
        known = _known_classes(images, schema)
        earlier: list[str] = []
        with folder.exchanging() as (announced, announcement):
            for names in (*written(), *map(json.loads, announced)):
                earlier = cls(earlier, names).names
            classes = cls(earlier, known)
            announcement.write(json.dumps(classes.names).encode() + b"\n")
        return classes

    def count(self) -> int:
        return len(self._ids)

    def renumbered(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.names or not set(_COLUMNS) <= set(batch.schema.names):
            return batch
        pairs = list(_pairs(batch))
        self.seen |= dict.fromkeys(label for label, _ in pairs if label is not None)
        ids = [id if label is None else self._id(label, id) for label, id in pairs]
        return batch.set_column(batch.schema.get_field_index("label_id"), "label_id", columns.numbers(ids))

    def _id(self, label: str, given: int | None) -> int:
        if label not in self._ids:
            if given is not None and len(self.names) <= given < _MOST_CLASSES:
                self.names += map(_unnamed, range(len(self.names), given + 1))
            if given is None or self.names[given : given + 1] != [_unnamed(given)]:
                self.names.append(label)
                self._ids[label] = len(self.names) - 1
            else:
                self.names[given], self._ids[label] = label, given
        return self._ids[label]


def shards_in(folder: Folder, kind: str) -> dict[str, int]:
    """List the name and number of each shard, in order."""
    pattern = re.compile(rf"shard-(\d+)-[0-9a-f]{{8}}\.{kind}")
    return {match[0]: int(match[1]) for match in map(pattern.fullmatch, folder.files()) if match}


@contextmanager
def opened_shard(folder: Folder, name: str) -> Iterator[BinaryIO]:
    """Open an earlier shard, and explain a failure to parse it."""
    try:
        yield folder.open(name).open()
    except (pa.ArrowException, TarError, OSError, KeyError, ValueError) as error:
        check_machine(error)
        shown = redact(folder.path(name))
        raise Error(f"{shown} is damaged ({describe(error)}). Delete it, and save again.") from None
