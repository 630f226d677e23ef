"""Cut batches of images into finished chunks, in tasks of a bounded size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.hdf5.annotations import Annotations, Values, to_values
from rayimg.hdf5.encode import Encoder, Packed
from rayimg.hdf5.pieces import Piece, rows_of
from rayimg.pixels.patches import PatchGrid, least_pixel, stacked_windows
from rayimg.table.arrays import has_masks

_MOST_PIECES = 1024  # in a task, however little they hold


class _Span(NamedTuple):
    """Stands for the patches `start` to `stop` of one image."""

    piece: Piece
    grid: PatchGrid
    image: np.ndarray
    mask: np.ndarray | None
    fill: object
    start: int
    stop: int


@dataclass
class CutTask:
    """Holds pieces whose patches share a shape and dtype, as do their masks."""

    batch: pa.RecordBatch
    pieces: list[Piece] = field(default_factory=list)
    spans: list[_Span] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    pieces: list[Piece]
    packed: Packed | None  # None if no row had pixels
    name: str = ""  # of an image with such patches
    annotations: Annotations = field(default_factory=Annotations)


@dataclass(frozen=True)
class Cutter:
    patch: tuple[int, ...] | None
    stride: tuple[int, ...] | None
    edge: str | None
    keep: Callable[[np.ndarray], Any] | None
    columns: tuple[str, ...]
    encoder: Encoder

    def plan(self, batch: pa.RecordBatch, task_bytes: int) -> Iterator[CutTask]:
        """Share a large image among tasks, and gather small ones into one."""
        task, room, kind = CutTask(batch), task_bytes, None
        edge = self.edge or ("shift" if has_masks(batch) else "drop")
        for piece, image, mask in rows_of(batch):
            if len(task.pieces) >= _MOST_PIECES:
                yield task
                task, room = CutTask(batch), task_bytes
            if image is None:
                task.pieces.append(piece)
                continue
            grid = self._grid(image, piece, edge)
            count, dtype = grid.count, self.encoder.dtype or image.dtype
            size = max(64, math.prod(self._shape(image)) * dtype.itemsize)
            is_colour = image.shape[-1] in (3, 4) and image.dtype == np.uint8
            fill = least_pixel(image, is_colour) if piece.is_medical and grid.is_padded else 0
            piece.problem = "" if count else "too small"
            kinds = [(self._shape(one), one.dtype) for one in (image, mask) if one is not None]
            start, earlier_kind, kind = 0, kind, kinds
            while piece.is_first or start < count:
                if task.spans and (room < size or (piece.is_first and kind != earlier_kind)):
                    yield task
                    task, room = CutTask(batch), task_bytes
                stop = min(count, start + max(1, room // size))
                task.pieces.append(piece)
                task.spans.append(_Span(piece, grid, image, mask, fill, start, stop))
                room, start, piece = room - (stop - start) * size, stop, piece.following()
        if task.pieces:
            yield task

    def run(self, task: CutTask) -> Result:
        if not task.spans:
            return Result(task.pieces, None)
        cuts = [(span.piece.name, *self._cut(span)) for span in task.spans]
        cuts = [cut for cut in cuts if len(cut[1])] or cuts[:1]
        packed = _pack(self.encoder, [(name, patches) for name, patches, _ in cuts])
        masks = [(f"the mask of {name}", mask) for name, _, mask in cuts if mask is not None]
        packed_masks = _pack(self.encoder.for_masks(), masks) if masks else None
        return Result(task.pieces, packed, cuts[0][0], Annotations(packed_masks, self._values(task)))

    def run_all(self, batches: Iterable[pa.RecordBatch], task_bytes: int) -> Iterator[Result]:
        return (self.run(task) for batch in batches for task in self.plan(batch, task_bytes))

    def _grid(self, image: np.ndarray, piece: Piece, edge: str) -> PatchGrid:
        if not 3 <= image.ndim <= 5 or (self.patch and len(self.patch) >= image.ndim):
            raise Error(
                f"{self.encoder.path}: {piece.name} has shape {image.shape}, which patch={self.patch} cannot "
                "cut. Pass (height, width) for pictures, or (depth, height, width) for volumes alone."
            )
        return PatchGrid(image.shape[:-1], self.patch or image.shape[:-1], self.stride, edge)

    def _shape(self, image: np.ndarray) -> tuple[int, ...]:
        """Give the shape of one patch."""
        return (*self.patch, image.shape[-1]) if self.patch else image.shape

    def _patches(
        self, image: np.ndarray, grid: PatchGrid, corners: np.ndarray, fill: object = 0
    ) -> np.ndarray:
        return stacked_windows(image, corners, grid.extent, fill).reshape(len(corners), *self._shape(image))

    def _cut(self, span: _Span) -> tuple[np.ndarray, np.ndarray | None]:
        piece, grid, image, mask, fill, start, stop = span
        corners = grid.corners(start, stop)
        patches = self._patches(image, grid, corners, fill)
        if self.keep is not None:
            patches.flags.writeable = False
            kept = np.array([self._keeps(patch, piece) for patch in patches], bool)
            corners, patches = corners[kept], patches[kept]
        piece.place(corners, image.shape, grid.extent[-1])
        return patches, None if mask is None else self._patches(mask, grid, corners)

    def _keeps(self, patch: np.ndarray, piece: Piece) -> bool:
        assert self.keep is not None
        verdict = self.keep(patch)
        if verdict is None or np.size(verdict) != 1:
            raise Error(
                f"keep must return True or False, but gave {type(verdict).__name__} for {piece.name}."
            )
        return bool(verdict)

    def _values(self, task: CutTask) -> dict[str, Values]:
        if not self.columns:
            return {}
        rows = np.array([piece.row for piece in task.pieces])
        counts = np.bincount(rows - rows[0], [len(piece.corners) for piece in task.pieces]).astype(np.int64)
        values, part = {}, task.batch.slice(rows[0], len(counts))
        for name in self.columns:
            what = f"{self.encoder.path}: the column {name!r}"
            if name not in part.schema.names:  # a frame's column that Arrow cannot hold
                raise Error(
                    f"{what} is absent from some rows, or has values of mixed types. Give it one type."
                )
            values[name] = to_values(part[name], counts, what)
        return values


def _pack(encoder: Encoder, parts: list[tuple[str, np.ndarray]]) -> Packed:
    name, patches = parts[0]
    if not len(patches):  # an image that gives nothing cannot disagree with the store
        return Packed(patches.shape[1:], encoder.dtype or patches.dtype.newbyteorder("="), [], None)
    try:
        return encoder.pack(np.concatenate([part for _, part in parts]) if len(parts) > 1 else patches, name)
    except Error:
        for name, patches in parts:  # to name the image at fault
            encoder.pack(patches, name)
        raise
