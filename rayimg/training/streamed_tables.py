"""Joining tables of samples, for a batch that begins in one chunk of a streamed source and ends in
another.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.samples import Files, Input, SampleTable
from rayimg.sources.entries import Entries
from rayimg.table import columns


@dataclass(frozen=True)
class _Chain(Input[Any]):
    inputs: Sequence[Input]
    counts: Sequence[int]  # of the samples of each

    @classmethod
    def of(cls, inputs: Sequence[Input], counts: Sequence[int]) -> Self:
        return cls(Entries.concat([one.files for one in inputs]), inputs, counts)

    def open(self, reader: HeaderReader) -> Generator[list[Any]]:
        for one, count in zip(self.inputs, self.counts, strict=True):
            with closing(one.open(reader)) as chunks:
                yield list(islice(chain.from_iterable(chunks), count))

    def take(self, indices: np.ndarray) -> Self:
        starts = columns.offsets(self.counts)
        owners = starts.searchsorted(indices, "right") - 1
        runs = filter(len, np.split(np.arange(len(indices)), np.flatnonzero(np.diff(owners)) + 1))
        wanted = [(owners[run[0]], indices[run]) for run in runs]
        return self.of(
            [self.inputs[at].take(some - starts[at]) for at, some in wanted],
            [len(some) for _, some in wanted],
        )

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        shares = np.split(amounts, np.cumsum([len(one.files) for one in self.inputs])[:-1])
        return np.concatenate([one.by_sample(share) for one, share in zip(self.inputs, shares, strict=True)])


def part_of(table: SampleTable, start: int, stop: int) -> SampleTable:
    """Give some samples, without copying the bytes that their files carry."""
    if stop - start == len(table):
        return table
    inputs = {
        name: Files(one.files.slice(start, stop)) if type(one) is Files else one.take(np.arange(start, stop))
        for name, one in table.inputs.items()
    }
    carried = None if table.carried is None else table.carried.slice(start, stop - start)
    return replace(table, columns=table.columns.slice(start, stop - start), inputs=inputs, carried=carried)


def joined(tables: Sequence[SampleTable]) -> SampleTable:
    first, counts = tables[0], [len(table) for table in tables]
    if len(tables) == 1:
        return first
    listed = pa.concat_tables([one.columns for one in tables], promote_options="permissive")
    own = [one.carried for one in tables if one.carried is not None]
    carried = pa.concat_tables(own, promote_options="permissive") if own else None
    inputs = {name: _Chain.of([one.inputs[name] for one in tables], counts) for name in first.inputs}
    return replace(first, columns=listed, inputs=inputs, carried=carried)
