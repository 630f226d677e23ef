"""From batches of images to finished chunks, in jobs of a bounded size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rayimg.errors import Error, redact
from rayimg.hdf5.encode import Encoder, Packed
from rayimg.pixels.patches import Grid

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_PIECES = 1024  # in a job, however little they hold


@dataclass
class Piece:
    """A run of one image's patches. Every row gives at least one piece, if only an empty one."""

    path: str
    label: str
    label_id: int | None
    is_first: bool = True
    problem: str = ""  # why the row gives no patches
    corners: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.int32))  # (t, z, y, x) of each

    @property
    def name(self) -> str:
        return redact(self.path) or "an image"


@dataclass
class Job:
    """Pieces whose patches share a shape and dtype."""

    pieces: list[Piece] = field(default_factory=list)
    runs: list[tuple[Piece, Grid, int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    pieces: list[Piece]
    packed: Packed | None  # None if no row had pixels
    name: str = ""  # of an image with such patches


@dataclass(frozen=True)
class Cutter:
    patch: tuple[int, ...] | None
    stride: tuple[int, ...] | None
    keep: Callable[[np.ndarray], Any] | None
    encoder: Encoder

    def plan(self, batch: pa.RecordBatch, job_bytes: int) -> Iterator[Job]:
        """Share a large image among jobs, and gather small ones into one."""
        job, room = Job(), job_bytes
        for piece, image in _rows(batch):
            if len(job.pieces) >= _MOST_PIECES:
                yield job
                job, room = Job(), job_bytes
            if image is None:
                piece.problem = "no pixels"
                job.pieces.append(piece)
                continue
            grid = self._grid(image, piece)
            count, dtype = len(grid), self.encoder.dtype or grid.dtype
            size = max(64, math.prod(grid.patch_shape) * dtype.itemsize)
            piece.problem = "" if count else "too small"
            start = 0
            while piece.is_first or start < count:
                if job.runs and (room < size or _kind(job.runs[0][1]) != _kind(grid)):
                    yield job
                    job, room = Job(), job_bytes
                stop = min(count, start + max(1, room // size))
                job.pieces.append(piece)
                job.runs.append((piece, grid, start, stop))
                room, start = room - (stop - start) * size, stop
                piece = Piece(piece.path, piece.label, piece.label_id, is_first=False)
        if job.pieces:
            yield job

    def run(self, job: Job) -> Result:
        if not job.runs:
            return Result(job.pieces, None)
        parts = [(piece.name, self._cut(piece, grid, start, stop)) for piece, grid, start, stop in job.runs]
        parts = [part for part in parts if len(part[1])] or parts[:1]
        name, patches = parts[0]
        if not len(patches):  # an image that gives nothing cannot disagree with the store
            dtype = self.encoder.dtype or patches.dtype.newbyteorder("=")
            return Result(job.pieces, Packed(patches.shape[1:], dtype, [], None), name)
        try:
            together = np.concatenate([part for _, part in parts]) if len(parts) > 1 else patches
            return Result(job.pieces, self.encoder.pack(together, name), name)
        except Error:
            for name, patches in parts:  # to name the image at fault
                self.encoder.pack(patches, name)
            raise

    def run_all(self, batches: Iterable[pa.RecordBatch], job_bytes: int) -> Iterator[Result]:
        return (self.run(job) for batch in batches for job in self.plan(batch, job_bytes))

    def _grid(self, image: np.ndarray, piece: Piece) -> Grid:
        if image.ndim == 2:  # a transform or a map may have dropped the channel axis
            image = image[..., None]
        if not 3 <= image.ndim <= 5 or (self.patch and len(self.patch) >= image.ndim):
            raise Error(
                f"{self.encoder.path}: {piece.name} has shape {image.shape}, which patch={self.patch} cannot "
                "cut. Pass (height, width) for pictures, or (depth, height, width) for volumes alone."
            )
        return Grid(image, self.patch, self.stride)

    def _cut(self, piece: Piece, grid: Grid, start: int, stop: int) -> np.ndarray:
        if start == stop:
            return np.zeros((0, *grid.patch_shape), grid.dtype)
        corners = grid.corners(start, stop)
        patches = grid.cut(corners)
        if self.keep is not None:
            patches.flags.writeable = False
            kept = np.array([self._keeps(patch, piece) for patch in patches])
            corners, patches = corners[kept], patches[kept]
        piece.corners = np.zeros((len(corners), 4), np.int32)
        piece.corners[:, 4 - corners.shape[1] :] = corners
        return patches

    def _keeps(self, patch: np.ndarray, piece: Piece) -> bool:
        assert self.keep is not None
        verdict = self.keep(patch)
        if verdict is None or np.size(verdict) != 1:
            raise Error(
                f"keep must return True or False, but gave {type(verdict).__name__} for {piece.name}."
            )
        return bool(verdict)


def _kind(grid: Grid) -> tuple[Any, ...]:
    return grid.patch_shape, grid.dtype


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Piece, np.ndarray | None]]:
    from rayimg.table.image import arrays

    paths, labels, label_ids = (
        batch[name].to_pylist() if name in batch.schema.names else [None] * len(batch)
        for name in ("path", "label", "label_id")
    )
    for image, path, label, number in zip(arrays(batch["image"]), paths, labels, label_ids, strict=True):
        if not isinstance(label, str):  # a user's own numbers, or a null, which pandas turns into NaN
            label, number = "", number if label is None or label != label else label
        if isinstance(number, float) and number != number:
            number = None
        if number is not None and not (
            isinstance(number, int | float) and number % 1 == 0 and abs(number) < 2**31
        ):
            raise Error(f"{redact(str(path))}: a label must be a name or a 32-bit integer, not {number!r}.")
        yield Piece(str(path or ""), label, None if number is None else int(number)), image
