"""Write to a folder or bucket, in which files appear whole or not at all."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.credentials import without_secrets
from rayimg.errors import Error, MachineError, check_machine, redact
from rayimg.features.exclude.checkpoint import read_outputs
from rayimg.formats.file import File
from rayimg.results import drafts
from rayimg.sources import names
from rayimg.sources.storage.local import temporary_name, written_atomically
from rayimg.sources.storage.retries import conceal
from rayimg.sources.storage.storage import Storage


class Folder:
    """A folder pickles, for use on a cluster. Names in it are relative, with `/` between their parts."""

    def __init__(self, location: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise Error(f"The place to write must be a path or URL, not {location!r}.")
        self.location, self._options = names.absolute(os.fsdecode(location), None), dict(options or {})
        self.is_local = not names.is_url(self.location)
        self._shown, self._marker = without_secrets(self.location), drafts.marker_name()
        self.has_drafts = False  # whether workers may have left some

    def path(self, name: str) -> str:
        return names.join(self._shown, name)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make the folder and mark it for `is_visible`. All writing happens inside this block."""
        with ExitStack() as stack:
            if self.is_local:
                with self._reporting(""):
                    stack.enter_context(drafts.marked(Path(self.location, self._marker)))
            elif not self._locate("")[0].async_impl:
                self.write(self._marker, b"rayimg is writing here")
                stack.callback(self._unmark)
            stack.callback(self._clear_drafts)
            yield

    def exchanging(self) -> AbstractContextManager[tuple[list[bytes], BinaryIO]]:
        """Do as `drafts.exchanging` does. Runs that share a bucket cannot hear of each other."""
        if self.is_local:
            return drafts.exchanging(Path(self.location, self._marker))
        return nullcontext(([], io.BytesIO()))

    def is_visible(self) -> bool:
        """Say whether this machine sees the same folder as the one that is using it."""
        return (not self.is_local and self._locate("")[0].async_impl) or self.has(self._marker)

    def has(self, name: str) -> bool:
        """Say whether the file is there. An empty one does not count: a power cut can leave one."""
        with self._reporting(name), suppress(FileNotFoundError):
            if self.is_local:
                return os.path.getsize(os.path.join(self.location, name)) > 0
            fs, path = self._locate(name)
            return bool(fs.size(path))
        return False

    def read(self, name: str) -> bytes:
        with self._reporting(name):
            fs, path = self._locate(name)
            return fs.cat_file(path)

    def open(self, name: str) -> File:
        """Open a file, of which only the parts that are read are fetched."""
        with self._reporting(name):
            return Storage(self._options).open(names.join(self.location, name))

    def columns(self, shards: Sequence[str], wanted: Sequence[str]) -> Iterator[pa.Table]:
        """Read from each of these Parquet or tar shards the `wanted` columns that it has."""
        storage = Storage(self._options)
        for shard in shards:
            yield from read_outputs(names.join(self.location, shard), wanted, storage)

    def files(self) -> list[str]:
        """Give the names at the top of the folder, in order."""
        with self._reporting(""), suppress(FileNotFoundError):
            if self.is_local:
                return sorted(os.listdir(self.location))
            fs, path = self._locate("")
            fs.invalidate_cache()
            return sorted(name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, detail=False))
        return []

    def draft_name(self) -> str:
        """Make a hidden name. A file that still has it at the end of the run is deleted."""
        return drafts.draft_name(self._marker)

    def rename(self, old: str, new: str) -> None:
        with self._reporting(new):
            if self.is_local:
                os.replace(os.path.join(self.location, old), os.path.join(self.location, new))
            else:
                fs, path = self._locate(old)
                fs.cp_file(path, self._locate(new)[1])
                fs.rm_file(path)

    def _clear_drafts(self) -> None:
        for name in self.files() if self.has_drafts else ():
            if name.startswith(self._marker.removesuffix(".tmp") + "-"):
                fs, path = self._locate(name)
                with self._reporting(""), suppress(FileNotFoundError):
                    fs.rm_file(path)

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as stream:
            stream.write(data)

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """Open a stream whose file takes `name` only if the block ends well."""
        with self._reporting(name):
            if self.is_local:
                draft = os.path.join(self.location, drafts.draft_name(self._marker))
                with written_atomically(os.path.join(self.location, name), draft) as stream:
                    yield stream
                return
            fs, path = self._locate(name)
            if fs.async_impl:  # an object store, where an upload shows only once it is committed
                stream = fs.open(path, "wb", autocommit=False)
                try:
                    with stream:
                        yield stream
                except BaseException:
                    stream.discard()
                    raise
                stream.commit()
                return
            fs.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            partial = self._locate(temporary_name())[1]
            try:
                with fs.open(partial, "wb") as stream:
                    yield stream
                fs.mv(partial, path)
            except BaseException:
                with suppress(OSError):
                    fs.rm_file(partial)
                raise

    def _unmark(self) -> None:
        fs, marker = self._locate(self._marker)
        with self._reporting(""), suppress(FileNotFoundError):
            fs.rm_file(marker)

    def _locate(self, name: str) -> tuple[Any, str]:
        from rayimg.sources.storage.stores import filesystems

        if self.is_local:
            return filesystems.filesystem("file://", {}), os.path.join(self.location, name)
        fs = filesystems.filesystem(self.location, self._options)
        return fs, filesystems.inner_path(fs, names.join(self.location, name))

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            if self.is_local and not isinstance(error, OSError):
                raise
            cause = getattr(error, "strerror", None) if self.is_local else None
            shown = redact(self.path("" if name == self._marker else name))
            raise (MachineError if _is_shortage(error) else Error)(
                f"{shown} cannot be written: {cause.lower() if cause else conceal(error, self._options)}. "
                "Check the place, its permissions and its free space."
            ) from None


def _is_shortage(error: Exception) -> bool:
    try:
        check_machine(error)
    except MachineError:
        return True
    return False


def split(path: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> tuple[Folder, str]:
    """Give the folder that holds a file, and the file's name."""
    location = names.absolute(os.fsdecode(path), None)
    return Folder(names.parent(location), options), location.rpartition("/")[2]


def is_same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Say whether two paths or URLs name one file, by whatever links."""
    first, second = (names.absolute(os.fsdecode(name), None) for name in (one, other))
    if names.is_url(first) or names.is_url(second):
        return without_secrets(first) == without_secrets(second)
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    folder, name = split(path)
    with folder.in_use():
        folder.write(name, data)
