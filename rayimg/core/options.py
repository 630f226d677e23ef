"""The options that every read has. Features declare their own."""

import json
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

import numpy as np

from rayimg import checks
from rayimg.checks import refuse, whole_number
from rayimg.options import Option, Options, choice, names, numbers_in, switch, value
from rayimg.pixels.crop import FITS, CenterCrop, Fit, RandomCrop, RandomPatch, checked_fit, checked_sides
from rayimg.pixels.mode import Background

Mode = Literal["RGB", "RGBA", "L", "P"]
Interpolation = Literal["bicubic", "bilinear", "nearest"]
OnError = Literal["raise", "record", "skip"]
Refusal = tuple[object, str]  # whether options clash, and the message for that

_CROPS: dict[str, Callable[[], Fit]] = {"center": CenterCrop, "random": RandomCrop}
_colour = checks.numbers(
    3,
    int,
    "(r, g, b), three whole numbers from 0 to 255, or False",
    lambda *rgb: 0 <= min(rgb) <= max(rgb) <= 255,
)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # the parser's own message would quote the secrets in it
        raise ValueError("""expected a JSON object, such as '{"anon": true}'""") from None


def _classes(name: str, given: object) -> tuple[str, ...]:
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str):
        raise refuse(name, given, "a list of names, in the order of their ids")
    if len(found := checks.names(name, given)) != len(given):
        raise refuse(name, given, "a list of distinct names")
    return found


def _shuffle(name: str, given: object) -> int | None:
    if isinstance(given, bool | np.bool_):
        return bool(given) or None
    return whole_number(f"{name} (True or a seed)", given, 0)


class SourceKeywords(TypedDict, total=False):
    """Finding the pictures"""

    root: Annotated[
        str | os.PathLike[str] | None, value("where relative paths start", checks.folder, "FOLDER")
    ]
    recurse: Annotated[bool, switch("enter sub-folders", True)]
    archives: Annotated[bool, switch("open the ZIP and tar files that are found", True)]
    path_is_list: Annotated[bool, switch("the source lists the pictures, as text, CSV, JSON or Parquet")]
    storage_options: Annotated[
        Mapping[str, Any] | None,
        value("credentials, headers and time-outs for servers and buckets", checks.mapping, "JSON", _json),
    ]
    column: Annotated[
        str | None,
        value("the column of a table that holds paths, bytes or pixels", checks.column_name, "NAME"),
    ]


class OrderKeywords(TypedDict, total=False):
    """Labels and order"""

    label_levels: Annotated[
        int | None,
        value(
            "label by the first n folders, or with -n the last; 0 for no labels",
            lambda name, given: whole_number(name, given, -math.inf),
            "N",
            int,
        ),
    ]
    classes: Annotated[Sequence[str] | None, names("the labels, in the order of their ids", _classes, None)]
    shuffle: Annotated[
        int | bool | None,
        Option(
            "a seed to shuffle the rows by, or True for a new order at each run",
            _shuffle,
            {"metavar": "SEED", "type": int, "nargs": "?", "const": True},
        ),
    ]


class PixelKeywords(TypedDict, total=False):
    """Pixels"""

    pixels: Annotated[
        Literal["decoded", "encoded", "none"],
        choice("whether rows hold pixels, each file's bytes, or neither", "decoded encoded none", "decoded"),
    ]
    mode: Annotated[Mode | None, choice("convert to 8 bits, or with P keep palette indices", "RGB RGBA L P")]
    window: Annotated[
        tuple[float, float] | None,
        value(
            "the low and high values that mode maps to 0 and 255",
            checks.numbers(2, float, "(low, high), two numbers in rising order", operator.lt),
            "LOW,HIGH",
            numbers_in(float, 2),
        ),
    ]
    background: Annotated[
        Background,
        value(
            "the colour behind transparency (else white) and padding (else 0); False drops alpha",
            lambda name, given: False if given is False else _colour(name, given),
            "R,G,B",
            lambda text: False if text.lower() in ("none", "false") else numbers_in(int, 3)(text),
        ),
    ]
    size: Annotated[
        int | tuple[int, int] | tuple[int, int, int] | None,
        value(
            "the height and width to resize to, or one number for both; a volume's depth may come first",
            checked_sides,
            "[Dx]HxW",
            numbers_in(int, 2, 3),
        ),
    ]
    fit: Annotated[
        Fit,
        Option(
            "how to reach that size: stretch, crop, pad, inside, a RandomCrop, a CenterCrop or a RandomPatch",
            checked_fit,
            {"choices": [*FITS, *_CROPS]},
            "stretch",
            from_flags=lambda fit: _CROPS[fit]() if fit in _CROPS else fit,
        ),
    ]
    interpolation: Annotated[Interpolation | None, choice("how to resize", "bicubic bilinear nearest")]
    transform: Annotated[
        Callable[[np.ndarray], np.ndarray] | None,
        Option("a function from array to array, run last", checks.function, None),
    ]


class CheckKeywords(TypedDict, total=False):
    """Checks"""

    verify: Annotated[bool, switch("decode every file, even where its pixels are not kept")]
    on_error: Annotated[
        OnError, choice("stop at a bad file, keep its row, or drop it", "raise record skip", "raise")
    ]
    max_image_bytes: Annotated[
        int, value("a larger file or decoded image is a bad file", whole_number, "N", int, 2 << 30)
    ]


class RunKeywords(TypedDict, total=False):
    """Running"""

    threads: Annotated[int | None, value("decoding threads in each process", whole_number, "N", int)]
    progress: Annotated[bool | None, switch("show progress bars, as a terminal does unasked", None)]


KEYWORDS = (SourceKeywords, OrderKeywords, PixelKeywords, CheckKeywords, RunKeywords)


def refusals(options: Options) -> Iterator[Refusal]:
    mode, crop = options.mode, not isinstance(options.fit, str) and type(options.fit).__name__
    yield crop and not options.size, f"fit={crop}(…) needs `size`, the (height, width) of the result."
    is_flat = options.fit == "inside" or (crop and not isinstance(options.fit, RandomPatch))
    yield (
        is_flat and len(options.size or ()) == 3,
        'Three numbers in `size` go with fit="stretch", "crop", "pad" or a RandomPatch(…).',
    )
    yield (
        options.window and mode in (None, "P"),
        '`window` maps values to 8 bits, so it needs mode="L" or "RGB".',
    )
    yield options.background is not None and mode not in ("RGB", "L"), '`background` needs mode="RGB" or "L".'
    yield (
        mode == "P" and options.interpolation not in (None, "nearest"),
        f'mode="P" gives class numbers, which interpolation="{options.interpolation}" would blend. Drop it.',
    )
    yield from needing_pixels(options, "size", "mode", "transform")


def needing_pixels(options: Options, *changing: str) -> Iterator[Refusal]:
    """Refuse options that change pixels, if the rows are to hold each file's own bytes."""
    for name in changing:
        yield (
            options.pixels == "encoded" and getattr(options, name),
            f'pixels="encoded" gives each file\'s own bytes, and `{name}` needs decoded pixels. Drop one of '
            "the two. To store changed pictures, read them decoded and use rayimg.save.",
        )
