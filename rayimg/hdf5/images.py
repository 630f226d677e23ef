"""Write the patches of a table or Dataset of images."""

from __future__ import annotations

import os
from array import array
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rayimg.checks import one_of, whole_number
from rayimg.errors import Error, warn
from rayimg.hdf5.annotations import check_names
from rayimg.hdf5.cutting import Cutter, Result
from rayimg.hdf5.encode import TASK_BYTES
from rayimg.hdf5.labels import LABEL_DTYPE
from rayimg.hdf5.pieces import Piece
from rayimg.hdf5.store import Store
from rayimg.pixels.patches import EDGES, Edge
from rayimg.progress import progress_bar
from rayimg.results import rows as results
from rayimg.results.meaning import MaskNumbering
from rayimg.results.rows import is_dataset, record_batches
from rayimg.threads import Pool

_CLUSTER_TASK_BYTES = 16 << 20  # each task sends a float64 sum over the network, so these are longer
_ROWS_HELD = 1 << 14  # of origins, between writes


def write(
    images: Any,
    path: str | os.PathLike[str],
    patch: Sequence[int] | None = (65, 65),
    stride: int | Sequence[int] | None = None,
    keep: Callable[[np.ndarray], Any] | None = None,
    dtype: DTypeLike | None = None,
    level: int = 6,
    append: bool = False,
    overwrite: bool = False,
    *,
    edge: Edge | None = None,
    columns: Sequence[str] | None = None,
    layout: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> int:
    """Cut the result of `load`, `read` or `stream` into patches, store them all or none, and count them.

    >>> rayimg.hdf5.write(rayimg.stream("photos", size=130, mode="RGB"), "patches.h5", patch=(65, 65))
    192

    A `mask` column is cut with the images, and kept as /masks. A stream or Dataset needs constant memory.

    Args:
        patch: (height, width), which cuts a volume slice by slice; (depth, height, width) for blocks of a
            volume; or None for whole images.
        stride: The step between patches; by default their size.
        edge: "drop", "pad" or "shift", as for `Tiles`. By default "shift" with masks, and else "drop".
            Medical images are padded with their least value, and other images and masks with 0.
        keep: Given each (H, W, C) patch before any cast; those for which it is false are dropped.
        columns: Other columns to keep under /columns, with a value for each patch.
        dtype, level, append, overwrite, layout, threads: As for `Writer`.
    """

    sizes, steps = _check_grid(patch, stride)
    edge = None if edge is None else one_of(*EDGES)("edge", edge)
    names = check_names(columns)
    if keep is not None and not callable(keep):
        raise Error(f"keep must be a function from a patch to True or False, not {keep!r}.")
    threads = None if threads is None else whole_number("threads", threads)
    with closing(Store(path, dtype, level, layout, append, overwrite)) as store:
        results.require_columns(images, ["image", *names], "rayimg.hdf5.write")
        with store.transaction(), progress_bar(progress, results.known_rows(images), "images") as advance:
            intake = _Intake(store)
            cutter = Cutter(sizes, steps, edge, keep, names, store.encoder)
            with closing(_cut(images, cutter, threads)) as finished:
                for result in finished:
                    intake.take(result)
                    advance(sum(piece.is_first for piece in result.pieces))
            count = intake.finish(sizes)
    if intake.problems:
        warn(f"{store.path}: {intake.describe_problems(sizes)}.")
    return count


def _check_grid(patch: Any, stride: Any) -> tuple[tuple[int, ...] | None, tuple[int, ...] | None]:
    if patch is None:
        if stride is not None:
            raise Error("stride needs a patch, and patch=None stores whole images. Drop one of the two.")
        return None, None
    if np.shape(patch) not in ((2,), (3,)):
        raise Error(f"patch must be (height, width), (depth, height, width) or None, not {patch!r}.")
    stride = patch if stride is None else [stride] * len(patch) if np.ndim(stride) == 0 else stride
    if np.shape(stride) != np.shape(patch):
        raise Error(f"stride must be one number, or as many as patch has, not {stride!r}.")
    sizes = tuple(whole_number("Each size in patch", size) for size in patch)
    return sizes, tuple(whole_number("Each step in stride", step) for step in stride)


def _cut(images: Any, cutter: Cutter, threads: int | None) -> Generator[Result, None, None]:

    if is_dataset(images):
        from rayimg.ray.dataset import map_blocks

        yield from map_blocks(
            images, lambda block: cutter.run_all(record_batches(block), _CLUSTER_TASK_BYTES)
        )
        return
    with Pool(threads) as pool:
        tasks = (task for batch in record_batches(images) for task in cutter.plan(batch, TASK_BYTES))
        yield from pool.map(cutter.run, tasks)


class _Intake:
    """Stores results as they come, with their origins. Labels wait until every class has been seen."""

    def __init__(self, store: Store) -> None:
        self._store, self._first_row = store, store.rows
        self._numbering = MaskNumbering()
        self.problems: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._keys: dict[tuple[str, int | None], int] = {}  # each distinct (label, label_id), numbered
        self._key_of_row = array("i")
        self._path_count = 0
        self._index_of_row: int | None = None  # of the current row's path, once that has given a patch
        self._tiled: dict[str, int] = {}  # the index of each path whose rows are regions
        self._paths: list[str] = []
        self._path_index = array("i")
        self._corners: list[np.ndarray] = []

    def take(self, result: Result) -> None:
        if result.packed and result.packed.chunks:
            self._store.add(result.packed, result.annotations, result.name)
        for piece in result.pieces:
            self._note(piece)
        if len(self._path_index) >= _ROWS_HELD:
            self._write_origins()

    def finish(self, patch: tuple[int, ...] | None) -> int:
        """Write the labels, and count the new patches. One part of a longer job may rightly have none."""
        store = self._store
        if store.rows == self._first_row and (self.problems or not store.rows):
            cause = "there are no rows" if not self._keys else "`keep` dropped every patch"
            if self.problems:
                advice = (
                    "`patch` against the images' sizes"
                    if self.problems["too small"]
                    else "`error` and `mask`"
                )
                cause = f"{self.describe_problems(patch)}. Check {advice}"
            outcome = (
                "written" if not os.path.exists(store.path) else "replaced" if store.is_new else "changed"
            )
            raise Error(f"{store.path} was not {outcome}, since no patch was cut: {cause}.")
        if store.is_growing:
            self._write_origins()
            labels = self._number_keys()[np.asarray(self._key_of_row)]
            with store.editing() as nodes:
                nodes.write_labels(self._first_row, labels)
        return store.rows - self._first_row

    def describe_problems(self, patch: tuple[int, ...] | None) -> str:
        wording = {
            "too small": f"smaller than the patch {patch}",
            "no pixels": "with no pixels",
            "no mask": "with no mask",
        }
        parts = [
            f"{count:,} image{'s' * (count > 1)} {wording[problem]}, such as {self._examples[problem]}"
            for problem, count in self.problems.items()
        ]
        return f"no patches came from {', or from '.join(parts)}"

    def _note(self, piece: Piece) -> None:
        if piece.mask_names:
            self._numbering.check(piece.mask_names, piece.path)
        if piece.problem:
            self.problems[piece.problem] += 1
            self._examples.setdefault(piece.problem, piece.name)
        key = self._keys.setdefault((piece.label, piece.label_id), len(self._keys))
        if piece.is_first:
            self._index_of_row = self._tiled.get(piece.path) if piece.path else -1
        if count := len(piece.corners):
            if self._index_of_row is None:
                self._paths.append(piece.path)
                self._index_of_row, self._path_count = self._path_count, self._path_count + 1
                if piece.region is not None:
                    self._tiled[piece.path] = self._index_of_row
            self._path_index.extend([self._index_of_row] * count)
            self._key_of_row.extend([key] * count)
            self._corners.append(piece.corners)

    def _write_origins(self) -> None:
        if self._corners:
            start, corners = self._store.rows - len(self._path_index), np.concatenate(self._corners)
            index = np.asarray(self._path_index)
            with self._store.editing() as nodes:
                earlier = nodes.path_count - (self._path_count - len(self._paths))  # from other writes
                nodes.write_origins(start, np.where(index < 0, -1, index + earlier), corners, self._paths)
            self._paths, self._path_index, self._corners = [], array("i"), []

    def _number_keys(self) -> np.ndarray:
        """Keep the table's own numbering where it fits, so that stores made apart agree."""
        classes = self._store.classes
        classes.note(np.array([number for name, number in self._keys if not name and number is not None]))
        pairs = [(name, number) for name, number in self._keys if name]
        seen = {name: number for name, number in pairs if number is not None}
        if len(seen) == len(pairs):  # else the user rewrote `label` and left `label_id` behind
            classes.adopt(seen)
        classes.add(sorted({name for name, _ in pairs}))
        numbers = [classes.numbers[name] if name else -1 if n is None else n for name, n in self._keys]
        return np.array(numbers, LABEL_DTYPE)
