"""`stitch` runs a model over a Loader's batches, and gives a prediction on each source picture's own grid."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg.core import assemble
from rayimg.core.assemble import Column, Rows
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_rows
from rayimg.core.samples import SampleTable
from rayimg.errors import BadFile, Error, redact, warn
from rayimg.features.tiles.grid import Tiles
from rayimg.features.tiles.inputs import ByPicture
from rayimg.job import Job
from rayimg.options import Options
from rayimg.progress import progress_bar
from rayimg.sources.streams import as_stream
from rayimg.table.image import IMAGE, packed_column
from rayimg.table.schema import GEOMETRY, VECTOR
from rayimg.threads import Pool
from rayimg.training.batches import BatchMaker
from rayimg.training.canvas import Canvas
from rayimg.training.loader import Loader

# Beside the listed columns, these say which file a row came from. The others describe one tile or its pixels.
_OF_SOURCE = ("path", "paths", "series_uid", "format", "file_bytes", "width", "height", "depth")
_OF_TILE = ("region", "tissue")


def stitch(loader: Loader, predict: Callable[[Any], Any], scores: bool = False) -> pa.RecordBatchReader:
    """Give a stream with a prediction for each of the loader's pictures, on that picture's own grid.

    `predict` takes a batch's `image` and gives (N, K, …) scores of the same size. Those of overlapping tiles
    are blended with Gaussian weights, and taken back through `size`, `resample` and `orient`. `image` then
    holds the best class of each voxel or, with `scores`, the K scores as float32.

    >>> tiles = rayimg.Tiles((16, 16, 16), stride=8, edge="shift")
    >>> loader = rayimg.Loader("imagesTs", 2, tiles=tiles, resample=(1, 1, 1))
    >>> predictions = rayimg.stitch(loader, lambda image: np.concatenate([100 - image, image - 100], axis=1))
    >>> saved = rayimg.save(predictions, "predicted", "nifti", name="{stem}")

    `predict` may be a torch module, in `eval()` mode. The loader may not shuffle, or leave any pixel unseen.
    """
    if not isinstance(loader, Loader):
        raise checks.refuse("stitch's loader", loader, "a rayimg.Loader")
    if not callable(predict):
        raise checks.refuse("predict", predict, "a function from a batch's `image` to (N, K, …) scores")
    job, maker, batch_size, tiles = loader._for_stitching()
    _refuse_unseen(job.options, tiles)
    stitcher = _Stitcher(job, maker, batch_size, predict, checks.flag("scores", scores))
    return as_stream(stitcher.schema, stitcher.batches)


def _refuse_unseen(options: Options, tiles: Tiles | None) -> None:
    """Gaps between the tiles that a table lists show only when a picture is finished."""
    fit, cause = options.fit, ""
    if not isinstance(fit, str) or (options.size and fit == "crop"):
        cause = 'its `fit` crops. Use "stretch" or "pad", or `tiles`'
    elif tiles and tiles.edge == "drop":
        cause = 'its tiles have edge="drop". Give Tiles(edge="shift")'
    elif tiles and np.greater(tiles.stride or 0, tiles.size).any():
        cause = "its tiles leave gaps. Give a `stride` no larger than their size"
    elif tiles and tiles.tissue:
        cause = "`tissue` leaves out tiles. Drop that"
    if cause:
        raise Error(f"This Loader leaves part of a picture unseen, so stitch cannot predict it: {cause}.")


class _Stitcher:
    def __init__(
        self, job: Job, maker: BatchMaker, batch_size: int, predict: Callable[[Any], Any], keeps_scores: bool
    ) -> None:
        self._job = replace(job, spec=job.spec.with_codec(geometry=True))
        self._maker, self._batch_size = maker, batch_size
        self._predict, self._keeps_scores = predict, keeps_scores
        self._columns = [one for one in job.spec.columns if _is_of_source(one)]
        self._geometry = [pa.field(name, VECTOR) for name in GEOMETRY]
        if any(one.field.name == "positions" for one in job.spec.columns):  # for slices with uneven gaps
            self._geometry.append(pa.field("positions", pa.list_(VECTOR)))
        fields = [*(one.field for one in self._columns), *self._geometry]
        self.schema = pa.schema([*fields, pa.field("image", IMAGE)])

    def batches(self) -> Iterator[pa.RecordBatch]:
        job, policy = self._job, ErrorPolicy(self._job.spec.on_error)
        storage, total = job.storage(), None if job.streamed else len(job.samples)
        tables = (
            job.streamed.tables(storage, self._batch_size) if job.streamed else (one for one in [job.samples])
        )
        with (
            closing(tables),
            closing(read_rows(tables, job.spec, storage, policy, self._batch_size, sys.maxsize)) as found,
            progress_bar(job.options.progress, total, job.spec.unit) as advance,
            Pool(job.spec.threads) as pool,
        ):
            table, canvas = None, None
            for rows in found:
                if rows.table is not table:
                    table, (firsts, lasts) = rows.table, _spans(rows.table)
                for place, (sample, scores) in enumerate(zip(rows.samples, self._scores(rows), strict=True)):
                    try:
                        if sample.index == firsts[sample.index]:
                            canvas, seen = Canvas(sample, len(scores), job.options, self._keeps_scores), 0
                        # A picture with a bad tile gives no row. `on_error` has dealt with that tile.
                        if canvas is None or seen != sample.index - firsts[sample.index]:
                            canvas = None
                            continue
                        canvas.add(sample, scores)
                        seen += 1
                        if sample.index == lasts[sample.index]:
                            row, canvas = [self._row(rows, place, canvas, pool)], None
                            yield row.pop()  # not held here, so that its memory is free once it is dropped
                    except BadFile as refusal:
                        raise Error(f"{redact(table.name_of(sample.index))}: {refusal}.") from None
                advance(len(rows.samples))
        policy.report(warn)

    def _scores(self, rows: Rows) -> np.ndarray:
        image = self._maker.batch([self._maker.part(rows)])["image"]
        scores, sides = _call(self._predict, image), rows.samples[0].plan.layout[0][:-1]
        if scores.dtype.kind not in "biuf" or (scores.shape[:1], scores.shape[2:]) != ((len(image),), sides):
            gave = f"{scores.dtype} of shape {scores.shape}" if scores.ndim else "no array"
            raise Error(
                f"`predict` must give scores of shape ({len(image)}, K, {', '.join(map(str, sides))}) for "
                f"this batch, with one channel for each of K classes, but gave {gave}."
            )
        if scores.shape[1] < 2 - self._keeps_scores:
            raise Error(
                "`predict` gave fewer than two channels, so there is no best class. Pass scores=True, "
                "or give a score for each class, the background too."
            )
        return scores.astype(np.float32, copy=False)

    def _row(self, rows: Rows, place: int, canvas: Canvas, pool: Pool) -> pa.RecordBatch:
        image, geometry = canvas.on_source(pool.share), canvas.source.geometry
        arrays = [one.make(rows, one.field).slice(place, 1) for one in self._columns]
        arrays += [pa.array([geometry and getattr(geometry, one.name)], one.type) for one in self._geometry]
        data, starts = pa.py_buffer(image.reshape(-1).view(np.uint8)), np.array([0, image.nbytes])
        pixels = packed_column(data, starts, [(image.shape, image.dtype)])
        return pa.RecordBatch.from_arrays([*arrays, pixels], schema=self.schema)


def _is_of_source(column: Column) -> bool:
    name = column.field.name
    return name in _OF_SOURCE or (column.make is assemble.listed and name not in _OF_TILE)


def _spans(table: SampleTable) -> tuple[np.ndarray, np.ndarray]:
    """Give for each row the first and the last row of its picture."""
    image = table.inputs["image"]
    owners = image.owners if isinstance(image, ByPicture) else np.arange(len(table))
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    if len(starts) > len(np.unique(owners)):
        raise Error(
            f"{table.source} mixes the tiles of several pictures, and stitch holds one picture at a time. "
            "Sort its rows by `path`."
        )
    counts = np.diff(starts, append=len(owners))
    return starts.repeat(counts), (starts + counts - 1).repeat(counts)


def _call(predict: Callable[[Any], Any], image: Any) -> np.ndarray:
    """A torch module gets a tensor on its own device, and no gradients are kept."""
    torch = sys.modules.get("torch")
    if torch and isinstance(predict, torch.nn.Module):
        image, weight = torch.as_tensor(image), next(predict.parameters(), None)
        image = image if weight is None else image.to(weight.device, weight.dtype)
    with torch.no_grad() if torch else nullcontext():
        scores = predict(image)
    return np.asarray(scores.detach().float().cpu() if torch and torch.is_tensor(scores) else scores)
