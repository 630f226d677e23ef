"""Name saved files after a row's content, so that no run or machine changes the names."""

import hashlib
import os
import re
from collections.abc import Mapping
from string import Formatter

import numpy as np

from rayimg.errors import BadFile, Error
from rayimg.results.cells import file_name
from rayimg.results.rows import region_of

_MOST_BYTES = 200  # of one part of a path; most file systems allow 255
# A leading dot would hide a folder or climb out of ours. Windows forbids more.
_UNSAFE = re.compile(r"^\.|^_(?=_MACOSX$)|[\0-\x1f\x7f\\]" + r'|[<>:"|?*]|[. ]$' * (os.name == "nt"))


def saved_name(
    path: str | None,
    label: str | None,
    array: np.ndarray,
    details: object,
    region: object = None,
    mask: np.ndarray | None = None,
) -> str:
    """Make <label>/<stem>-<digest>. Rows share a name only if their files would be the same."""
    digest = hashlib.sha256(repr((array.shape, array.dtype.name, details)).encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    if mask is not None:
        digest.update(repr((mask.shape, mask.dtype.name)).encode() + mask.tobytes())
    stem = _clipped(re.sub(r"[^\w.-]+", "_", _stem(path)).lstrip(".-"), 100) or "image"
    if region_of(region):  # blank tiles of one slide have the same pixels
        stem += f"-{_text(region, '')}"
    folders = [_folder(part) for part in label.split("/")] if label else []
    return "/".join([*folders, f"{stem}-{digest.hexdigest()[:16]}"])


class Template:
    """A name such as "{label}/{stem}". A field is a column's name alone, so it can reach no attribute."""

    def __init__(self, option: str, text: object, present: list[str] | None) -> None:
        advice = f'{option} is a relative name with columns in braces, such as "{{label}}/{{stem}}"'
        if not isinstance(text, str) or {"", ".", ".."} & set(text.split("/")):
            raise Error(f"{advice}, not {text!r}.")
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise Error(f"{advice}, not {text!r}: {error}.") from None
        self._option = option
        self.columns = [field for _, field, _, _ in self._parts if field is not None]
        for field in self.columns if present is not None else ():
            if field in ("image", "bytes") or field not in [*(present or ()), "stem"]:
                known = [name for name in present or () if name not in ("image", "bytes")]
                raise Error(f"{option} cannot use {{{field}}}. It can use: {', '.join(['stem', *known])}.")

    def fill(self, row: Mapping[str, object]) -> str:
        """Give the name, with no suffix. Only the template's own slashes and a label's make folders."""
        text = "".join(
            literal + ("" if field is None else self._value(row, field, spec or ""))
            for literal, field, spec, _ in self._parts
        )
        *folders, last = text.split("/")
        if not last:
            raise BadFile(f"{self._option} gives it an empty name. Add a column that it has, such as {{id}}")
        return "/".join(map(_folder, [*filter(None, folders), last]))

    def _value(self, row: Mapping[str, object], field: str, spec: str) -> str:
        path = row.get("path")
        value = row.get(field, (_stem(path) or None) if isinstance(path, str) else None)
        if value is None or (isinstance(value, float) and value != value):
            if field == "label":
                return ""  # no folder, as without a template
            raise BadFile(f"{self._option} needs its {field}, which is null. Fill it in, or use {{id}}")
        try:
            text = _text(value, spec)
        except (TypeError, ValueError) as error:
            raise BadFile(f"{self._option} cannot write its {field} as {spec!r} ({error})") from None
        return text if field == "label" else text.replace("/", "%2F")


def _stem(path: str | None) -> str:
    return re.sub(r"\.[A-Za-z]\w{1,4}(\.gz)?$", "", file_name(path), flags=re.ASCII)


def _text(value: object, spec: str) -> str:
    if isinstance(value, list | np.ndarray):
        return "_".join(_text(part, spec or ".10g" * isinstance(part, float)) for part in value)
    return format(value, spec)


def _folder(part: str) -> str:
    """Escape a part of a label as little as it can be, so that reading the folder gives the label back."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", part) or "%2F"
    if len(safe.encode()) <= _MOST_BYTES:
        return safe
    return f"{_clipped(safe, _MOST_BYTES - 17)}-{hashlib.sha256(part.encode()).hexdigest()[:16]}"


def _clipped(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")
