"""The names of saved files. They follow from a row's content, so no run, order or machine changes them."""

import hashlib
import os
import re

import numpy as np

from rayimg.outputs.cells import file_name

_MOST_BYTES = 200  # of one part of a path; most file systems allow 255
# A leading dot would hide a folder or climb out of ours. Windows forbids more.
_UNSAFE = re.compile(r"^\.|^_(?=_MACOSX$)|[\0-\x1f\x7f\\]" + r'|[<>:"|?*]|[. ]$' * (os.name == "nt"))


def saved_name(path: str | None, label: str | None, array: np.ndarray, details: object) -> str:
    """<label>/<stem>-<digest>, with no suffix. Rows share a name only if their files would be the same."""
    digest = hashlib.sha256(repr((array.shape, array.dtype.name, details)).encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stem = re.sub(r"\.[A-Za-z]\w{1,4}(\.gz)?$", "", file_name(path), flags=re.ASCII)
    stem = _clipped(re.sub(r"[^\w.-]+", "_", stem).lstrip(".-"), 100) or "image"
    folders = [_folder(part) for part in label.split("/")] if label else []
    return "/".join([*folders, f"{stem}-{digest.hexdigest()[:16]}"])


def _folder(part: str) -> str:
    """The label's part as it is wherever it can be, so that reading the folder gives the same labels."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", part) or "%2F"
    if len(safe.encode()) <= _MOST_BYTES:
        return safe
    return f"{_clipped(safe, _MOST_BYTES - 17)}-{hashlib.sha256(part.encode()).hexdigest()[:16]}"


def _clipped(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")
