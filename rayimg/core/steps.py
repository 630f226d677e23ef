"""A reshaping step maps samples to samples before they are read: it may group, split, pair or drop them."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.plan import PlanSpec
from rayimg.core.samples import Pairing, SampleTable
from rayimg.core.spec import Spec
from rayimg.options import Source
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.listing import Listing
from rayimg.sources.storage.storage import Storage
from rayimg.table import columns

Result = TypeVar("Result")


class Engine(ABC):
    """Where the reading that precedes a job is done: in this process, or on the cluster."""

    @abstractmethod
    def read(self, table: SampleTable, spec: Spec) -> pa.Table:
        """The spec's columns, with no warnings."""

    @abstractmethod
    def map(self, function: Callable[[Storage, str], Result], locations: Sequence[str]) -> Iterator[Result]:
        """`function` of each file, such as a shard to index, in order. It and its results must pickle."""


@dataclass(frozen=True)
class Context:
    """What a step may use."""

    source: Source
    spec: Spec
    lister: Lister
    listing: Listing
    engine: Engine

    def survey(self, table: SampleTable, wanted: Sequence[Column]) -> pa.Table:
        """A header pass: each image's `index` in `table`, then `wanted`. Other files give no row."""
        index = Column(pa.field("index", pa.int64()), assemble.listed)
        products = tuple(filter(None, dict.fromkeys(column.needs for column in wanted)))
        codec, plan = replace(self.spec.codec, tags=()), PlanSpec(sys.maxsize)
        numbered = table.columns.append_column("index", columns.numbers(np.arange(len(table))))
        spec = Spec(codec, plan, (index, *wanted), products, threads=self.spec.threads)
        return self.engine.read(
            SampleTable(numbered, {"image": table.inputs["image"]}, None, table.source), spec
        )


class Step(ABC):
    columns: Sequence[Column] = ()  # that it adds to the result
    pairings: Sequence[Pairing] = ()  # for the inputs that it adds

    @abstractmethod
    def apply(self, table: SampleTable, context: Context) -> SampleTable: ...
