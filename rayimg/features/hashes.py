"""`hashes` adds columns that tell equal files, and pictures that look alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg.core.assemble import made
from rayimg.core.products import ValueProduct
from rayimg.core.samples import Sample
from rayimg.core.spec import Spec
from rayimg.core.steps import Feature, Step
from rayimg.options import Options, names
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns

Hash = Literal["sha256", "phash"]


def _hashes(name: str, given: object) -> tuple[str, ...]:
    return tuple(checks.one_of("sha256", "phash")(name, one) for one in checks.names(name, given))


class HashKeywords(TypedDict, total=False):
    """Checks"""

    hashes: Annotated[Hash | Sequence[Hash] | None, names("add sha256, phash or both", _hashes)]


class Hashes(Feature):
    keywords = HashKeywords

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        return map(_AddHash, options.hashes)


@dataclass
class _AddHash(Step):
    name: Hash

    def extend(self, spec: Spec) -> Spec:
        if self.name == "sha256":
            return spec.adding(made(self.name, pa.string(), _Sha256()))
        return spec.adding(made(self.name, pa.uint64(), _Phash()))


class _Sha256(ValueProduct[str]):
    decodes = False

    def value(self, sample: Sample) -> str:
        return sample.image.sha256()

    def column(self, values: list[str | None]) -> pa.Array:
        return columns.strings(values)


class _Phash(ValueProduct[int]):
    reads_stored = True

    def value(self, sample: Sample) -> int:
        from rayimg.pixels.hashes import phash

        if sample.stored is None:
            sample.stored = sample.image.decode()
        return phash(sample.stored, sample.image.header.bits, sample.image.header.nodata)

    def column(self, values: list[int | None]) -> pa.Array:
        return columns.numbers(values, np.uint64)
