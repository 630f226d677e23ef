"""The options that the four verbs share: their names, defaults and checks."""

from __future__ import annotations

import difflib
import inspect
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np

from rayimg import checks
from rayimg.checks import one_of, refuse, whole_number
from rayimg.crops import CenterCrop, Fit, RandomCrop, Tiles
from rayimg.errors import Error
from rayimg.option_help import OPTIONS

if TYPE_CHECKING:
    import pandas
    import pyarrow as pa
    import ray.data

Name: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "Name | Iterable[Name] | pa.Table | pandas.DataFrame | ray.data.Dataset"
ReadOn = Literal["workers", "driver"]
Function = TypeVar("Function", bound=Callable[..., Any])
Pixels = Literal["decoded", "encoded", "none"]
Mode = Literal["RGB", "RGBA", "L", "P"]
Interpolation = Literal["bicubic", "bilinear", "nearest"]
Masks = str | os.PathLike[str] | Callable[[str], str | os.PathLike[str] | None]
OnError = Literal["raise", "record", "skip"]
Hash = Literal["sha256", "phash"]
Background = tuple[int, int, int] | Literal[False] | None


class Keywords(TypedDict, total=False):
    """What callers may pass. docs/reference.md explains each."""

    # Finding the pictures
    root: str | os.PathLike[str] | None
    recurse: bool
    archives: bool
    path_is_list: bool
    storage_options: Mapping[str, Any] | None
    column: str | None
    sidecars: str | Sequence[str] | None
    exclude: Source | None
    # Labels and order
    label_levels: int | None
    classes: Sequence[str] | None
    shuffle: int | None
    # Pixels
    pixels: Pixels
    mode: Mode | None
    window: tuple[float, float] | None
    background: Background
    size: tuple[int, int] | None
    fit: Fit
    interpolation: Interpolation | None
    tiles: Tiles | None
    transform: Callable[[np.ndarray], np.ndarray] | None
    # Annotations
    masks: Masks | bool | None
    mask_names: str | Sequence[str] | None
    boxes: str | None
    # Medical images
    tags: str | Sequence[str] | None
    series: bool
    geometry: bool
    rescale: bool
    orient: str | None
    resample: tuple[float, float, float] | None
    # Checks
    verify: bool
    hashes: Hash | Sequence[Hash] | None
    on_error: OnError
    max_image_bytes: int
    # Running
    threads: int | None
    progress: bool | None


@dataclass(frozen=True, slots=True)
class Options:
    """Keywords once checked and normalised by `parse`."""

    root: str | None = None
    recurse: bool = True
    archives: bool = True
    path_is_list: bool = False
    storage_options: Mapping[str, object] | None = field(default=None, repr=False)
    column: str | None = None
    sidecars: tuple[str, ...] = ()
    exclude: Source | None = field(default=None, repr=False)
    label_levels: int | None = None
    classes: tuple[str, ...] | None = None
    shuffle: int | None = None
    pixels: Pixels = "decoded"
    mode: Mode | None = None
    window: tuple[float, float] | None = None
    background: Background = None
    size: tuple[int, int] | None = None
    fit: Fit = "stretch"
    interpolation: Interpolation | None = None
    tiles: Tiles | None = None
    transform: Callable[[np.ndarray], np.ndarray] | None = None
    masks: Masks | Literal[True] | None = None
    mask_names: tuple[str, ...] = ()
    boxes: str | None = None
    tags: tuple[str, ...] = ()
    series: bool = False
    geometry: bool = False
    rescale: bool = True
    orient: str | None = None
    resample: tuple[float, float, float] | None = None
    verify: bool = False
    hashes: tuple[Hash, ...] = ()
    on_error: OnError = "raise"
    max_image_bytes: int = 2 << 30
    threads: int | None = None
    progress: bool | None = None


DEFAULTS = {option.name: option.default for option in fields(Options)}
_FOR_DECODED_PIXELS = ("size", "mode", "transform", "resample", "orient", "window", "background")


def parse(keywords: Mapping[str, Any]) -> Options:
    """Check a caller's keywords, before any file is read."""
    values = {}
    for name, value in keywords.items():
        if name not in _CHECKS:
            raise Error(f"There is no option {name!r}. {_suggestion(name)}")
        if value is not None or DEFAULTS[name] not in (None, ()):
            values[name] = _CHECKS[name](name, value)
    options = Options(**values)
    for clash, message in _clashes(options):
        if clash:
            raise Error(message)
    if options.mode == "P":
        options = replace(options, interpolation="nearest")
    if options.orient:
        options = replace(options, geometry=True)
    return with_series(options) if options.series else options


def _clashes(options: Options) -> Iterator[tuple[object, str]]:
    """Options that make no sense together, each with the message for it."""
    mode, crop = options.mode, not isinstance(options.fit, str) and type(options.fit).__name__
    yield crop and not options.size, f"fit={crop}(…) needs `size`, the (height, width) of the result."
    yield crop and options.tiles, f"fit={crop}(…) and `tiles` each choose the part that is shown. Drop one."
    yield (
        options.window and mode in (None, "P"),
        '`window` maps values to 8 bits, so it needs mode="L" or "RGB".',
    )
    yield (
        options.background is not None and mode not in ("RGB", "L"),
        '`background` needs mode="RGB" or "L".',
    )
    yield (
        options.mask_names and options.masks is not True,
        "`mask_names` picks structures of a DICOM SEG or RTSTRUCT, so it needs masks=True.",
    )
    yield (
        mode == "P" and options.interpolation not in (None, "nearest"),
        f'mode="P" gives class numbers, which interpolation="{options.interpolation}" would blend. Drop it.',
    )
    yield (
        options.resample and options.interpolation == "bicubic",
        '`resample` does not take interpolation="bicubic". Use "bilinear" or "nearest".',
    )
    for name in ("series", "orient", "resample"):
        yield (
            options.tiles and getattr(options, name),
            f"`tiles` cuts 2-D pictures, and `{name}` is for volumes.",
        )
    for name, is_given in {"fit": crop, "tiles": options.tiles, "masks": options.masks}.items():
        yield (
            is_given and options.pixels == "encoded",
            f'`{name}` needs decoded pixels. Drop pixels="encoded".',
        )
    for name in _FOR_DECODED_PIXELS:
        yield (
            options.pixels == "encoded" and getattr(options, name),
            f'pixels="encoded" gives each file\'s own bytes, which `{name}` cannot change. Drop one of the '
            "two. To store changed pictures, read them decoded and use rayimg.save.",
        )


def with_series(options: Options) -> Options:
    if options.pixels == "encoded":
        raise Error('pixels="encoded" holds one file a row, and a series has many. Drop one of the two.')
    return replace(options, series=True, geometry=True)


def spells_out_options(**defaults: Any) -> Callable[[Function], Function]:
    """Show a function's `**options` by name in `help` and notebooks, as type checkers already see them."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        shown = DEFAULTS | dict.fromkeys(("hashes", "tags", "sidecars", "mask_names")) | defaults
        named = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=shown[name], annotation=hint.__forward_arg__
            )
            for name, hint in Keywords.__annotations__.items()
        ]
        function.__signature__ = signature.replace(parameters=own + named)  # type: ignore[attr-defined]
        function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n{OPTIONS}"
        return function

    return decorate


def _suggestion(name: str) -> str:
    if name in ("actors", "read_on", "batch_size"):
        return f"Only {'stream' if name == 'batch_size' else 'load'} takes it."
    close = difflib.get_close_matches(name, _CHECKS, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(_CHECKS)}."


def _classes(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, Sequence | np.ndarray) or isinstance(value, str):
        raise refuse(name, value, "a list of names, in the order of their ids")
    if len(names := checks.names(name, value)) != len(value):
        raise refuse(name, value, "a list of distinct names")
    return names


def _fit(name: str, value: object) -> object:
    if not isinstance(value, RandomCrop | CenterCrop | str) or (
        isinstance(value, str) and value not in _FITS
    ):
        raise refuse(name, value, f"one of {', '.join(map(repr, _FITS))}, a RandomCrop(…) or a CenterCrop(…)")
    return value


def _tiles(name: str, value: object) -> Tiles:
    if not isinstance(value, Tiles):
        raise refuse(name, value, "a rayimg.Tiles(…)")
    return value


def _masks(name: str, value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return bool(value) or None
    if not (callable(value) or isinstance(value, str | os.PathLike)) or value == "":
        raise refuse(name, value, "a column, a folder, a function from path to path, or True")
    return value


def _mask_names(name: str, value: object) -> tuple[str, ...]:
    names = checks.names(name, value)
    count = 1 if isinstance(value, str) else len(value) if isinstance(value, Sequence) else len(names)
    if not names or len({one.strip().casefold() for one in names} - {""}) != count:
        raise refuse(name, value, 'a list of distinct names of structures, such as ["GTV", "Bladder"]')
    return names


_colour = checks.numbers(
    3,
    int,
    "(r, g, b), three whole numbers from 0 to 255, or False",
    lambda *rgb: 0 <= min(rgb) <= max(rgb) <= 255,
)


def _sidecars(name: str, value: object) -> tuple[str, ...]:
    suffixes = tuple(dict.fromkeys(suffix.removeprefix(".") for suffix in checks.names(name, value)))
    if not all(suffixes) or any(mark in suffix for suffix in suffixes for mark in "/\\\0"):
        raise refuse(name, value, 'a list of suffixes, such as ["txt", "json"]')
    return suffixes


def _orient(name: str, value: object) -> str:
    code = value.upper() if isinstance(value, str) else ""
    if len(code) != 3 or not all(set(code) & set(sides) for sides in ("LR", "PA", "SI")):
        raise refuse(name, value, 'a letter each of L or R, P or A and S or I, such as "LPS"')
    return code


_FITS = ("stretch", "crop", "pad", "inside")
_CHECKS: dict[str, checks.Check] = {
    "root": checks.folder,
    "recurse": checks.flag,
    "archives": checks.flag,
    "path_is_list": checks.flag,
    "storage_options": checks.mapping,
    "column": checks.column_name,
    "sidecars": _sidecars,
    "exclude": lambda name, value: value,  # it takes many forms, which its step tells apart
    "label_levels": lambda name, value: whole_number(name, value, -math.inf),
    "classes": _classes,
    "shuffle": lambda name, value: whole_number(f"{name} (a seed)", value, 0),
    "pixels": one_of("decoded", "encoded", "none"),
    "mode": one_of("RGB", "RGBA", "L", "P"),
    "window": checks.numbers(2, float, "(low, high), two numbers in rising order", operator.lt),
    "background": lambda name, value: False if value is False else _colour(name, value),
    "size": checks.height_and_width,
    "fit": _fit,
    "interpolation": one_of("bicubic", "bilinear", "nearest"),
    "tiles": _tiles,
    "transform": checks.function,
    "masks": _masks,
    "mask_names": _mask_names,
    "boxes": checks.column_name,
    "tags": checks.names,
    "series": checks.flag,
    "geometry": checks.flag,
    "rescale": checks.flag,
    "orient": _orient,
    "resample": checks.numbers(3, float, "(x, y, z), three positive spacings in millimetres"),
    "verify": checks.flag,
    "hashes": lambda name, value: tuple(
        one_of("sha256", "phash")(name, one) for one in checks.names(name, value)
    ),
    "on_error": one_of("raise", "record", "skip"),
    "max_image_bytes": whole_number,
    "threads": whole_number,
    "progress": checks.flag,
}
