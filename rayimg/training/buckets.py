"""Aspect buckets: each picture gets the one of several sizes whose ratio is nearest to its own."""

import sys
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from rayimg import checks
from rayimg.core.plan import Planner
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_rows
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.job import Job
from rayimg.pixels.crop import RandomCrop
from rayimg.progress import progress_bar
from rayimg.table import columns

Size = tuple[int, int]
_COLUMN = "rayimg.bucket"


def checked_buckets(given: object) -> tuple[Size, ...]:
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str) or not len(given):
        raise checks.refuse("buckets", given, "a list of (height, width)")
    return tuple(dict.fromkeys(checks.height_and_width("Each of `buckets`", one) for one in given))


def sort_into_buckets(job: Job, sizes: Sequence[Size]) -> tuple[Job, np.ndarray]:
    """Read every header. Give the job that makes each picture its bucket's size, and each one's bucket."""
    samples, ratios = job.samples, np.log([height / width for height, width in sizes])
    # The region that "stretch" shows is the whole upright picture, after any change of its grid.
    plan = replace(job.spec.plan, size=sizes[0], fit="stretch")
    spec = replace(job.spec, plan=plan, products=(), input_types=())
    buckets, policy = np.full(len(samples), -1), ErrorPolicy(spec.on_error)
    with progress_bar(job.options.progress, len(samples), "headers") as advance:
        for rows in read_rows([samples], spec, job.storage(), policy, 1024, sys.maxsize):
            sides = np.array(
                [one.plan.placement.box[2:] if one.plan.placement else sizes[0] for one in rows.samples]
            )
            distances = abs(np.log(sides[:, :1] / sides[:, 1:]) - ratios)
            buckets[[one.index for one in rows.samples]] = distances.round(12).argmin(1)
            advance(len(rows.samples))
    # A bad file is reported when its turn comes. In the fullest bucket, it adds no batch of its own.
    buckets[buckets < 0] = np.bincount(buckets[buckets >= 0], minlength=1).argmax()
    samples = replace(samples, columns=samples.columns.append_column(_COLUMN, columns.numbers(buckets)))
    spec = replace(job.spec, input_types=(_BucketSize(sizes), *job.spec.input_types))
    return replace(job, samples=samples, spec=spec), buckets


class _BucketSize(InputType[None]):
    """It plans each picture again at its bucket's size, before any mask follows that plan."""

    name = _COLUMN

    def __init__(self, sizes: Sequence[Size]) -> None:
        self._sizes = sizes
        self._buckets: list[int] = []
        self._planners: list[Planner] = []

    def for_pass(self, table: SampleTable) -> Self:
        bound = copy(self)
        bound._buckets = np.from_dlpack(columns.joined(table.columns[_COLUMN])).tolist()
        return bound

    def join(self, sample: Sample, value: None, planner: Planner) -> None:
        if not self._planners:
            self._planners = [Planner(replace(planner.spec, size=one), planner.share) for one in self._sizes]
        bucket, drawn = self._buckets[sample.index], sample.plan.placement
        sample.plan, size = self._planners[bucket].plan(sample.image.header), self._sizes[bucket]
        if drawn and isinstance(planner.spec.fit, RandomCrop):
            sample.plan = sample.plan.placed(drawn._replace(size=size, canvas=size))
