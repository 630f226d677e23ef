"""Sound rows that fill a batch whose own were skipped."""

import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from rayimg.core.cropping import with_other_crops
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_rows
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.errors import Error
from rayimg.sources.storage.storage import Storage
from rayimg.training.batches import BatchMaker, Part

_MOST_AT_ONCE = 256


@dataclass
class StandIns:
    """For one pass. The choice follows from a batch's seed alone, so a resumed pass makes the same."""

    samples: SampleTable
    order: np.ndarray  # of the epoch, over all ranks
    spec: Spec
    storage: Storage
    maker: BatchMaker
    bad: set[int] = field(default_factory=set)  # the samples that were found bad in this pass

    def draw(self, missing: int, own: np.ndarray, seed: list[int]) -> Iterator[Part]:
        """Give `missing` rows, with crops of their own. Those of the batch, `own`, come last of all."""
        start, draw = np.random.SeedSequence(seed).generate_state(2).tolist()
        candidates, size = self._candidates(start, set(own.tolist())), missing
        while missing:
            if not (chosen := list(islice(candidates, size))):
                raise Error(
                    f'{self.samples.source}: every image is bad. Read with on_error="record" to learn why.'
                )
            places, laps = np.array(chosen).T
            table = with_other_crops(self.samples.take(places), draw + laps)
            found = read_rows([table], self.spec, self.storage, ErrorPolicy("skip"), size, sys.maxsize)
            with closing(found):
                rows = next(found, None)
            self.bad |= set(np.delete(places, [one.index for one in rows.samples] if rows else []).tolist())
            if rows:
                yield (part := self.maker.part(rows).head(missing))
                missing -= len(part.samples)
            size = max(missing, min(2 * size, _MOST_AT_ONCE)) if not rows else missing

    def _candidates(self, start: int, own: set[int]) -> Iterator[tuple[int, int]]:
        """Go round the epoch's order from `start`, and give each sample with the number of its lap."""
        order = self.order
        for lap in count():
            if len(self.bad) == len(order):
                return
            for step in range(len(order)):
                place = int(order[(start + step) % len(order)])
                if place not in self.bad and (lap or place not in own):
                    yield place, lap
