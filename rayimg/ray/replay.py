"""When Ray runs a shard again, it must get the same rows, even if a file's fault has since come or gone."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture, Unreadable
from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import Input, Sample, SampleTable
from rayimg.errors import Error, Unusable, describe, redact
from rayimg.options import OnError
from rayimg.ray.retries import Outcomes


def failing_again(table: SampleTable, outcomes: Outcomes) -> SampleTable:
    """`table`, in which the samples that were bad on an earlier try are bad for the same reason."""
    if not outcomes.failures:
        return table
    image = table.inputs["image"]
    return replace(
        table, inputs={**table.inputs, "image": _Failing(image.files, image, dict(outcomes.failures))}
    )


@dataclass(frozen=True)
class _Failing(Input):
    inner: Input
    reasons: Mapping[int, str]

    def take(self, indices: np.ndarray) -> Self:
        inner = self.inner.take(indices)
        reasons = {
            at: self.reasons[index] for at, index in enumerate(indices.tolist()) if index in self.reasons
        }
        return replace(self, files=inner.files, inner=inner, reasons=reasons)

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        start = 0
        with closing(self.inner.open(reader)) as chunks:
            for chunk in chunks:
                yield [
                    Unreadable(Unusable(self.reasons[index]), one.file_bytes, one.file_header, one.name)
                    if index in self.reasons
                    else one
                    for index, one in enumerate(chunk, start)
                ]
                start += len(chunk)


class ReplayPolicy(ErrorPolicy):
    """Adds this try's bad samples to `outcomes`, and refuses to skip one whose row Ray may already have."""

    def __init__(self, table: SampleTable, on_error: OnError, outcomes: Outcomes) -> None:
        super().__init__(table, on_error)
        self._outcomes, self._name_of, self._skips = outcomes, table.name_of, on_error == "skip"

    def apply(self, samples: list[Sample]) -> Sequence[int]:
        places, outcomes = super().apply(samples), self._outcomes
        for index, fault in [(sample.index, sample.fault) for sample in samples if sample.fault]:
            if self._skips and index < outcomes.reached and index not in outcomes.failures:
                raise Error(
                    f"{redact(self._name_of(index))}: {describe(fault).rstrip('.')}. It was sound before Ray "
                    "lost a worker and read it again, so skipping it now would lose other rows. "
                    "Run the job again."
                )
            outcomes.failures[index] = describe(fault)
        outcomes.reached = max(outcomes.reached, samples[-1].index + 1)
        return places
