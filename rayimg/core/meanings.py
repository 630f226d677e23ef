"""What the values in a table's own pixels mean, as its columns `photometric` and `nodata` say."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import FilePicture, Picture
from rayimg.core.samples import Files, Input
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns

# The meanings that an array's shape does not show, each with the channels that it has.
_UNUSUAL = {"inverted": 1, "inverted+alpha": 2, "indexed": 1, "bands": 0, "bands+alpha": 0}


def image_input(listing: Listing) -> Input:
    own = listing.carried
    if not listing.has_own_pixels or own is None or not {"photometric", "nodata"} <= set(own.column_names):
        return Files(listing.files)
    try:
        stated = own.select(["photometric", "nodata"]).cast(_STATED)
    except pa.ArrowException:  # the user's own columns of those names
        return Files(listing.files)
    if stated["nodata"].null_count == len(own) and _UNUSUAL.keys().isdisjoint(
        stated["photometric"].unique().to_pylist()
    ):
        return Files(listing.files)
    return _Described(listing.files, stated)


_STATED = pa.schema({"photometric": pa.string(), "nodata": pa.float64()})


@dataclass(frozen=True)
class _Described(Input):
    stated: pa.Table

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, files=self.files.take(indices), stated=columns.take(self.stated, indices))

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        return Files(self.files).permutation(random, count)

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        stated = zip(*self.stated.to_pydict().values(), strict=True)
        with closing(reader.pictures(self.files)) as chunks:
            for chunk in chunks:
                for picture, (meaning, nodata) in zip(chunk, stated, strict=False):
                    _describe(picture, meaning, nodata)
                yield chunk


def _describe(picture: Picture, meaning: str, nodata: float | None) -> None:
    header = picture.header
    if isinstance(picture, FilePicture) and not header.medical:
        fits = _UNUSUAL.get(meaning) in (0, header.shape[-1])
        picture.header = replace(
            header,
            photometric=meaning if fits else header.photometric,
            nodata=header.nodata if nodata is None else nodata,
        )
