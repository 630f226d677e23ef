"""Take samples through every stage, from headers to rows. Threads here and on Ray both run this."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from heapq import merge
from itertools import chain, pairwise, repeat
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import Rows
from rayimg.core.cropping import RandomCropper
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import ManyScenes, Picture
from rayimg.core.plan import NO_PLAN, Planner
from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Product
from rayimg.core.render_chunks import MOST_LOADED, gains_from_company
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.core.spec import Scenes, Spec
from rayimg.errors import BadFile, Error, NotAnImage, check_machine
from rayimg.formats.codec import CodecSpec
from rayimg.pixels.crop import RandomCrop
from rayimg.sources.storage.storage import Storage
from rayimg.threads import LEAST_THREADS, Pool

_BATCH_BYTES = 96 << 20
_ROW_BYTES = 384 << 10  # so that a larger batch_size may also hold more
# A task is long enough to repay handing it to a thread, and short enough that threads end together.
_TASK_BYTES = (1 << 18, 6 << 20)
_COMPANY = 32  # files in a task that keep a decoder's lanes full nearly all of the time
# A sample holds the GIL about as long as this many bytes take to decode, which bounds the useful threads.
_BYTES_A_THREAD = 12 << 10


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
            policy.take_notes(table)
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
    planner = Planner(spec.plan, pool.share)
    with closing(_whole_samples(table, spec, storage, policy, pool, planner)) as chunks:
        yield from spec.cutting.cut(chunks, table, spec, planner) if spec.cutting else chunks


def _whole_samples(
    table: SampleTable, spec: Spec, storage: Storage, policy: ErrorPolicy, pool: Pool, planner: Planner
) -> Generator[list[Sample]]:
    fit = spec.plan.fit
    cropper = RandomCropper(fit, spec.plan.epoch, table) if isinstance(fit, RandomCrop) else None
    with ExitStack() as stack:

        def opened(name: str, codec: CodecSpec) -> Iterator[list[Any]]:
            whole = bool(spec.products or (spec.cutting and spec.cutting.decodes(name)))
            reader = HeaderReader(codec, storage, pool, whole)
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


class Batch:
    """The decode stage: all threads fill one batch's outputs."""

    def __init__(self, samples: list[Sample], products: tuple[Product, ...], pool: Pool) -> None:
        self.samples, self._pool = samples, pool
        self.outputs = {product: product.start(samples) for product in products}
        self.tasks: list[Future[None]] = []
        if products:
            work = _work(samples, products)
            is_unbounded = any(product.is_unbounded for product in products)
            pool.aim_for(
                pool.threads if is_unbounded else LEAST_THREADS + int(work.mean()) // _BYTES_A_THREAD
            )
            decodes = any(product.decodes for product in products)
            count = (
                2 * pool.width
                if is_unbounded
                else _count_tasks(samples, int(work.sum()), pool.width, decodes)
            )
            cuts = _cuts(work, min(count, len(work)))
            self.tasks = [pool.submit(self._fill, start, stop) for start, stop in pairwise(cuts)]

    def wait(self) -> None:
        for task in reversed(self.tasks):  # the last one first, so that this thread wakes only once or twice
            task.result()

    def _fill(self, start: int, stop: int) -> None:
        """Each output fills what it can in bulk, and the rest sample by sample, in the products' order."""
        samples, outputs = self.samples, list(self.outputs.values())
        turns = [zip(one.fill_together(start, stop), repeat(order)) for order, one in enumerate(outputs)]
        fills, pool, latest = [one.fill for one in outputs], self._pool, None
        for place, order in merge(*turns) if len(turns) > 1 else turns[0]:
            if pool.stopped:
                return
            if (sample := samples[place]) is not latest and latest:
                latest.release()
            latest = sample
            if not sample.fault:
                try:
                    fills[order](place, sample)
                except BadFile as fault:
                    sample.fault = fault
        for sample in samples[start:stop]:
            if sample.image.held_bytes != sample.image.file_bytes or sample is latest:  # it may hold much
                sample.release()


def _work(samples: list[Sample], products: tuple[Product, ...]) -> np.ndarray:
    """For each sample, the bytes to read and decode."""
    if any(product.decodes for product in products):
        return np.array([sample.image.held_bytes + sample.plan.cost for sample in samples])
    return np.array([0 if sample.image.window else sample.image.file_bytes or 0 for sample in samples])


def _count_tasks(samples: list[Sample], work: int, threads: int, decodes: bool) -> int:
    by_size = -(-work // _TASK_BYTES[1])
    if decodes and by_size > threads and gains_from_company(samples[0]):
        to_load = sum(sample.image.file_bytes or 0 for sample in samples)
        by_size = min(by_size, max(len(samples) // _COMPANY, -(-2 * to_load // MOST_LOADED)))
        by_size += -by_size % threads  # these tasks are long, so each thread gets as many
    return max(1, by_size, min(threads if decodes else 1, work // _TASK_BYTES[0]))


def _cuts(work: np.ndarray, count: int) -> list[int]:
    """Where to cut the samples into tasks of about equal work."""
    done = np.cumsum(work)
    total = int(done[-1])
    ends = np.searchsorted(done, np.arange(1, count) * (total / count)) + 1
    return sorted({0, *ends.tolist(), len(work)})
