"""Add finished chunks to an open store, in transactions."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from rayimg.checks import whole_number
from rayimg.errors import Error, MachineError, check_machine
from rayimg.hdf5 import journal
from rayimg.hdf5.annotations import AnnotationNodes, Annotations
from rayimg.hdf5.axes import check_layout
from rayimg.hdf5.claim import Claim, local_path
from rayimg.hdf5.contents import (
    CHUNK_CACHE_BYTES,
    VERSION_ATTRIBUTE,
    Contents,
    damage_explained,
    not_a_store,
    unreadable,
)
from rayimg.hdf5.encode import Encoder, Packed, check_dtype
from rayimg.hdf5.filters import DEFLATE, SHUFFLE
from rayimg.hdf5.journal import signals_deferred
from rayimg.hdf5.labels import Classes
from rayimg.hdf5.nodes import Nodes, check_appendable, create_patches


class Store:
    """Holds the file's lock until `close`. After a failed transaction it is as it was before."""

    def __init__(self, path: Any, dtype: Any, level: int, layout: str | None, append: bool, overwrite: bool):
        self.path = local_path(path)
        if (level := whole_number("level", level, 0)) > 9:
            raise Error(f"level must be from 0 (no compression) to 9, not {level}.")
        self._asked = Encoder(
            self.path, check_dtype(dtype), level, check_layout(layout), level > 0, level > 0
        )
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._file: h5py.File | None = None
        self._io: journal.JournaledFile | None = None
        self._contents: Contents | None = None
        self._nodes: Nodes | None = None
        self._annotations: AnnotationNodes | None = None
        self._closed = True
        try:
            with self._guarded():
                self._claim, self._closed = Claim(self.path, append, overwrite), False
                self._load()
        except BaseException:
            self.close()
            raise

    @property
    def is_new(self) -> bool:
        """Say whether the store has yet to appear under its name."""
        return self._claim.is_new

    @property
    def is_growing(self) -> bool:
        """Say whether `add` was called since the file was opened."""
        return self._nodes is not None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._closed or self._pid != os.getpid():
                raise Error(
                    f"{self.path}: this Writer is closed, or another process's. Open one with append=True."
                )
            try:
                with self._guarded():
                    if self._file is None:
                        self._load()
                    assert self._io is not None
                    self._io.begin()
                classes = list(self.classes.names)
                yield
                with self._guarded():
                    self._commit(self.classes.names != classes)
            except BaseException:
                self._unload()
                raise

    def add(self, packed: Packed, annotations: Annotations, what: str) -> None:
        """Store the patches. Their labels must follow in the same transaction."""
        if self._contents is None:
            self.encoder.check(packed.shape, packed.dtype, what)
            with self._guarded():
                assert self._file is not None
                create_patches(self._file, "data", self.encoder, packed)
                self._file.attrs[VERSION_ATTRIBUTE] = np.int32(2 if annotations else 1)
                self._annotations = AnnotationNodes(self._survey(), self.encoder, annotations)
        assert self._contents is not None and self._annotations is not None
        self.encoder.check(packed.shape, packed.dtype, what)
        self._annotations.check(annotations, what)
        if self._nodes is None:
            self._total = self._contents.recall_sum()  # may take long, so it stays open to Ctrl-C
            with self._guarded():
                self._nodes = Nodes(self._contents)
        with self.editing() as nodes:
            nodes.write_patches(self.rows, packed)
            self._annotations.write(self.rows, annotations, what)
        if packed.total is not None:
            self.rows += len(packed.chunks)
            with np.errstate(invalid="ignore", over="ignore"):
                self._total += packed.total

    @contextmanager
    def editing(self) -> Iterator[Nodes]:
        """Lend the nodes, within a transaction and after `add`."""
        assert self._nodes is not None and self._io is not None
        with self._guarded():
            yield self._nodes
            self._io.check()

    def close(self) -> None:
        if not self._closed and self._pid == os.getpid():  # a forked child leaves its parent's file alone
            with self._guarded():
                self._closed = True
                try:
                    self._unload()
                finally:
                    self._claim.release()

    def _load(self) -> None:
        fd = self._claim.fd
        self.encoder, self.rows = self._asked, 0
        self.classes = Classes(self.path, [], np.zeros(0))
        self._contents = self._nodes = self._annotations = None
        if self.is_new:
            self._io, self._marks_itself_open = journal.JournaledFile(fd, 0), False
            # The oldest format is the one that every MATLAB, R and PyTables reads.
            self._file = h5py.File(self._io, "w", libver=("earliest", "v108"))
            return
        journal.undo(fd)
        superblock = journal.read_superblock(fd)
        if superblock is None:
            raise not_a_store(
                self.path, "it is not an HDF5 file. Choose another name, or pass overwrite=True."
            )
        if superblock.end > os.fstat(fd).st_size:
            raise unreadable(self.path, f"{superblock.end:,} bytes were expected")
        self._io, self._marks_itself_open = journal.JournaledFile(fd, superblock.end), superblock.version >= 3
        with damage_explained(self.path):
            self._file = h5py.File(self._io, "r+", rdcc_nbytes=CHUNK_CACHE_BYTES)
            contents = self._survey()
            check_appendable(contents)
            self._annotations = AnnotationNodes(contents, self.encoder)
            self.classes = Classes(self.path, contents.read_classes(), contents.read_labels())

    def _survey(self) -> Contents:
        self._contents = contents = Contents(self.path, self._file, self._asked.layout)
        filters, dtype = contents.plain_filters() or (), contents.data.dtype.newbyteorder("=")
        if self._asked.dtype is not None and self._asked.dtype != dtype:
            raise Error(f"{self.path} holds {dtype} patches, not dtype={self._asked.dtype}. Leave dtype out.")
        self.rows = contents.rows
        self.encoder = replace(
            self._asked,
            layout=contents.layout.axes,
            shuffle=SHUFFLE in filters,
            deflate=DEFLATE in filters,
            shape=contents.patch_shape,
            stored_dtype=dtype,
        )
        return contents

    def _commit(self, classes_changed: bool) -> None:
        assert self._file is not None and self._io is not None
        if self._nodes is None:  # nothing was added
            self._unload()
            return
        if classes_changed:
            self._nodes.write_classes(self.classes.names)
        assert self._annotations is not None
        self._annotations.finish(self.rows)
        self._nodes.write_mean(self._total / max(1, self.rows), self.rows)
        if self._marks_itself_open:  # the newest format is unreadable until it is closed
            file, self._file = self._file, None
            file.close()
        else:
            self._file.flush()
        self._io.commit()
        self._claim.publish()

    def _unload(self) -> None:
        """Drop whatever is not committed."""
        with self._guarded():
            file, self._file = self._file, None
            try:
                if self._io is not None:
                    self._io.roll_back()
            finally:
                if file is not None:
                    with suppress(OSError, RuntimeError, ValueError):  # its last writes go nowhere
                        file.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Defer signals and explain failures, around everything that may write."""
        with signals_deferred():
            try:
                yield
            except OSError as error:
                failure = f"{self.path} cannot be written: {error.strerror or error}. Nothing was added."
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise MachineError(
                        f"{failure} It is out of disk space or quota. Free some space, then append again."
                    ) from error
                check_machine(error)
                raise Error(f"{failure} Check the path and its permissions.") from error
