"""Where a recording lies: on the local disk, or wherever fsspec reaches."""

from __future__ import annotations

import os
import posixpath
import shutil
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

from rayimg.errors import BadFile, Error, redact

Result = TypeVar("Result")

_TRIES = 3
_VERSION_KEYS = "ETag etag md5Hash generation Last-Modified LastModified last_modified mtime created CRC"


def absolute(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    if "://" in text and not os.path.exists(text):
        if not text.startswith("file://"):
            return text
        text = text.removeprefix("file://")
    return os.path.abspath(os.path.expanduser(text))


def local_folder(option: str, path: Any) -> str:
    """Check an option that names a folder for rayimg's own files, and make the folder."""
    if not isinstance(path, str | os.PathLike) or "://" in absolute(path):
        raise Error(f"{option} must be a folder on a local or mounted disk, not {redact(repr(path))}")
    folder = absolute(path)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}; give {option} a folder that can be written") from None
    return folder


class Location:
    """A local file or folder. Names are relative to it; the empty name is the file itself."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = posixpath.basename(path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def version(self, name: str = "") -> Any:
        """Something that changes when the file does; None if there is no such file."""
        try:
            status = os.stat(self._join(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def versions(self, names: list[str]) -> list[Any]:
        return [self.version(name) for name in names]

    def read(self, name: str) -> bytes:
        with open(self._join(name), "rb") as file:
            return file.read()

    @contextmanager
    def on_disk(self, name: str = "") -> Iterator[str]:
        """A local path to the file, which is what the formats' libraries take."""
        yield self._join(name)

    def _join(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}" if name else self.path


class RemoteLocation(Location):
    def __init__(self, url: str, storage_options: Mapping[str, Any] | None) -> None:
        import fsspec

        from rayimg.sources import http, remote

        options = dict(storage_options or {})
        self._is_web = url.startswith(("http://", "https://"))
        if self._is_web:
            self._files, path = remote.filesystem(url, options), http.escape(url)
        elif "::" in url:  # inside an archive, or behind a cache; a kept instance would not see changes
            self._files, path = fsspec.core.url_to_fs(url, **options | {"skip_instance_cache": True})
        else:
            self._files = remote.filesystem(url, options)
            path = remote.inner_path(self._files, url)
        self._files.invalidate_cache()
        path, mark, query = path.partition("?") if self._is_web else (path, "", "")
        super().__init__(path)
        self._query = mark + query

    def is_folder(self) -> bool:
        if self._is_web:  # a web server need not list its folders
            has_suffix = self.name.lower().endswith((".txt", ".zip", ".bag", ".aedat4", ".raw", ".dat"))
            return not has_suffix and not self._query and self.version("events.txt") is not None
        return bool(_retried(self._files.isdir, self.path))

    def version(self, name: str = "") -> Any:
        try:
            return _version_in(_retried(self._files.info, self._join(name)))
        except FileNotFoundError as error:
            # fsspec calls any HTTP failure "not found", which would drop a stream in silence.
            cause = error.__cause__
            if self._is_web and cause is not None and getattr(cause, "status", None) not in (403, 404, 410):
                raise BadFile(f"it cannot be fetched ({cause}); check the address and try again") from None
            return None

    def versions(self, names: list[str]) -> list[Any]:
        if self._is_web:  # a request a frame would cost as much as fetching them
            return []
        listed: dict[str, Any] = defaultdict(lambda: None)
        for folder in {posixpath.dirname(name) for name in names}:
            for entry in _retried(self._files.ls, self._join(folder), detail=True):
                listed[posixpath.join(folder, posixpath.basename(entry["name"]))] = _version_in(entry)
        return [listed[name] for name in names]

    def read(self, name: str) -> bytes:
        return _retried(self._files.cat_file, self._join(name))

    @contextmanager
    def on_disk(self, name: str = "") -> Iterator[str]:
        folder = tempfile.mkdtemp(prefix="rayimg-")
        try:
            copy = os.path.join(folder, "recording")
            _retried(self._files.get_file, self._join(name), copy)
            yield copy
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _join(self, name: str) -> str:
        return super()._join(quote(name) if self._is_web else name) + self._query


def locate(path: str, storage_options: Mapping[str, Any] | None) -> Location:
    return RemoteLocation(path, storage_options) if "://" in path else Location(path)


def _version_in(entry: Mapping[str, Any]) -> list[str]:
    marks = [str(entry[key]) for key in _VERSION_KEYS.split() if entry.get(key) is not None]
    # A size alone proves nothing, so such a file counts as changed every time.
    return [str(entry.get("size")), *(marks or [uuid.uuid4().hex])]


def _retried(call: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
    for attempt in range(_TRIES - 1):
        try:
            return call(*arguments, **keywords)
        except Exception as error:
            cause = error.__cause__ or error
            is_refusal = isinstance(cause, FileNotFoundError | PermissionError)
            if is_refusal or getattr(cause, "status", None) in (401, 403, 404, 410):
                raise
            time.sleep(0.2 * 2**attempt)
    return call(*arguments, **keywords)
