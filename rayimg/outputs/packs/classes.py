"""The class names in a folder of Parquet shards. Hugging Face reads the first shard's for all of them."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from rayimg import columns
from rayimg.errors import warn
from rayimg.outputs.cells import texts, values
from rayimg.table import results

_MOST_CLASSES = 100_000  # every shard's footer holds them all


def _unnamed(number: int) -> str:
    return f"class {number}"


def _pairs(batch: pa.RecordBatch) -> Iterable[tuple[str | None, Any]]:
    return zip(texts(batch, "label"), values(batch, "label_id"), strict=True)


def known_classes(images: Any, schema: pa.Schema) -> list[str]:
    """The name of each id, as far as the rows tell before they are saved. Empty if they do not."""
    names = json.loads((schema.metadata or {}).get(columns.CLASSES_KEY, "[]"))
    if results.known_rows(images) is None:
        return names
    batches = results.record_batches(images, ["label", "label_id"])
    pairs = {pair for batch in batches for pair in _pairs(batch)}
    found = {(label, int(id)) for label, id in pairs if label is not None and id is not None and id >= 0}
    if found <= {(name, id) for id, name in enumerate(names)}:
        return names
    by_id = {id: label for label, id in found}
    if len(by_id) < len(found) or max(by_id) >= _MOST_CLASSES:
        return []
    names = [by_id.get(id, _unnamed(id)) for id in range(max(by_id) + 1)]
    return names if len(set(names)) == len(names) else []


class Classes:
    """The earlier shards' numbering, which new classes may extend but never shift."""

    def __init__(self, earlier: list[str], known: list[str]) -> None:
        self.names = list(earlier or known)
        self._ids = {name: id for id, name in enumerate(self.names)}
        self._settled, self._has_warned = set(self.names), False
        for id, name in enumerate(known):
            if name != _unnamed(id):
                self._id(name, id)

    def renumbered(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.names or not {"label", "label_id"} <= set(batch.schema.names):
            return batch
        ids = [id if label is None else self._id(label, id) for label, id in _pairs(batch)]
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
        if (self._ids[label] != given or label not in self._settled) and not self._has_warned:
            self._has_warned = True
            warn(
                f"The first shard has no class {label!r} with the id {given}. Ids that are in use are kept, "
                "and new classes get others, which Hugging Face cannot name. `label` stays true. Read with "
                "the same `classes` in every run."
            )
        return self._ids[label]
