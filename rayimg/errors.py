"""How rayimg refuses and warns."""

import importlib
import logging
import re
import sys
import warnings
from types import FrameType, ModuleType

log = logging.getLogger("rayimg")

_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(\b(?!zip:|tar:|file:)[a-z][a-z0-9+]*://[^\s?]*)\?[^\s'\"]*[^\s'\":,.]")


class Error(Exception):
    """Any refusal by rayimg. The message gives the path, the cause and the way out."""

    __module__ = "rayimg"


class BadFile(Error):
    """One file cannot be read. The message is the cause alone; whoever knows the path adds it."""


class NotAnImage(Exception):
    """The file is sound but holds no picture, so it gives no row. The message says what it is."""


def redact(text: str) -> str:
    """Drop the passwords and queries, which may be signatures, of any URLs in `text`."""
    return _QUERY.sub(r"\1", _PASSWORD.sub("", text)) if "://" in text else text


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


def warn(message: str) -> None:
    """Warn, pointing at the user's line rather than ours."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "rayimg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{purpose} needs {module}: pip install 'rayimg[{extra}]'") from error


def check_size(size: int, limit: int, what: str) -> None:
    """Refuse `size` bytes past the `max_image_bytes` limit; call it before allocating them."""
    if size > limit:
        raise BadFile(f"{what} is {size:,} bytes, more than max_image_bytes={limit:,}; raise that option")
