"""Take samples through every stage, from headers to rows. Threads here and on Ray both run this."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from operator import add
from typing import Any

import pyarrow as pa

from rayimg.core.assemble import Rows
from rayimg.core.batch import Batch
from rayimg.core.cropping import RandomCropper
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import ManyScenes, Picture
from rayimg.core.plan import NO_PLAN, Planner
from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Product
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.core.spec import Scenes, Spec
from rayimg.errors import BadFile, Error, NotAnImage, check_machine
from rayimg.formats.codec import CodecSpec
from rayimg.pixels.crop import RandomCrop
from rayimg.sources.storage.storage import Storage
from rayimg.threads import LEAST_THREADS, Pool

_BATCH_BYTES = 96 << 20
_ROW_BYTES = 384 << 10  # so that a larger batch_size may also hold more


def batch_bytes(rows: int) -> int:
    return max(_BATCH_BYTES, rows * _ROW_BYTES)


def record_batches(
    tables: Iterable[SampleTable],
    spec: Spec,
    storage: Storage,
    policy: ErrorPolicy,
    most_rows: int,
    advance: Callable[[int], object] = lambda count: None,
    most_bytes: int | None = None,
) -> Iterator[pa.RecordBatch]:
    for rows in read_rows(tables, spec, storage, policy, most_rows, most_bytes or batch_bytes(most_rows)):
        advance(rows.samples[-1].index + 1 - rows.samples[0].index)
        yield rows.record_batch(spec.columns, spec.schema)
        del rows


def read_rows(
    tables: Iterable[SampleTable],
    spec: Spec,
    storage: Storage,
    policy: ErrorPolicy,
    most_rows: int,
    most_bytes: int,
) -> Generator[Rows]:
    """Give batches of at most `most_rows` rows, and `most_bytes` unless one row is larger.

    None spans two tables.
    """
    process = os.getpid()

    def batches(pool: Pool) -> Generator[tuple[SampleTable, Batch]]:
        for table in tables:
            with closing(_samples(table, spec, storage, policy, pool)) as chunks:
                for group in _groups(chunks, spec.products, most_rows, most_bytes):
                    yield table, Batch(group, spec.products, pool)

    try:
        with Pool(spec.threads) as pool, closing(batches(pool)) as started:
            pool.aim_for(LEAST_THREADS)  # headers are parsed under the GIL; each batch then sets its own aim
            for table, batch in _in_flight(started, pool):
                batch.wait()
                if places := policy.apply(table, batch.samples):
                    yield Rows(table, batch.samples, places, batch.outputs)
                del batch  # or its buffer would be held while the next is allocated
                if os.getpid() != process:
                    raise Error(
                        "Reading began before a fork, which threads do not survive. Begin it in the child."
                    )
    except (MemoryError, OSError) as error:
        check_machine(error)
        raise


def _samples(
    table: SampleTable, spec: Spec, storage: Storage, policy: ErrorPolicy, pool: Pool
) -> Generator[list[Sample]]:
    """Give chunks of samples, with the headers of all their inputs read and their plans made."""
    planner, fit = Planner(spec.plan, pool.share), spec.plan.fit
    cropper = RandomCropper(fit, spec.plan.epoch, table) if isinstance(fit, RandomCrop) else None
    with ExitStack() as stack:

        def opened(name: str, codec: CodecSpec) -> Iterator[list[Any]]:
            reader = HeaderReader(codec, storage, pool, whole=bool(spec.products))
            return stack.enter_context(closing(table.inputs[name].open(reader)))

        others = [
            (kind.for_pass(table), enumerate(chain.from_iterable(opened(kind.name, kind.codec(spec.codec)))))
            for kind in spec.input_types
        ]
        for samples in _planned(
            opened("image", spec.codec), planner, partial(policy.pass_over, table), spec.scenes
        ):
            if cropper:
                cropper.apply(samples)
            for kind, values in others:
                _join(samples, kind, values, planner)
            yield samples


def _join(
    samples: list[Sample], kind: InputType, values: Iterator[tuple[int, Any]], planner: Planner
) -> None:
    index = -1
    for sample in samples:
        while index < sample.index:  # a file may have given no sample, or one for each scene
            index, value = next(values)
        try:
            joined = kind.kept_if_bad(value) if sample.fault else kind.join(sample, value, planner)
        except BadFile as fault:
            joined, sample.fault = kind.kept_if_bad(value), fault
        sample.others = {**sample.others, kind.name: joined}


def _planned(
    chunks: Iterable[list[Picture]],
    planner: Planner,
    pass_over: Callable[[int, NotAnImage], BadFile | None],
    scenes: Scenes,
) -> Iterator[list[Sample]]:
    """Make a sample of each picture. Files that are something else end here."""
    start, header, plan = 0, None, NO_PLAN
    for pictures in chunks:
        samples = []
        for index, picture in enumerate(pictures, start):
            if picture.header is header and picture.fault is None:  # files that are alike share a header
                samples.append(Sample(index, picture, plan))
            elif isinstance(picture, ManyScenes):
                parts = picture.split() if scenes == "split" else [picture.refused()]
                samples += [_sample(index, part, planner) for part in parts]
            elif isinstance(picture.fault, NotAnImage):
                if refusal := pass_over(index, picture.fault):
                    samples.append(Sample(index, picture, NO_PLAN, refusal))
            else:
                samples.append(sample := _sample(index, picture, planner))
                plan, header = sample.plan, None if sample.fault else picture.header
        start += len(pictures)
        yield samples


def _sample(index: int, picture: Picture, planner: Planner) -> Sample:
    if isinstance(picture.fault, BadFile):
        return Sample(index, picture, NO_PLAN, picture.fault)
    try:
        return Sample(index, picture, planner.plan(picture.header))
    except BadFile as fault:
        return Sample(index, picture, NO_PLAN, fault)


def _groups(
    chunks: Iterator[list[Sample]], products: tuple[Product, ...], most_rows: int, most_bytes: int
) -> Iterator[list[Sample]]:
    """A sample weighs the bytes that it holds: at first its files as far as fetched, then its results."""
    group: list[Sample] = []
    weight = 0
    for chunk in chunks:
        results = [0] * len(chunk)
        for product in products:
            results = list(map(add, results, product.sizes(chunk)))
        for sample, result in zip(chunk, results, strict=True):
            held = sample.image.held_bytes
            if result > held:
                held = result
            if weight + held > most_bytes and group:
                yield group
                group, weight = [], 0
            group.append(sample)
            weight += held
            if len(group) == most_rows:
                yield group
                group, weight = [], 0
    if group:
        yield group


def _in_flight(
    batches: Iterator[tuple[SampleTable, Batch]], pool: Pool
) -> Iterator[tuple[SampleTable, Batch]]:
    """Hold each batch back until those behind it have enough work to keep every thread busy meanwhile."""
    waiting: deque[tuple[SampleTable, Batch]] = deque()
    tasks = 0
    for table, batch in batches:
        waiting.append((table, batch))
        tasks += len(batch.tasks)
        del batch
        while waiting:
            own = len(waiting[0][1].tasks)
            if own and (len(waiting) == 1 or tasks - own < pool.width):
                break
            tasks -= own
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
