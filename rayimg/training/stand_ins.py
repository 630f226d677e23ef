"""Sound rows that fill a batch whose own were skipped."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice

import numpy as np

from rayimg.core.cropping import with_other_crops
from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import SampleTable
from rayimg.errors import Error
from rayimg.training.batches import Part
from rayimg.training.epochs import Spares
from rayimg.training.parts import PartReader

_MOST_AT_ONCE = 256


class StandIns:
    """For one pass. The choice follows from a batch's seed alone, so a resumed pass makes the same."""

    def __init__(self, reader: PartReader) -> None:
        self._reader = reader
        self._samples: SampleTable | None = None
        self._bad: set[int] = set()  # those of the samples that were found bad in this pass

    def draw(self, missing: int, spares: Spares, seed: list[int]) -> Iterator[Part]:
        """Give `missing` rows, each with a crop and an `rng` of its own."""
        # `augment` may refuse a row only now and then, which a resumed pass could not know of.
        if spares.samples is not self._samples or self._reader.augmenter:
            self._samples, self._bad = spares.samples, set()
        start, draw = np.random.SeedSequence(seed).generate_state(2).tolist()
        candidates, size = self._candidates(spares, start), missing
        while missing:
            if not (chosen := list(islice(candidates, size))):
                raise Error(
                    f'{spares.samples.source}: every image is bad. Read with on_error="record" to learn why.'
                )
            rows, laps = np.array(chosen).T
            table = with_other_crops(spares.samples.take(rows), draw + laps)
            places = (1 << 62) + ((draw + laps) << 29) + rows  # beyond those of any epoch
            table = self._reader.table(table, places)
            with closing(self._reader.parts([table], ErrorPolicy("skip"), size)) as found:
                part = next(found, None)
            self._bad |= set(np.delete(rows, [one.index for one in part.samples] if part else []).tolist())
            if part:
                yield (part := part.head(missing))
                missing -= len(part.samples)
            size = missing if part else max(missing, min(2 * size, _MOST_AT_ONCE))

    def _candidates(self, spares: Spares, start: int) -> Iterator[tuple[int, int]]:
        """Go round a group from `start`, and give each row with the number of its lap."""
        own = set(spares.own.tolist())
        for group in spares.groups:
            for lap in count():
                if all(row in self._bad for row in map(int, group)):
                    break
                for step in range(len(group)):
                    row = int(group[(start + step) % len(group)])
                    if row not in self._bad and (lap or row not in own):
                        yield row, lap
