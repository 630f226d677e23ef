"""Sum up a set of images in one pass."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import Error, redact, warn
from rayimg.inspect.moments import Moments
from rayimg.inspect.report import Summary
from rayimg.results import rows as results
from rayimg.results.cells import FOR_PIXELS, pixels, texts, values
from rayimg.results.meaning import MEANING_COLUMNS, Meanings
from rayimg.table.image import dtype_name

_NAMES = ("format", "label", "dtype")
_SIZES = ("width", "height", "depth", "channels")
_HASHES = ("sha256", "phash")
_COLUMNS = (*_NAMES, *_HASHES, *FOR_PIXELS, *MEANING_COLUMNS, "file_bytes", "region")
_Kind = tuple[str, int, str]  # dtype, channels and photometric
_Alike = dict[tuple[_Kind, float | None], list[np.ndarray]]  # by their nodata too
_EXAMPLES = 20


def summarize(images: Any, *, threads: int | None = None, progress: bool | None = None) -> Summary:
    """Counts by format and label, sizes, each channel's mean and std, and the errors.

    `images` is the result of `load`, `read`, `stream` or `scan`, or a frame made from one. A Dataset is
    summed up on its cluster. Print the result, display it in a notebook, or call its `to_dict()`.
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
        self.counts: defaultdict[str, Counter] = defaultdict(Counter)
        self.moments: dict[_Kind, Moments] = {}  # a mean over unlike kinds would mean nothing
        self.examples: list[dict[str, str | None]] = []
        self.hashes: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self.cut_files: dict[
            str, tuple[int, str | None]
        ] = {}  # bytes and sha256, which all their tiles repeat

    def merge(self, other: _Totals) -> None:
        self.rows += other.rows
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
    files = _without_cut_files(batch, totals) if "region" in present and "path" in present else batch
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
    for row, (path, (array, error)) in enumerate(zip(texts(batch, "path"), pixels(batch), strict=True)):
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
    """The sizes and hashes of the rows that are whole files. The others' are noted in `totals`, once each."""
    paths, sizes, digests = texts(batch, "path"), values(batch, "file_bytes"), texts(batch, "sha256")
    whole = []
    for row, (path, region) in enumerate(zip(paths, values(batch, "region"), strict=True)):
        if path and results.region_of(region) and sizes[row] and sizes[row] == sizes[row]:
            totals.cut_files[path] = int(sizes[row]), digests[row]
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
    """Without the nulls, which come as NaN from pandas and Ray."""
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
