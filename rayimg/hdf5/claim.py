"""Claim sole use of a store's path, under the lock that HDF5 itself takes."""

import errno
import os
import stat
import sys
from contextlib import suppress

from rayimg.errors import Error, check_machine, redact
from rayimg.hdf5 import journal

_LOCKING = "HDF5_USE_FILE_LOCKING"


def local_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"A patch store's path must be a file name, not a {type(path).__name__}.")
    name = os.fsdecode(path)
    if "://" in name:
        raise Error(f"{redact(name)}: a patch store must be a local file. Copy it to or from there.")
    return os.path.realpath(os.path.expanduser(name))


def in_use(path: str) -> Error:
    return Error(
        f"{path} is in use: a Writer, a PatchDataset or another program has it open. Close that first."
    )


def go_on_without_lock(path: str, error: OSError) -> None:
    """Raise, unless a failure to lock means only that the file system has no locks.

    File systems say that with ENOSYS, ENOLCK, ENOTSUP, 524 and more, so the other cases are listed.
    """
    if error.errno in (errno.EAGAIN, errno.EACCES):
        raise in_use(path) from None
    check_machine(error)
    if os.environ.get(_LOCKING, "").upper() in ("TRUE", "1"):
        raise Error(
            f"{path} cannot be locked, since its file system has no locks, and {_LOCKING} demands them. "
            "Unset that, or set it to FALSE."
        ) from error


def recover(path: str) -> None:
    """Before reading, undo the commit that a killed writer left half made."""
    if not journal.was_interrupted(path):
        return
    try:
        fd = _open_locked(path, os.O_RDWR)
    except OSError as error:
        check_machine(error)
        raise Error(
            f"{path}: its last append was interrupted, and it cannot be repaired ({error.strerror}). "
            "Open it, or a copy, once with permission to write."
        ) from error
    try:
        journal.undo(fd)
    finally:
        _release(fd)


class Claim:
    """A locked file descriptor to write to.

    A new store is built under a hidden name and takes its own at the first commit, so that
    until then whatever it replaces stays whole.
    """

    def __init__(self, path: str, append: bool, overwrite: bool) -> None:
        if append and overwrite:
            raise Error(f"{path}: pass append=True or overwrite=True, not both.")
        if sys.platform == "win32":
            raise Error(f"{path}: writing a patch store needs Linux or macOS. On Windows, use WSL.")
        self.path = path
        self.is_new = not (append and os.path.exists(path))
        self._draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.partial")
        self._replaced: int | None = None
        if os.path.exists(path) and not os.path.isfile(path):
            raise Error(f"{path} is not a regular file. Give the name of a file, such as train.h5.")
        if not self.is_new:
            self.fd = _open_locked(path, os.O_RDWR)
            return
        self.fd = _open_locked(self._draft, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, shown=path)
        try:
            if os.path.exists(path):
                if not overwrite:
                    raise Error(
                        f"{path} exists. Pass append=True to add to it or overwrite=True to replace it."
                    )
                self._replaced = _open_locked(path, os.O_RDWR)
                os.fchmod(self.fd, stat.S_IMODE(os.fstat(self._replaced).st_mode))
        except BaseException:
            self.release()
            raise

    def publish(self) -> None:
        if self.is_new:
            os.replace(self._draft, self.path)
            self.is_new = False
            self._release_replaced()

    def release(self) -> None:
        if self.is_new:
            with suppress(FileNotFoundError):
                os.unlink(self._draft)
        self._release_replaced()
        _release(self.fd)

    def _release_replaced(self) -> None:
        fd, self._replaced = self._replaced, None
        if fd is not None:
            _release(fd)


def _open_locked(path: str, flags: int, shown: str | None = None) -> int:
    import fcntl  # absent on Windows, where stores can still be read

    fd = os.open(path, flags, 0o666)
    try:
        try:
            if os.environ.get(_LOCKING, "").upper() not in ("FALSE", "0"):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            go_on_without_lock(shown or path, error)
        if not os.path.exists(path) or not os.path.samestat(os.fstat(fd), os.stat(path)):
            raise in_use(shown or path)  # another writer renamed it before we had the lock
    except BaseException:
        os.close(fd)
        raise
    return fd


def _release(fd: int) -> None:
    import fcntl

    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)  # closing alone would leave the lock with any forked child
    os.close(fd)
