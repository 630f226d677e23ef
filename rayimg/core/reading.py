"""Takes samples through every stage, from headers to rows. Both engines call this."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from operator import add

from rayimg.core.assemble import Rows
from rayimg.core.batch import Batch
from rayimg.core.cropping import RandomCropper
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import ManyScenes, Picture
from rayimg.core.plan import NO_PLAN, Planner
from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Product
from rayimg.core.samples import Pairing, Sample, SampleTable
from rayimg.core.spec import Scenes, Spec
from rayimg.crops import RandomCrop
from rayimg.errors import BadFile, Error, NotAnImage, check_machine
from rayimg.formats.codec import CodecSpec
from rayimg.sources.storage.storage import Storage
from rayimg.threads import LEAST_THREADS, Pool


def read_shard(
    table: SampleTable, spec: Spec, storage: Storage, policy: ErrorPolicy, most_rows: int, most_bytes: int
) -> Generator[Rows]:
    """Batches of at most `most_rows` rows, and at most `most_bytes` unless one row is larger."""
    process = os.getpid()
    try:
        with Pool(spec.threads) as pool, ExitStack() as stack:
            pool.aim_for(LEAST_THREADS)  # headers are parsed under the GIL; each batch then sets its own aim
            groups = _groups(
                _samples(table, spec, storage, policy, pool, stack), spec.products, most_rows, most_bytes
            )
            for batch in _in_flight((Batch(group, spec.products, pool) for group in groups), pool):
                batch.wait()
                if places := policy.apply(batch.samples):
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
    table: SampleTable, spec: Spec, storage: Storage, policy: ErrorPolicy, pool: Pool, stack: ExitStack
) -> Iterator[list[Sample]]:
    """Chunks of samples, with the headers of all their inputs read and their plans made."""

    def opened(name: str, codec: CodecSpec) -> Iterator[list[Picture]]:
        reader = HeaderReader(codec, storage, pool, whole=bool(spec.products))
        return stack.enter_context(closing(table.inputs[name].open(reader)))

    planner, fit = Planner(spec.plan, pool.share), spec.plan.fit
    cropper = RandomCropper(fit, spec.plan.epoch, table) if isinstance(fit, RandomCrop) else None
    others = [
        (one.for_pass(table), enumerate(chain.from_iterable(opened(one.name, one.codec(spec.codec)))))
        for one in spec.pairings
    ]
    for samples in _planned(opened("image", spec.codec), planner, policy, spec.scenes):
        if cropper:
            cropper.apply(samples)
        for pairing, pictures in others:
            _pair(samples, pairing, pictures, planner)
        yield samples


def _pair(
    samples: list[Sample], pairing: Pairing, pictures: Iterator[tuple[int, Picture]], planner: Planner
) -> None:
    index = -1
    for sample in samples:
        while index < sample.index:  # a file may have given no sample, or one for each scene
            index, picture = next(pictures)
        try:
            plan = NO_PLAN if sample.fault else pairing.plan(sample, picture, planner)
        except BadFile as fault:
            plan, sample.fault = NO_PLAN, fault
        sample.others = {**sample.others, pairing.role or pairing.name: Sample(index, picture, plan)}


def _planned(
    chunks: Iterable[list[Picture]], planner: Planner, policy: ErrorPolicy, scenes: Scenes
) -> Iterator[list[Sample]]:
    """A sample for each picture. Files that are something else end here."""
    start, header, plan = 0, None, NO_PLAN
    for pictures in chunks:
        samples = []
        for index, picture in enumerate(pictures, start):
            if picture.header is header and picture.fault is None:  # files that are alike share a header
                samples.append(Sample(index, picture, plan))
            elif isinstance(picture, ManyScenes) and scenes != "first":
                parts = picture.split() if scenes == "split" else [picture.refused()]
                samples += [_sample(index, part, planner) for part in parts]
            elif isinstance(picture.fault, NotAnImage):
                if refusal := policy.pass_over(index, picture.fault):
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


def _in_flight(batches: Iterator[Batch], pool: Pool) -> Iterator[Batch]:
    """Each batch, once those behind it hold enough work to keep every thread busy meanwhile."""
    waiting: deque[Batch] = deque()
    tasks = 0
    for batch in batches:
        waiting.append(batch)
        tasks += len(batch.tasks)
        del batch
        while waiting and (
            not waiting[0].tasks or (len(waiting) > 1 and tasks - len(waiting[0].tasks) >= pool.width)
        ):
            tasks -= len(waiting[0].tasks)
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
