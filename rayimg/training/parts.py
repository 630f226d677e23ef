"""Reading samples as parts of batches."""

import sys
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np

from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_rows
from rayimg.core.samples import NoFiles, SampleTable
from rayimg.job import Job
from rayimg.pixels.crop import RandomFit
from rayimg.sources.entries import Entries
from rayimg.training.augment import Augmenter, with_places
from rayimg.training.batches import BatchMaker, Part
from rayimg.training.views import ViewPlans


class PartReader:
    """For one pass."""

    def __init__(
        self, maker: BatchMaker, job: Job, epoch: int, crop_seed: int, augmenter: Augmenter | None
    ) -> None:
        spec, fit = job.spec, job.spec.plan.fit
        if isinstance(fit, RandomFit):
            spec = replace(spec, plan=replace(spec.plan, fit=replace(fit, seed=crop_seed), epoch=epoch))
        if maker.views:
            spec = replace(spec, input_types=(ViewPlans(maker.views, epoch, crop_seed), *spec.input_types))
        self.maker, self.spec, self.augmenter, self._storage = maker, spec, augmenter, job.storage()

    def table(self, samples: SampleTable, places: np.ndarray) -> SampleTable:
        """Prepare samples that have these places in the epoch. Views and buckets are inputs with no files."""
        unlisted = [one.name for one in self.spec.input_types if one.name not in samples.inputs]
        table = replace(
            samples, inputs={**samples.inputs, **{name: NoFiles(Entries.of([])) for name in unlisted}}
        )
        return with_places(table, places) if self.augmenter else table

    def parts(self, tables: Iterable[SampleTable], policy: ErrorPolicy, size: int) -> Generator[Part]:
        """Give the sound rows among each `size` samples of a table, if there are any."""
        with closing(read_rows(tables, self.spec, self._storage, policy, size, sys.maxsize)) as found:
            if self.augmenter:
                yield from self.augmenter.parts(found, policy, self.spec.threads)
            else:
                yield from map(self.maker.part, found)
