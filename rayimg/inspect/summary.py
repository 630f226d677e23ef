"""Sum up a set of images in one pass."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import Error, redact, warn
from rayimg.inspect.report import Summary
from rayimg.results import rows as results
from rayimg.results.cells import FOR_PIXELS, pixels, split_scene, texts, values
from rayimg.results.meaning import MEANING_COLUMNS, Meanings
from rayimg.sources.listing.scenes import MARK
from rayimg.table.arrays import dtype_name
from rayimg.table.schema import LAYOUT_KEY

_NAMES = ("format", "label", "dtype", "split")
_SIZES = ("width", "height", "depth", "channels")
_HASHES = ("sha256", "phash")
_COLUMNS = (*_NAMES, *_HASHES, *FOR_PIXELS, *MEANING_COLUMNS, "file_bytes", "region", "box_labels")
_Kind = tuple[str, int, str]  # dtype, channels and photometric
_Alike = dict[tuple[_Kind, float | None], list[np.ndarray]]  # by their nodata too
_EXAMPLES = 20
_CHUNK_VALUES = 1 << 16  # as float64, they stay in the processor's cache


def summarize(images: Any, *, threads: int | None = None, progress: bool | None = None) -> Summary:
    """Count formats, splits, labels, boxes, sizes and errors, and measure each channel's mean and std.

    `images` is the result of `load`, `read`, `stream` or `scan`, or a frame made from one. A Dataset is
    summed up on its cluster. Print the result, display it in a notebook, or call its `to_dict()`.

    >>> facts = rayimg.summarize(rayimg.read("photos", mode="RGB")).to_dict()
    >>> facts["count"], facts["labels"]["star"], len(facts["mean"])
    (48, 12, 3)

    The dict has these keys:
        count, file_bytes, unlabelled: Totals. A file of many tiles counts once in `file_bytes`.
        formats, labels, dtypes, channels: A count for each value.
        layout, splits, boxes: What a dataset's layout gave.
        width, height, depth: The `min`, `median` and `max`, as stored.
        pixels: Each channel's `mean`, `std`, `min` and `max`, for each kind of image. NaN, infinities and
            no-data are left out, and counted in `not_finite` and `nodata`.
        mean, std: Those of `pixels` if all images are of one kind, as with `mode="RGB"`, and else None.
        duplicates: For each hash column, how many rows repeat an earlier one.
        errors, error_examples: How many rows are bad, and the first 20.
    """
    total = _Totals()
    with results.progress(images, progress) as advance:
        for part in results.map_batches(images, _totals, threads, _COLUMNS):
            total.merge(part)
            advance(part.rows)
    if total.has_rounded_phash:
        total.hashes.pop("phash", None)
        warn(
            "Duplicates by phash are not counted: pandas or NumPy has rounded it to floats, as they do "
            "beside nulls. Drop the bad rows first, or stay in Arrow."
        )
    return Summary(total.facts())


class _Totals:
    def __init__(self) -> None:
        self.rows = self.errors = self.file_bytes = 0
        self.has_rounded_phash = False
        self.layout: str | None = None
        self.counts: defaultdict[str, Counter] = defaultdict(Counter)
        self.moments: dict[_Kind, Moments] = {}  # a mean over unlike kinds would mean nothing
        self.examples: list[dict[str, str | None]] = []
        self.hashes: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self.cut_files: dict[str, tuple[int, str | None]] = {}  # tiles and scenes repeat bytes and sha256

    def merge(self, other: _Totals) -> None:
        self.rows += other.rows
        self.layout = self.layout or other.layout
        self.errors += other.errors
        self.has_rounded_phash |= other.has_rounded_phash
        self.file_bytes += other.file_bytes
        self.cut_files |= other.cut_files
        self.examples += other.examples[: _EXAMPLES - len(self.examples)]
        for name, counts in other.counts.items():
            self.counts[name].update(counts)
        for kind, moments in other.moments.items():
            self.moments.setdefault(kind, Moments(kind[1])).merge(moments)
        for name, parts in other.hashes.items():
            self.hashes[name] += parts

    def facts(self) -> dict[str, Any]:
        counts = self.counts
        commonest_first = sorted(self.moments.items(), key=lambda item: (-item[1].images, item[0]))
        kinds = [_pixel_facts(*kind, moments) for kind, moments in commonest_first]
        hashes = {name: np.concatenate(parts) for name, parts in self.hashes.items()}
        if digests := [digest for _, digest in self.cut_files.values() if digest]:
            hashes["sha256"] = np.append(hashes["sha256"], np.array(digests, "S32"))
        return {
            "count": self.rows,
            "file_bytes": self.file_bytes + sum(size for size, _ in self.cut_files.values()),
            "layout": self.layout,
            "splits": _ranked(counts["split"]),
            "boxes": _ranked(counts["box_labels"]),
            "formats": _ranked(counts["format"]),
            "labels": dict(sorted((name, n) for name, n in counts["label"].items() if name is not None)),
            "unlabelled": counts["label"][None],
            "dtypes": _ranked(counts["dtype"]),
            "channels": _ranked(counts["channels"]),
            **{name: _spread(counts[name]) for name in ("width", "height", "depth")},
            "mean": kinds[0]["mean"] if len(kinds) == 1 else None,
            "std": kinds[0]["std"] if len(kinds) == 1 else None,
            "pixels": kinds,
            "duplicates": {name: len(found) - len(np.unique(found)) for name, found in hashes.items()},
            "errors": self.errors,
            "error_examples": self.examples,
        }


def _totals(batch: pa.RecordBatch) -> _Totals:
    present = batch.schema.names
    if not present:
        raise Error("rayimg.summarize found none of rayimg's columns. Pass the result of load, read or scan.")
    totals = _Totals()
    totals.rows = len(batch)
    totals.layout = (batch.schema.metadata or {}).get(LAYOUT_KEY, b"").decode() or None
    for labels in values(batch, "box_labels"):
        if isinstance(labels, list):
            totals.counts["box_labels"].update(map(str, labels))
    paths = texts(batch, "path")
    has_parts = "region" in present or MARK in "".join(filter(None, paths))
    files = _without_cut_files(batch, totals) if has_parts and "path" in present else batch
    totals.file_bytes = sum(_numbers(files, "file_bytes"))
    for name in _NAMES:
        totals.counts[name].update(texts(batch, name))
    for name in _SIZES:
        totals.counts[name].update(_numbers(batch, name))
    if "sha256" in present:
        totals.hashes["sha256"].append(np.array([text for text in texts(files, "sha256") if text], "S32"))
    if "phash" in present and pa.types.is_floating(batch["phash"].type):
        totals.has_rounded_phash = True
    elif "phash" in present:
        totals.hashes["phash"].append(np.array(_numbers(batch, "phash"), np.uint64))
    alike: _Alike = defaultdict(list)
    meanings = Meanings(batch)
    for row, (path, (array, error)) in enumerate(zip(paths, pixels(batch), strict=True)):
        if error:
            totals.errors += 1
            if len(totals.examples) < _EXAMPLES:
                totals.examples.append({"path": path and redact(path), "error": redact(error)})
        if array is not None and array.size:
            meaning = meanings.of(row, array)
            alike[(dtype_name(array.dtype), array.shape[-1], meaning.photometric), meaning.nodata].append(
                array
            )
            if "width" not in present:
                for name, size in zip(("depth", "height", "width"), (1, *array.shape)[-4:-1], strict=True):
                    totals.counts[name][size] += 1
            if "image" not in present:  # decoded here, so not to be held
                _measure(totals, alike)
    _measure(totals, alike)
    return totals


def _without_cut_files(batch: pa.RecordBatch, totals: _Totals) -> pa.RecordBatch:
    """Give the sizes and hashes of whole files. Note those of tiles and scenes in `totals`, once a file."""
    paths, sizes, digests = texts(batch, "path"), values(batch, "file_bytes"), texts(batch, "sha256")
    whole = []
    for row, (path, region) in enumerate(zip(paths, values(batch, "region"), strict=True)):
        file, scene = split_scene(path)
        if file and (scene or results.region_of(region)) and sizes[row] and sizes[row] == sizes[row]:
            totals.cut_files[file] = int(sizes[row]), digests[row]
        else:
            whole.append(row)
    return pa.record_batch(
        {"file_bytes": [sizes[row] for row in whole], "sha256": [digests[row] for row in whole]}
    )


def _measure(totals: _Totals, alike: _Alike) -> None:
    while alike:
        (kind, nodata), images = alike.popitem()
        totals.moments.setdefault(kind, Moments(kind[1])).add(images, nodata)


def _numbers(batch: pa.RecordBatch, name: str) -> list[int]:
    """List a column's numbers without the nulls, which come as NaN from pandas and Ray."""
    return [int(value) for value in values(batch, name) if value is not None and value == value]


def _ranked(counts: Counter) -> dict[Any, int]:
    known = ((name, count) for name, count in counts.items() if name is not None)
    return dict(sorted(known, key=lambda item: (-item[1], item[0])))


def _spread(counts: Counter[int]) -> dict[str, int] | None:
    if not counts:
        return None
    sizes = sorted(counts)
    done = np.cumsum([counts[size] for size in sizes])
    return {"min": sizes[0], "median": sizes[np.searchsorted(done, done[-1] / 2)], "max": sizes[-1]}


def _pixel_facts(dtype: str, channels: int, photometric: str, moments: Moments) -> dict[str, Any]:
    figures = {"mean": moments.mean, "std": moments.std, "min": moments.low, "max": moments.high}
    return {
        "dtype": dtype,
        "channels": channels,
        "photometric": photometric,
        "images": moments.images,
        **{
            name: [value if count else None for value, count in zip(row.tolist(), moments.count, strict=True)]
            for name, row in figures.items()
        },
        "not_finite": moments.not_finite,
        "nodata": moments.nodata,
    }


class Moments:
    def __init__(self, channels: int) -> None:
        self.images = 0
        self.not_finite = self.nodata = 0  # values, which are left out
        self.count, self.mean, self._squares = np.zeros((3, channels))  # squares of distances from the mean
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self._squares / np.maximum(self.count, 1))

    def add(self, images: list[np.ndarray], nodata: float | None = None) -> None:
        self.images += len(images)
        rows = [image.reshape(-1, len(self.count)) for image in images]
        pixels = np.concatenate(rows) if len(rows) > 1 else rows[0]
        step = max(1, _CHUNK_VALUES // len(self.count))
        for start in range(0, len(pixels), step):
            chunk = pixels[start : start + step].T
            planes = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64, "C")
            if nodata is not None and math.isfinite(nodata):
                with np.errstate(over="ignore"):  # compared in the pixels' own type, as it was stored
                    planes[is_blank := chunk == nodata] = np.nan
                self.nodata += (blank := int(is_blank.sum()))
                self.not_finite -= blank
            self._add_planes(planes)

    def merge(self, other: Moments) -> None:
        self.images += other.images
        self.not_finite += other.not_finite
        self.nodata += other.nodata
        self._join(other.count, other.mean, other._squares, other.low, other.high)

    def _add_planes(self, planes: np.ndarray) -> None:
        count = np.full(len(planes), float(planes.shape[1]))
        low, high, missing = planes.min(axis=1), planes.max(axis=1), None
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            missing = ~np.isfinite(planes)
            self.not_finite += int(missing.sum())
            count -= missing.sum(axis=1)
            low = planes.min(axis=1, where=~missing, initial=np.inf)
            high = planes.max(axis=1, where=~missing, initial=-np.inf)
            planes[missing] = 0
        mean = planes.sum(axis=1) / np.maximum(count, 1)
        planes -= mean[:, None]
        if missing is not None:
            planes[missing] = 0
        self._join(count, mean, np.einsum("ij,ij->i", planes, planes), low, high)

    def _join(
        self, count: np.ndarray, mean: np.ndarray, squares: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        """Merge another part's moments, by the pairwise update of Chan, Golub and LeVeque."""
        share, gap = count / np.maximum(self.count + count, 1), mean - self.mean
        self._squares = self._squares + squares + gap**2 * self.count * share
        self.count, self.mean = self.count + count, self.mean + gap * share
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
