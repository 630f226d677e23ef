"""Write patches that are already arrays."""

from __future__ import annotations

import math
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rayimg.checks import whole_number
from rayimg.errors import Error, warn
from rayimg.hdf5.annotations import Annotations
from rayimg.hdf5.encode import TASK_BYTES
from rayimg.hdf5.store import Store
from rayimg.threads import Pool, usable_cpus

_WHAT = "this append"


class Writer:
    """A writer adds arrays to a patch store. Each `append` is stored whole or not at all.

    >>> with rayimg.hdf5.Writer("arrays.h5") as writer:
    ...     writer.append(np.zeros((2, 65, 65, 3), np.uint8), ["cat", "dog"])

    A new store appears, or replaces the old one, at the first `append`. Each call is a commit, so pass a
    hundred or more patches at a time for speed.

    Args:
        dtype: Cast the patches to this, without scaling. Floats may be rounded, and any other change of value
            is an error. None keeps their own.
        level: Of deflate, from 1 to 9; 0 makes a store with no compression.
        layout: The axes as h5py will see them: "NHWC", or "CWHN" for MATLAB and R to see N×H×W×C.
        append, overwrite: What to do if the file exists; one of them is then needed.
        threads: For compression. By default, the CPUs that this process may use.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        dtype: DTypeLike | None = None,
        level: int = 6,
        layout: str | None = None,
        append: bool = False,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> None:
        self._threads = usable_cpus() if threads is None else whole_number("threads", threads)
        self._store = Store(path, dtype, level, layout, append, overwrite)
        # HDF5 calls back into Python, so the file must close before the interpreter does.
        self._close = weakref.finalize(self, self._store.close)

    def append(self, patches: ArrayLike, labels: Any = None) -> None:
        """Add (n, H, W, C) patches, or (n, D, H, W, C). `labels` are names or integers: n, one or None."""
        store = self._store
        try:
            array = np.asarray(patches)
        except ValueError as error:
            raise Error(f"{store.path}: these patches differ in shape, and all must agree.") from error
        if array.shape == (0,):
            return
        if array.ndim not in (4, 5):
            raise Error(
                f"{store.path}: patches must be (n, H, W, C) or (n, D, H, W, C), not {array.shape}. "
                "Pass patch[None] for one patch, or patches[..., None] for grey."
            )
        # Short tasks, so that no thread is left idle for long at the end.
        step = min(TASK_BYTES // max(1, array[:1].nbytes), math.ceil(len(array) / (8 * self._threads)))
        step = max(1, step, TASK_BYTES // 16 // max(1, array[:1].nbytes))
        tasks = [array[first : first + step] for first in range(0, max(1, len(array)), step)]
        with store.transaction(), Pool(self._threads) as pool:
            numbers, start, encoder = store.classes.encode(labels, len(array)), store.rows, store.encoder
            each = pool.map if len(tasks) > 1 else map
            for packed in each(lambda task: encoder.pack(task, _WHAT), tasks):
                store.add(packed, Annotations(), _WHAT)
            with store.editing() as nodes:
                nodes.write_labels(start, numbers)

    def close(self) -> None:
        """Release the file. Every `append` that returned is already in it."""
        self._close()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.close()
        if failure is None and self._store.is_new and os.path.exists(self._store.path):
            warn(f"{self._store.path} was not replaced, since nothing was appended.")
