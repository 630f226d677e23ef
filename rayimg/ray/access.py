"""How a worker gets at a task's files: by itself, or relayed by the driver's node."""

import os
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from rayimg.errors import log, redact
from rayimg.formats.registry import DETACHED_HEADER_SUFFIXES
from rayimg.options import Options
from rayimg.ray.cluster import may_grow
from rayimg.ray.driver import DriverNode, driver_node
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.storage.storage import Reply, Request, Storage

ReadOn = Literal["workers", "driver"]
_COMPARED_PATHS = 32  # files of a task that both nodes look at

_reachable: dict[tuple[str, str], bool] = {}  # by job and server, since finding out may take a time-out
_warned_jobs: set[str] = set()


class Access:
    """Made on the driver and used on the workers."""

    def __init__(
        self, files: Entries, options: Options, read_on: ReadOn | None, usual_size: int | None = None
    ):
        self._usual_size, self._max_bytes = usual_size, options.max_image_bytes
        self._job, self._options, self._read_on = uuid.uuid4().hex, options.storage_options, read_on
        if held := _memory_files(files):  # no other process has these, not even on this node
            self._driver, self._read_on = DriverNode(partial(_hold, held)), "driver"
        else:
            self._driver = driver_node()
            if read_on == "driver" or (read_on is None and may_grow()):
                self._driver.start()

    def storage(self, files: Entries) -> Storage:
        is_direct = self._read_on == "workers" or (self._read_on is None and self._sees(files))
        relay, has_copies = None if is_direct else self._relay, self._read_on == "workers"
        return Storage(self._options, relay, self._usual_size, has_copies, self._max_bytes)

    def _relay(self, requests: Sequence[Request]) -> list[Reply]:
        return self._driver.call(_fetch, self._options, self._max_bytes, requests)

    def _sees(self, files: Entries) -> bool:
        """Whether this node has the very files that the driver's has. Nodes may differ, and join late."""
        if self._driver.is_this_node:
            return True
        locations = _to_fetch(files).locations()
        servers = {names.origin(location): location for location in locations if names.is_url(location)}
        paths = _some_paths([location for location in locations if not names.is_url(location)])
        unseen = [url for server, url in servers.items() if not self._reaches(server, url)]
        if paths:
            both = zip(
                paths, _stat_signatures(paths), self._driver.call(_stat_signatures, paths), strict=True
            )
            unseen += [path for path, here, there in both if here != there]
        if unseen and self._job not in _warned_jobs:
            _warned_jobs.add(self._job)
            log.warning(
                "This worker does not see the driver's %s, so files are read on the driver's node. "
                'If every node has its own true copy, pass read_on="workers".',
                redact(unseen[0]),
            )
        return not unseen

    def _reaches(self, server: str, url: str) -> bool:
        if (self._job, server) in _reachable:
            return _reachable[self._job, server]
        request = [Request(url, 0, 4096)]
        (here,), (there,) = _fetch(self._options, self._max_bytes, request), self._relay(request)
        if isinstance(there, Exception):  # a bad file proves nothing, and only the driver's node can help
            return not isinstance(here, Exception)
        return _reachable.setdefault((self._job, server), here == there)


def _fetch(options: Mapping[str, object] | None, max_bytes: int, requests: Sequence[Request]) -> list[Reply]:
    return Storage(options, max_bytes=max_bytes).fetch(requests)


def _to_fetch(files: Entries) -> Entries:
    """Without those that carry their bytes."""
    is_held = files.are_in_memory
    return files.take(np.flatnonzero(~is_held)) if is_held.any() else files


def _some_paths(paths: list[str]) -> list[str]:
    """One file of each folder, and some spread over them all."""
    by_folder = list({path.rpartition(os.sep)[0]: path for path in paths}.values())
    return [path for some in (by_folder, paths) for path in some[:: len(some) // _COMPARED_PATHS + 1]]


def _stat_signatures(paths: list[str]) -> list[tuple[int, int, int] | None]:
    """Equal on nodes that share a disk. A copy has a change time of its own, whatever tool made it."""
    found = [os.stat(path) if "\0" not in path and os.access(path, os.R_OK) else None for path in paths]
    return [status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in found]


def _memory_files(files: Entries) -> dict[str, bytes]:
    """The memory:// files among `files`, and any beside a header that keeps its data apart."""
    locations = _to_fetch(files).locations() if files.has_urls else []
    urls = [url for url in locations if url.startswith("memory://")]
    if not urls:
        return {}
    import fsspec

    memory = fsspec.filesystem("memory")
    for folder in {names.parent(url) for url in urls if url.lower().endswith(DETACHED_HEADER_SUFFIXES)}:
        urls += memory.find(folder)
    return {url: memory.cat_file(url) for url in urls if memory.isfile(url)}


def _hold(files: dict[str, bytes]) -> None:
    import fsspec

    fsspec.filesystem("memory").pipe(files)
