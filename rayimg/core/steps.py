"""How a feature joins a job. It declares options, and gives steps that add to the spec and map samples."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Generic, TypeVar

from rayimg.core.headers import HeaderReader
from rayimg.core.options import Refusal
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.errors import Error
from rayimg.formats.codec import CodecSpec
from rayimg.options import Options
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.listing import Listing, ListSpec
from rayimg.sources.storage.storage import Storage
from rayimg.threads import LEAST_THREADS, Pool

Result = TypeVar("Result")


class Feature:
    """A feature is asked only if one of its options is given, or if the source has columns of its own."""

    keywords: type  # a TypedDict that declares its options
    early_columns: tuple[str, ...] = ()  # of a source table, which it looks at before any picture is read

    def refusals(self, options: Options) -> Iterable[Refusal]:
        return ()

    def implied(self, options: Options) -> Options:
        """Add the options that follow from those given."""
        return options

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        """Ask the listing for what the steps will need."""
        return spec

    def implied_by(self, listing: Listing, options: Options) -> Options:
        """Add the options that follow from a source table's columns."""
        return options

    def steps(self, options: Options, listing: Listing) -> Iterable[Step]:
        return ()


class Step:
    """A step may add columns and inputs, and may group, split, pair or drop samples before they are read."""

    counts_rows = False  # it needs a sample for each row, so files of several pictures are split beforehand
    joins_files = False  # it makes a row of several files, which are then never split into their scenes
    multiplies = False  # it makes many samples of each, and raises `TooManySamples` past `most_samples`
    drops_rows = False  # it comes last, since the others may need to see all the rows

    def extend(self, spec: Spec) -> Spec:
        return spec

    def for_parts(self, context: Context) -> Step:
        """Do once, before a streamed job, what `apply` would do again for each chunk.

        The result must pickle.
        """
        return self

    def may_wait(self, table: SampleTable) -> bool:
        """Say whether a step that `multiplies` gives the same when it sees only a few of these at a time."""
        return False

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        return table


class TooManySamples(Error):
    """A step would give more samples than can be held at once."""


@dataclass(frozen=True)
class Survey(Generic[Result]):
    """A pass that calls `function` on each sample's image before the job. It and its results must pickle."""

    function: Callable[[Any], Result]
    codec: CodecSpec
    decodes: bool = False  # else it looks only at the header

    def run(self, table: SampleTable, storage: Storage, threads: int | None) -> Iterator[Result]:
        with Pool(threads) as pool:
            pool.aim_for(pool.threads if self.decodes else LEAST_THREADS)
            reader = HeaderReader(self.codec, storage, pool, whole=self.decodes)
            with closing(table.inputs["image"].open(reader)) as chunks:
                opened = chain.from_iterable(chunks)
                yield from pool.map(self.function, opened) if self.decodes else map(self.function, opened)


class Engine(ABC):
    """An engine does the reading that precedes a job, in this process or on the cluster."""

    @abstractmethod
    def survey(self, table: SampleTable, survey: Survey[Result]) -> list[Result]: ...

    @abstractmethod
    def map(self, function: Callable[[Storage, str], Result], locations: Sequence[str]) -> Iterator[Result]:
        """Call `function` on each file, such as a tar to index. It and its results must pickle."""


@dataclass(frozen=True)
class Context:
    """What a step may use."""

    source: object
    spec: Spec
    lister: Lister
    listing: Listing
    engine: Engine
    is_part: bool = False  # the samples are a streamed chunk, or a Ray Dataset's block
    most_samples: int | None = None  # that a step may give, if the caller can do with fewer pictures
    is_deferred: bool = False  # the step is applied while the job runs, so it reports by the table's notes

    def survey(
        self, table: SampleTable, function: Callable[[Any], Result], decodes: bool = False
    ) -> list[Result]:
        """Call `function` on what the input "image" gives for each sample."""
        images = SampleTable(
            table.columns.select(["id", "path"]), {"image": table.inputs["image"]}, None, table.source
        )
        return self.engine.survey(images, Survey(function, replace(self.spec.codec, tags=()), decodes))
