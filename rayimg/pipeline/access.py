"""How a worker gets at a shard's files: by itself, or through the driver's node."""

import os
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rayimg.engines.ray_desk import Desk, shared_desk
from rayimg.errors import log, redact
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Reply, Request, Storage

_WITNESSES = 32  # files of a shard that both nodes look at
_DETACHED_HEADERS = (".mhd", ".nhdr", ".hdr")

_reachable: dict[tuple[str, str], bool] = {}  # by job and server, since finding out may take a time-out
_told: set[str] = set()


class Access:
    """Made on the driver and used on the workers."""

    def __init__(
        self, listing: Listing, options: Options, read_on: str | None, usual_size: int | None = None
    ) -> None:
        self._usual_size = usual_size
        self._job, self._options, self._read_on = uuid.uuid4().hex, options.storage_options, read_on
        if held := _memory_files(listing.files()):  # no other process has these, not even on this node
            self._desk, self._read_on = Desk(partial(_hold, held)), "driver"
        else:
            self._desk = shared_desk()

    def storage(self, shard: Listing) -> Storage:
        is_direct = self._read_on == "workers" or (self._read_on is None and self._sees(shard.files()))
        return Storage(self._options, None if is_direct else self._relay, self._usual_size)

    def _relay(self, requests: Sequence[Request]) -> list[Reply]:
        return self._desk.call(_fetch, self._options, requests)

    def _sees(self, files: pa.Table) -> bool:
        """Whether this node has the very files that the driver's has. Nodes may differ, and join late."""
        if self._desk.is_on_this_node:
            return True
        locations = _locations(files)
        servers = {names.origin(location): location for location in locations if names.is_url(location)}
        paths = _witnesses([location for location in locations if not names.is_url(location)])
        unseen = [url for server, url in servers.items() if not self._reaches(server, url)]
        if paths:
            stamps = zip(paths, _stamps(paths), self._desk.call(_stamps, paths), strict=True)
            unseen += [path for path, here, there in stamps if here != there]
        if unseen and self._job not in _told:
            _told.add(self._job)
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
        (here,), (there,) = Storage(self._options).fetch(request), self._relay(request)
        if isinstance(there, Exception):  # a bad file proves nothing, and only the driver's node can help
            return not isinstance(here, Exception)
        return _reachable.setdefault((self._job, server), here == there)


def _fetch(options: Any, requests: Sequence[Request]) -> list[Reply]:
    return Storage(options).fetch(requests)


def _locations(files: pa.Table) -> list[str]:
    """Each distinct file or archive that must be fetched."""
    locations = files["path"].cast(pa.large_binary())
    if "location" in files.column_names:
        locations = pc.coalesce(files["location"].cast(pa.large_binary()), locations)
    return [os.fsdecode(location) for location in locations.unique().to_pylist()]


def _witnesses(paths: list[str]) -> list[str]:
    """One file of each folder, and some spread over them all."""
    by_folder = list({path.rpartition(os.sep)[0]: path for path in paths}.values())
    return [path for some in (by_folder, paths) for path in some[:: len(some) // _WITNESSES + 1]]


def _stamps(paths: list[str]) -> list[tuple[int, int, int] | None]:
    """Equal on nodes that share a disk. A copy has a change time of its own, whatever tool made it."""
    stamps: list[tuple[int, int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            stamps.append(None)
        else:
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            stamps.append(stamp if os.access(path, os.R_OK) else None)
    return stamps


def _memory_files(files: pa.Table) -> dict[str, bytes]:
    """The memory:// files among `files`, and any beside a header that keeps its data apart."""
    if "location" not in files.column_names:
        return {}
    in_memory = files.filter(pc.starts_with(files["location"], "memory://"))
    if not len(in_memory):
        return {}
    import fsspec

    memory, urls = fsspec.filesystem("memory"), _locations(in_memory)
    for folder in {names.parent(url) for url in urls if url.lower().endswith(_DETACHED_HEADERS)}:
        urls += memory.find(folder)
    return {url: memory.cat_file(url) for url in urls if memory.isfile(url)}


def _hold(files: dict[str, bytes]) -> None:
    import fsspec

    fsspec.filesystem("memory").pipe(files)
