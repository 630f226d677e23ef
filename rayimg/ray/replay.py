"""When Ray runs a task again, it must get the same rows, even if a file's fault has since come or gone."""

import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.options import OnError
from rayimg.core.pictures import Picture, Unreadable
from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import Input, Sample, SampleTable
from rayimg.errors import Error, Unusable, describe, redact
from rayimg.ray.retries import Outcomes
from rayimg.table import columns


@dataclass(frozen=True)
class _Failing(Input[Picture]):
    inner: Input
    reasons: Mapping[int, str]

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return self.inner.by_sample(amounts)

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

    def __init__(self, on_error: OnError, outcomes: Outcomes) -> None:
        super().__init__(on_error)
        self._outcomes, self._skips = outcomes, on_error == "skip"
        self._starts: dict[int, int] = {}  # by a table's identity, the place of its first sample in the task

    def as_before(self, tables: Iterable[SampleTable]) -> Iterator[SampleTable]:
        """Make the samples that were bad on an earlier try bad for the same reason."""
        failures, start = dict(self._outcomes.failures), 0
        for number, table in enumerate(tables):
            self._check(number, table)
            if reasons := {at - start: why for at, why in failures.items() if 0 <= at - start < len(table)}:
                image = table.inputs["image"]
                table = replace(
                    table, inputs={**table.inputs, "image": _Failing(image.files, image, reasons)}
                )
            self._starts[id(table)] = start
            start += len(table)
            yield table

    def _check(self, number: int, table: SampleTable) -> None:
        """A streamed part that broke off on one try and not on another moves all the rows behind it."""
        ids, known = table.columns["id"].drop_null(), self._outcomes.checksums
        checksum = zlib.crc32(np.from_dlpack(columns.joined(ids)).tobytes()) if len(ids) else 0
        if number == len(known):
            known.append(checksum)
        elif checksum != known[number]:
            raise Error(
                f"{redact(table.name_of(0))}: Ray lost a worker and read this part again, and it had changed "
                "or failed meanwhile, so rows would be lost or repeated. Run the job again."
            )

    def apply(self, table: SampleTable, samples: list[Sample]) -> Sequence[int]:
        places, outcomes, start = super().apply(table, samples), self._outcomes, self._starts[id(table)]
        for index, fault in [(sample.index, sample.fault) for sample in samples if sample.fault]:
            if self._skips and start + index < outcomes.reached and start + index not in outcomes.failures:
                raise Error(
                    f"{redact(table.name_of(index))}: {describe(fault).rstrip('.')}. It was sound before Ray "
                    "lost a worker and read it again, so skipping it now would lose other rows. "
                    "Run the job again."
                )
            outcomes.failures[start + index] = describe(fault)
        outcomes.reached = max(outcomes.reached, start + samples[-1].index + 1)
        return places
