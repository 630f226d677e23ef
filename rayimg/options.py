"""The options that the four verbs share: their names, defaults and checks."""

from __future__ import annotations

import difflib
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np

from rayimg.errors import Error

Function = TypeVar("Function", bound=Callable[..., Any])
Pixels = Literal["decoded", "encoded", "none"]
Mode = Literal["RGB", "RGBA", "L"]
Fit = Literal["stretch", "crop", "pad", "inside"]
OnError = Literal["raise", "record", "skip"]
Hash = Literal["sha256", "phash"]


class Keywords(TypedDict, total=False):
    """What callers may pass. docs/reference.md explains each."""

    root: str | os.PathLike[str] | None
    recurse: bool
    archives: bool
    path_is_list: bool
    storage_options: Mapping[str, Any] | None
    label_levels: int
    classes: Sequence[str] | None
    shuffle: int | None
    pixels: Pixels
    verify: bool
    mode: Mode | None
    size: tuple[int, int] | None
    fit: Fit
    transform: Callable[[np.ndarray], np.ndarray] | None
    hashes: Hash | Sequence[Hash] | None
    tags: str | Sequence[str] | None
    series: bool
    geometry: bool
    rescale: bool
    resample: tuple[float, float, float] | None
    on_error: OnError
    max_image_bytes: int
    threads: int | None
    progress: bool | None


@dataclass(frozen=True, slots=True)
class Options:
    """Keywords once checked and normalised by `parse`."""

    root: str | None = None
    recurse: bool = True
    archives: bool = True
    path_is_list: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    label_levels: int = -1
    classes: tuple[str, ...] | None = None
    shuffle: int | None = None
    pixels: Pixels = "decoded"
    verify: bool = False
    mode: Mode | None = None
    size: tuple[int, int] | None = None
    fit: Fit = "stretch"
    transform: Callable[[np.ndarray], np.ndarray] | None = None
    hashes: tuple[Hash, ...] = ()
    tags: tuple[str, ...] = ()
    series: bool = False
    geometry: bool = False
    rescale: bool = True
    resample: tuple[float, float, float] | None = None
    on_error: OnError = "raise"
    max_image_bytes: int = 2 << 30
    threads: int | None = None
    progress: bool | None = None

    @property
    def decodes(self) -> bool:
        return self.pixels == "decoded" or self.verify or "phash" in self.hashes

    @property
    def reads_whole_files(self) -> bool:
        return self.decodes or self.pixels == "encoded" or bool(self.hashes)


DEFAULTS = {option.name: option.default for option in fields(Options)}


def parse(keywords: Mapping[str, Any]) -> Options:
    """Check a caller's keywords, before any file is read."""
    values = {}
    for name, value in keywords.items():
        if name not in _CHECKS:
            raise Error(f"There is no option {name!r}. {_suggestion(name)}")
        if value is not None or DEFAULTS[name] not in (None, ()):
            values[name] = _CHECKS[name](name, value)
    options = Options(**values)
    return with_series(options) if options.series else options


def with_series(options: Options) -> Options:
    if options.pixels == "encoded":
        raise Error('pixels="encoded" holds one file a row, and a series has many. Drop one of the two.')
    return replace(options, series=True, geometry=True)


def spells_out_options(**defaults: Any) -> Callable[[Function], Function]:
    """Show a function's `**options` by name in `help` and notebooks, as type checkers already see them."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        shown = DEFAULTS | {"hashes": None, "tags": None} | defaults
        named = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=shown[name], annotation=hint.__forward_arg__
            )
            for name, hint in Keywords.__annotations__.items()
        ]
        function.__signature__ = signature.replace(parameters=own + named)  # type: ignore[attr-defined]
        return function

    return decorate


def _suggestion(name: str) -> str:
    if name in ("actors", "read_on", "batch_size"):
        return f"Only {'stream' if name == 'batch_size' else 'load'} takes it."
    close = difflib.get_close_matches(name, _CHECKS, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(_CHECKS)}."


def _refuse(name: str, value: object, wanted: str) -> Error:
    return Error(f"{name} must be {wanted}, not {value!r}.")


def whole_number(name: str, value: Any, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refuse(name, value, "a whole number" + (f", {least} or more" if least > -math.inf else ""))
    return int(value)


def one_of(*choices: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise _refuse(name, value, "one of " + ", ".join(map(repr, choices)))
        return value

    return check


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, value, "True or False")
    return bool(value)


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise _refuse(name, value, "a folder or URL")
    return os.fsdecode(value)


def _mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):  # the value may be a secret, so show only its type
        raise Error(f"{name} must be a dict, not a {type(value).__name__}.")
    return dict(value)


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise _refuse(name, value, "a function from array to array")
    return value


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not all(isinstance(item, str) for item in names):
        raise _refuse(name, value, "a list of names")
    return tuple(dict.fromkeys(map(str, names)))


def _classes(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Sequence | np.ndarray) or isinstance(value, str):
        raise _refuse(name, value, "a list of names, in the order of their ids")
    names = _names(name, value)
    if len(names) != len(value):
        raise _refuse(name, value, "a list of distinct names")
    return names


def _hashes(name: str, value: Any) -> tuple[str, ...]:
    return tuple(one_of("sha256", "phash")(name, item) for item in _names(name, value))


def _positive_numbers(count: int, kind: type, cast: type, wanted: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        items: list[Any] = list(value) if isinstance(value, Sequence | np.ndarray) else []
        numeric = all(isinstance(item, kind) and not isinstance(item, bool) for item in items)
        if len(items) != count or not numeric or not all(0 < item < math.inf for item in items):
            raise _refuse(name, value, wanted)
        return tuple(map(cast, items))

    return check


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "root": _path,
    "recurse": _flag,
    "archives": _flag,
    "path_is_list": _flag,
    "storage_options": _mapping,
    "label_levels": lambda name, value: whole_number(name, value, -math.inf),
    "classes": _classes,
    "shuffle": lambda name, value: whole_number(f"{name} (a seed)", value, 0),
    "pixels": one_of("decoded", "encoded", "none"),
    "verify": _flag,
    "mode": one_of("RGB", "RGBA", "L"),
    "size": _positive_numbers(2, Integral, int, "(height, width), two positive whole numbers"),
    "fit": one_of("stretch", "crop", "pad", "inside"),
    "transform": _function,
    "hashes": _hashes,
    "tags": _names,
    "series": _flag,
    "geometry": _flag,
    "rescale": _flag,
    "resample": _positive_numbers(3, Real, float, "(x, y, z), three positive spacings in millimetres"),
    "on_error": one_of("raise", "record", "skip"),
    "max_image_bytes": whole_number,
    "threads": whole_number,
    "progress": _flag,
}
