"""A run hides a marker in its folder, and drafts named after it. Only a dead run's are cleared."""

import os
import re
import secrets
import socket
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_OF_A_RUN = re.compile(r"\.rayimg-([0-9a-f]{8})-[0-9a-f]{16}")  # with its host
_LOCKED = b"rayimg is writing here, for as long as this file is locked\n"
_DAY = 24 * 3600


def marker_name() -> str:
    return f".rayimg-{_host()}-{secrets.token_hex(8)}.tmp"


def draft_name(marker: str) -> str:
    return f"{marker.removesuffix('.tmp')}-{secrets.token_hex(8)}.tmp"


@contextmanager
def marked(marker: Path) -> Iterator[None]:
    """Hold a lock on `marker`, which the system frees after a kill. Then clear what dead runs have left."""
    marker.parent.mkdir(parents=True, exist_ok=True)
    with open(marker, "wb", buffering=0) as file:
        started = os.fstat(file.fileno()).st_mtime  # by the file system's own clock
        try:
            file.write(_LOCKED if _lock(file) else b"rayimg is writing here\n")
            file.flush()
            yield
        finally:
            with suppress(OSError):  # a full disk may refuse the marker's line once more
                file.close()
            marker.unlink(missing_ok=True)
            _clear(marker.parent, started)


@contextmanager
def exchanging(marker: Path) -> Iterator[tuple[list[bytes], BinaryIO]]:
    """Give the lines that other runs have added to their markers, and this run's marker. Runs take turns."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, folder := os.open(marker.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child would keep it
        lines = []
        for other in marker.parent.glob(".rayimg-*.tmp"):
            if other != marker and _OF_A_RUN.fullmatch(other.stem):
                with suppress(OSError):
                    lines += other.read_bytes().split(b"\n")[1:-1]
        yield lines, stack.enter_context(open(marker, "ab"))


def _clear(folder: Path, now: float) -> None:
    runs = defaultdict(list)
    for path in folder.glob(".rayimg-*.tmp"):
        runs[run[0] if (run := _OF_A_RUN.match(path.name)) else path.name].append(path)
    for name, paths in runs.items():
        with suppress(OSError):  # the run has moved on, another has cleared it, or it is another user's
            if _is_dead(folder, name, max(path.stat().st_mtime for path in paths) - now):
                for path in paths:
                    path.unlink()


def _is_dead(folder: Path, name: str, last_write: float) -> bool:
    """Say whether a run has ended. Locks may not reach other machines, so theirs end after an idle day."""
    if not (run := _OF_A_RUN.match(name)):  # a lone draft, as earlier releases left
        return last_write < 0
    if run[1] == _host():
        with suppress(FileNotFoundError), open(folder / f"{name}.tmp", "r+b") as marker:
            if marker.readline() == _LOCKED:
                return _lock(marker)
    return last_write < -_DAY


def _lock(file: BinaryIO) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"
