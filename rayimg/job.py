"""A job is samples and what to make of them. This prepares one from the features, and runs it on threads."""

from __future__ import annotations

import inspect
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import pyarrow as pa

from rayimg.core import options as core
from rayimg.core.carried import carry, image_input
from rayimg.core.cropping import Crop
from rayimg.core.deferred import FEW_PICTURES, MOST_AT_ONCE, Deferred
from rayimg.core.partitioning import Streamed
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import record_batches
from rayimg.core.samples import SampleTable
from rayimg.core.scenes import SplitScenes
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Engine, Feature, Result, Step, Survey, TooManySamples
from rayimg.errors import Error, warn
from rayimg.features.registry import EARLY_COLUMNS, FEATURES
from rayimg.formats.registry import ADDED
from rayimg.layouts.registry import Candidate, LayoutKeywords, find_dataset
from rayimg.options import Option, Options, declared
from rayimg.pixels.crop import RandomPatch
from rayimg.progress import progress_bar
from rayimg.sources.entries import Entries
from rayimg.sources.listing.labels import require_labels
from rayimg.sources.listing.lister import Lister, ListSpec, no_images
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import Parts
from rayimg.sources.names import is_url
from rayimg.sources.storage.storage import Storage
from rayimg.sources.streaming import until_error
from rayimg.sources.tables.in_memory import SourceTable
from rayimg.threads import WAITING_THREADS, Pool

if TYPE_CHECKING:
    import pandas
    import ray.data

Name: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "Name | Iterable[Name] | pa.Table | pandas.DataFrame | ray.data.Dataset"
Function = TypeVar("Function", bound=Callable[..., Any])

_ELSEWHERE = {
    "batch_size": "Only stream takes it.",
    **dict.fromkeys(("actors", "read_on"), "Only load takes it."),
}
# The rows from which Parquet streams, by whether it is shuffled. Listed rows mix better.
_STREAMED_ROWS = {False: 1 << 16, True: 1 << 20}
_KNOWN: dict[tuple[Feature, ...], dict[str, Option]] = {}


def known_options() -> dict[str, Option]:
    features = tuple(FEATURES)
    if features not in _KNOWN:
        own = (feature.keywords for feature in features)
        groups = [*core.KEYWORDS[:3], LayoutKeywords, *own, *core.KEYWORDS[3:]]
        _KNOWN[features] = declared(groups)
    return _KNOWN[features]


def spells_out_options(**defaults: Any) -> Callable[[Function], Function]:
    """Show a function's `**options` by name in `help` and notebooks, as type checkers already see them."""

    def decorate(function: Function) -> Function:
        signature, lines, heading = inspect.signature(function), [(function.__doc__ or "").rstrip()], ""
        parameters = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        for name, option in known_options().items():
            default = defaults.get(name, None if option.default == () else option.default)
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=option.annotation))
            lines += [f"\n    {option.heading}"] * (option.heading != heading) + [
                f"        {name}: {option.help}"
            ]
            heading = option.heading
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def parse(keywords: Mapping[str, Any], hints: Mapping[str, str] = _ELSEWHERE) -> Options:
    """Check a caller's keywords, before any file is read."""
    # The features travel with the options, since a worker's registry lacks those that a user has added.
    options = Options.of(keywords, known_options(), hints).changed(features=tuple(FEATURES), formats=ADDED)
    features = _asked_for(options)
    for refusals in (*(feature.refusals for feature in features), core.refusals):
        for clash, message in refusals(options):
            if clash:
                raise Error(message)
    for feature in features:
        options = feature.implied(options)
    return options


def _asked_for(options: Options) -> list[Feature]:
    return [one for one in options.features if not options.given.isdisjoint(one.keywords.__annotations__)]


@dataclass(frozen=True)
class Job:
    samples: SampleTable
    spec: Spec
    options: Options
    streamed: Streamed | None = None  # then `samples` has no rows, and gives only the columns and classes
    deferred: Deferred | None = None  # then `samples` are the pictures, which are yet to be cut

    def storage(self) -> Storage:
        return local_storage(self.options)

    def shuffled(self, shuffle: int | None) -> Job:
        """Take the option's value: a seed, True for a new one, or None."""
        if shuffle is None:
            return self
        seed = secrets.randbits(63) if shuffle is True else shuffle
        if self.streamed:
            return replace(self, streamed=self.streamed.shuffled(seed))
        return replace(self, samples=self.samples.take(self.samples.permutation(seed)))

    def run(self, batch_rows: int) -> Iterator[pa.RecordBatch]:
        policy, storage = ErrorPolicy(self.spec.on_error), self.storage()
        tables, total = (one for one in [self.samples]), cast(int | None, len(self.samples))
        if self.streamed:
            tables, total = self.streamed.tables(storage, batch_rows), None
        elif self.deferred:
            tables, total = self.deferred.tables(storage), None
        with progress_bar(self.options.progress, total, self.spec.unit) as advance, closing(tables):
            failures: list[Error] = []  # a part that is missing is met ahead of the rows that precede it
            yield from record_batches(
                until_error(tables, failures), self.spec, storage, policy, batch_rows, advance
            )
        if failures:
            raise failures[0]
        if 0 < policy.other_files == len(self.samples) and self.options.exclude is None:
            raise no_images(self.samples.source)
        policy.report(warn)


def prepare(
    source: Source,
    options: Options,
    engine: Engine | None = None,
    counted: bool = False,
    rereads: bool = False,
) -> Job:
    """List the source, apply the features' steps, and shuffle. A source that streams is listed later.

    With `counted`, no sample gives two rows. A caller that `rereads` the source gains from listing it.
    """
    engine = engine or LocalEngine(options)
    is_listed, is_mixed = rereads or options.indexed is True, counted or options.shuffle is not None
    lister = Lister(_list_spec(options, None if is_listed else _STREAMED_ROWS[is_mixed]), engine.map)
    dataset = find_dataset(Candidate(source, options, lister, rereads, trains=counted))
    found, options = dataset.samples, dataset.options
    listing = found.empty if isinstance(found, Parts) else found
    has_columns = listing.carried is not None
    for feature in options.features if has_columns else ():
        options = feature.implied_by(listing, options)
    features = options.features if has_columns else _asked_for(options)
    steps = _steps(dataset.steps, features, options.changed(**dataset.served), listing, counted)
    spec = replace(Spec.of(options), scenes="refuse" if counted else "split", layout=dataset.layout)
    for step in steps:
        spec = step.extend(spec)
    is_part = isinstance(found, Parts) or (isinstance(source, SourceTable) and source.is_part)
    context, streamed = Context(source, spec, lister, listing, engine, is_part), None
    if isinstance(found, Parts):
        steps = [step.for_parts(context) for step in steps]
        named = source if isinstance(source, str | os.PathLike) else listing.source
        streamed = Streamed(found, _ChunkSteps(named, options.changed(progress=False), spec, steps))
    is_up_front = is_listed or is_part or options.shuffle is not None
    deferred = None if is_up_front else _deferred(steps, context, options)
    return deferred or Job(*_applied(steps, context), options, streamed).shuffled(options.shuffle)


def _deferred(steps: Sequence[Step], context: Context, options: Options) -> Job | None:
    """Make a job whose pictures are cut by whoever reads them, if a step allows it and they are many."""
    table = _listed(context.listing) if any(step.multiplies for step in steps) else None
    first = next((at for at, step in enumerate(steps) if table and step.may_wait(table)), None)
    if table is None or first is None:
        return None
    paths = table.columns["path"]
    if any(step.drops_rows for step in steps) and len(paths.unique()) < len(paths):
        return None
    if len(table) <= FEW_PICTURES:
        with suppress(TooManySamples):
            return Job(*_applied(steps, replace(context, most_samples=MOST_AT_ONCE)), options)
    early, late = steps[:first], steps[first:]
    if not context.spec.input_types:  # else what is paired with a file must know of its scenes
        late = [*(one for one in early if isinstance(one, SplitScenes)), *late]
        early = [one for one in early if not isinstance(one, SplitScenes)]
    table, spec = _applied(early, context)
    late = [step.for_parts(context) for step in late]
    expand = _LateSteps(options.changed(progress=False, exclude=None), spec, late, context.listing.root)
    return Job(table, spec, options, deferred=Deferred(table, expand))


def _listed(listing: Listing) -> SampleTable:
    inputs = {"image": image_input(listing)}
    return SampleTable(listing.columns, inputs, listing.carried, listing.source, listing.classes)


def _applied(steps: Sequence[Step], context: Context) -> tuple[SampleTable, Spec]:
    listing, table = context.listing, _listed(context.listing)
    for step in steps:
        table = step.apply(table, context)
    spec = replace(context.spec, classes=table.classes)
    return (table, spec) if listing.carried is None else carry(table, spec, listing)


@dataclass(frozen=True)
class _ChunkSteps:
    """Makes samples of a chunk of a streamed source, wherever that is read."""

    source: object
    options: Options
    spec: Spec
    steps: Sequence[Step]

    def __call__(self, listing: Listing, storage: Storage) -> SampleTable:
        engine = LocalEngine(self.options, storage)
        lister = Lister(_list_spec(self.options), engine.map)
        return _applied(self.steps, Context(self.source, self.spec, lister, listing, engine, True))[0]


@dataclass(frozen=True)
class _LateSteps:
    """Makes samples of a few pictures, wherever they are read."""

    options: Options
    spec: Spec
    steps: Sequence[Step]
    root: str | None

    def __call__(self, table: SampleTable, storage: Storage, most: int | None) -> SampleTable:
        engine, listing = (
            LocalEngine(self.options, storage),
            Listing.unlabelled(Entries.of([]), table.source, self.root),
        )
        lister = Lister(_list_spec(self.options), engine.map)
        context = Context(
            table.source, self.spec, lister, listing, engine, most_samples=most, is_deferred=True
        )
        for step in self.steps:
            table = step.apply(table, context)
        return table


def _list_spec(options: Options, streams_from: int | None = None) -> ListSpec:
    spec = ListSpec(
        streams_from=streams_from,
        root=options.root,
        recurse=options.recurse,
        archives=options.archives,
        path_is_list=options.path_is_list,
        storage_options=options.storage_options,
        label_levels=options.label_levels,
        classes=options.classes,
        max_bytes=options.max_image_bytes,
        column=options.column,
        early_columns=EARLY_COLUMNS,
    )
    for feature in _asked_for(options):
        spec = feature.listing(spec, options)
    return spec


def _steps(
    first: Sequence[Step], features: Sequence[Feature], options: Options, listing: Listing, counted: bool
) -> list[Step]:
    """Put the core's steps among the features'.

    They need all the rows, so they precede any that drop some.
    """
    steps = [step for feature in features for step in feature.steps(options, listing)]
    if options.classes:
        steps.append(_RequireLabels(options.classes))
    if isinstance(options.fit, RandomPatch):
        from rayimg.features.tiles.random_patches import DrawPatches

        steps.append(DrawPatches(options))
    elif not isinstance(options.fit, str):
        steps.append(Crop(options.fit))
    needs_split = counted or any(step.counts_rows for step in steps)
    if needs_split and not any(step.joins_files for step in steps):
        steps.insert(0, SplitScenes())
    return [*first, *sorted(steps, key=lambda step: step.drops_rows)]


@dataclass
class _RequireLabels(Step):
    classes: tuple[str, ...]

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        if not (context.is_part or context.spec.has_inner_labels):
            require_labels(table.columns, self.classes, table.source)
        return table


def local_storage(options: Options) -> Storage:
    return Storage(options.storage_options, max_bytes=options.max_image_bytes)


class LocalEngine(Engine):
    def __init__(self, options: Options, storage: Storage | None = None) -> None:
        self.options, self._storage = options, storage

    def storage(self) -> Storage:
        return self._storage or local_storage(self.options)

    def survey(self, table: SampleTable, survey: Survey[Result]) -> list[Result]:
        results = []
        with progress_bar(self.options.progress, len(table), "headers") as advance:
            for result in survey.run(table, self.storage(), self.options.threads):
                results.append(result)
                advance(1)
        return results

    def map(self, function: Callable[[Storage, str], Result], locations: Sequence[str]) -> Iterator[Result]:
        with Pool(WAITING_THREADS if any(map(is_url, locations)) else self.options.threads) as pool:
            yield from pool.map(partial(function, self.storage()), locations)
