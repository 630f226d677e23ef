"""How rayimg refuses and warns."""

import errno
import importlib
import logging
import sys
import traceback
import warnings
from types import FrameType, ModuleType

from rayimg.credentials import redact as redact

log = logging.getLogger("rayimg")

_SHORTAGES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "disk space. Free some, also in the temporary folder"),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "file descriptors. Close some, or raise `ulimit -n`"),
    errno.ENOMEM: "memory. Use rayimg.stream with a small batch_size, or fewer threads",
}
_MISTAKES = (AssertionError, AttributeError, ImportError, NameError, NotImplementedError, TypeError)


class Error(Exception):
    """rayimg raises this for every refusal. The message gives the path, the cause and the way out.

    >>> try:
    ...     rayimg.read("no such folder")
    ... except rayimg.Error as error:
    ...     print("no such folder" in str(error))
    True
    """

    __module__ = "rayimg"


class BadFile(Error):
    """A `Codec` raises this for a file that it cannot read.

    The message is the cause alone. rayimg adds the path, and `on_error` decides what follows.

    >>> def read_header(self, file):
    ...     if file.size < 8:
    ...         raise rayimg.BadFile("it is cut short")
    """


class Unusable(BadFile):
    """A file that may well be sound cannot be used as asked, so its message has a way out of its own.

    It is over a limit, has a feature that is not supported, is missing, or its server fails.
    """


class MachineError(Error):
    """This machine is out of disk, memory or descriptors. No file is to blame, so `on_error` has no say."""


class NotAnImage(Exception):
    """The file is sound but holds no picture, so it gives no row. The message says what it is."""


class WebPage(NotAnImage):
    """It is HTML, which is also what many servers send in place of a picture that has gone."""


def describe(error: BaseException) -> str:
    """The cause of a failure, to follow a path in a message."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "there is no such file; check the path and `root`"
    if isinstance(error, PermissionError):
        return "permission to read it is denied; check its permissions"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return redact(f"{type(error).__name__}: {error}")


def check_machine(error: BaseException) -> None:
    """Raise a `MachineError` if `error` means that this machine has run short."""
    if isinstance(error, MachineError):
        raise error
    number = errno.ENOMEM if isinstance(error, MemoryError) else isinstance(error, OSError) and error.errno
    if number in _SHORTAGES:
        raise MachineError(f"This machine is out of {_SHORTAGES[number]}.") from error


def as_bad_file(error: Exception) -> BadFile:
    """What a decoder or a read raised, as the file's fault. Shortages and our own bugs are raised instead."""
    if isinstance(error, BadFile):
        return error
    check_machine(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, _MISTAKES) and (not frames or _is_ours(frames[-1])):
        raise error
    is_storage = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    is_storage = is_storage or isinstance(error, FileNotFoundError | PermissionError)
    fault = (Unusable if is_storage else BadFile)(describe(error))
    fault.__cause__ = error
    return fault


def reworded(fault: BaseException, message: str) -> BadFile:
    """A fault with another message, which still tells a damaged file from one that cannot be used."""
    return Unusable(message) if isinstance(fault, Unusable) else BadFile(message)


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] == "rayimg"


def warn(message: str) -> None:
    """Warn, pointing at the user's line rather than ours."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and _is_ours(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"{purpose} needs {module}: in rayimg's checkout, run pip install '.[{extra}]'"
        ) from error


def check_size(size: int, limit: int, what: str) -> None:
    """Refuse `size` bytes past the `max_image_bytes` limit; call it before allocating them."""
    if size > limit:
        raise Unusable(f"{what} is {size:,} bytes, more than max_image_bytes={limit:,}; raise that option")
