"""A Dataset's shards are written by the workers, under hidden names.

The driver gives a shard its name only once Ray has handed it that task's result, so a retry repeats no row.
"""

from __future__ import annotations

import copy
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from rayimg.formats.registry import ADDED
from rayimg.ray.dataset import map_blocks, packed, unpacked
from rayimg.results import rows as results
from rayimg.saving.encoding import Notes, Run
from rayimg.saving.packs.kind import Cutter, Shards
from rayimg.saving.packs.rows import Packer
from rayimg.saving.tables import leaf

_FIRST_ROWS = 32


class Draft(NamedTuple):
    name: str
    rows: int
    labels: list[str]


def on_workers(run: Run, shards: Shards) -> Iterator[Draft | pa.RecordBatch] | None:
    """Give the shards that workers wrote, and the rows that they could not. None if they can write none."""
    packer = Packer(run.encoding)
    first = [packer(batch)[0] for batch in results.record_batches(results.head(run.images, _FIRST_ROWS))]
    first = [batch for batch in first if len(batch)]
    if not first or any(leaf(one.type) == pa.null() for one in first[0].schema):
        return None  # later rows must show the types
    shards.settle(first, run.images)
    run.folder.has_drafts = True
    return _results(run, _Writer(copy.deepcopy(shards), packer))


def _results(run: Run, writer: _Writer) -> Iterator[Draft | pa.RecordBatch]:
    # Between the two steps, Ray joins a task's encoded pieces into blocks that are worth a shard.
    encoded = run.images.map_batches(
        writer.encode, batch_size=None, batch_format="pyarrow", zero_copy_batch=True
    )
    for done in map_blocks(encoded, writer.write):
        if isinstance(done, Notes):
            run.notes.add(done)
            run.advance(done.unsaved)
        else:
            run.advance(done.rows if isinstance(done, Draft) else len(done))
            yield done


@dataclass(frozen=True)
class _Writer:
    shards: Shards
    packer: Packer
    formats: Any = field(default_factory=lambda: ADDED)  # so that workers know the user's own formats

    def encode(self, block: pa.Table) -> Iterator[pa.Table]:
        """Ray would join tables of unlike columns as it sees fit, so each piece travels whole."""
        for piece in results.pieces(block, None, 1):
            yield packed(self.packer(piece))

    def write(self, block: pa.Table) -> Iterator[Draft | pa.RecordBatch | Notes]:
        batches, notes = [], Notes()
        for batch, own in unpacked(block):
            batches += [batch] * bool(len(batch))
            notes.add(own)
        yield notes
        shards = copy.deepcopy(self.shards)
        known = shards.classes.count()
        fitted = list(map(shards.fit, batches)) if shards.folder.is_visible() else None
        if fitted is None or shards.classes.count() > known:  # only the driver may number a new class
            yield from batches
            return
        cutter = Cutter(iter(fitted))
        while shard := cutter.shard(shards.most_rows):
            name = shards.folder.draft_name()
            with shards.folder.create(name) as stream:
                shards.write(stream, f"shard-{secrets.token_hex(8)}", shard)
            yield Draft(name, cutter.rows, list(shards.classes.seen))
