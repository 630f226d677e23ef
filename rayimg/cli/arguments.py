"""The commands and their flags. Flags for reading are the library's options, spelt with hyphens."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import rayimg
from rayimg.checks import column_name, whole_number
from rayimg.errors import redact
from rayimg.job import known_options
from rayimg.options import Option, choice, names, numbers_in, switch, value

_EXAMPLES = """examples:
  rayimg demo
  rayimg scan photos --verify --on-error record
  rayimg summary photos --hashes phash
  rayimg show export.zip --series -o sheet.html
  rayimg convert photos --size 224 --fit crop --mode RGB -o photos.parquet

exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted"""


_RAY = {
    "ray": switch("work on the Ray that is running, or else start one"),
    "actors": value("the size of the pool; implies --ray", whole_number, "N", int),
    "read_on": choice("which nodes read the files; implies --ray", "workers driver"),
}
_COUNT = partial(value, check=whole_number, metavar="N", parse=int)
_TEXT = partial(value, check=column_name)
OUTPUT_FLAGS = {
    "a folder": {
        "format": choice("of the files", "png jpeg webp tiff nifti", "png"),
        "quality": _COUNT("1 to 100 (default: 95 for JPEG, lossless for WebP)"),
        "name": _TEXT("name the files from columns, such as '{label}/{stem}'", metavar="PATTERN"),
        "mask_name": _TEXT("name the masks likewise (default: NAME.mask.png)", metavar="PATTERN"),
        "pack": choice("write shards of encoded pictures, with every other column", "parquet tar"),
        "pack_rows": _COUNT("in each shard", default=10_000),
    },
    "HDF5": {
        "patch": _COUNT(
            "or DxHxW: cut patches, not whole images", metavar="HxW", parse=numbers_in(int, 2, 3)
        ),
        "stride": _COUNT(
            "the step between patches, if not their size", metavar="HxW", parse=numbers_in(int, 1, 2, 3)
        ),
        "edge": choice(
            "what becomes of partial patches (default: shift with masks, else drop)", "drop pad shift"
        ),
        "dtype": _TEXT("cast to this, without scaling", metavar="TYPE"),
        "level": _COUNT("of compression, 0 to 9", default=6),
        "columns": names("columns to keep, with a value for each patch"),
        "append": switch("add to an existing file"),
    },
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rayimg: error: {redact(message)}. See `{self.prog} --help`.\n")


def _add_flag(parser: Any, name: str, option: Option, default: object = argparse.SUPPRESS) -> None:
    """A flag that is not given leaves the library's default alone."""
    settings = dict(option.flag or {})
    if settings.get("action") == "either":
        settings["action"] = argparse.BooleanOptionalAction
    if parse := settings.get("type"):
        settings["type"] = partial(_parsed, parse)
    shown = f" (default: {option.default})" if option.default else ""
    parser.add_argument("--" + name.replace("_", "-"), default=default, help=option.help + shown, **settings)


def _parsed(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except ValueError as error:  # argparse's own message would quote the text, which may hold a secret
        raise argparse.ArgumentTypeError(str(error)) from None


def _add_options(parser: argparse.ArgumentParser, without: str = "") -> None:
    groups: dict[str, Any] = {}
    for name, option in (known_options() | _RAY).items():
        if option.flag is not None and name not in without.split():
            heading = option.heading.lower() or "running"
            groups[heading] = group = groups.get(heading) or parser.add_argument_group(heading)
            for flag, one in {name: option, **option.more_flags}.items():
                _add_flag(group, flag, one)


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Turn the flags that were given into the keywords of a verb."""
    given, found = vars(arguments), {}
    for name, option in (known_options() | _RAY).items():
        if flags := {flag: given[flag] for flag in (name, *option.more_flags) if flag in given}:
            found[name] = option.from_flags(**flags) if option.from_flags else flags[name]
    return found


def _with_negative_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes the value in `--window -160,240` for a flag, unless it is joined by `=`."""
    joined: list[str] = []
    for word in arguments:
        if joined and re.match(r"-\.?\d", word) and re.fullmatch(r"--[a-z-]+", joined[-1]):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        "rayimg",
        description=rayimg.__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"rayimg {rayimg.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, usage: str) -> argparse.ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        sub = commands.add_parser(
            name, help=purpose, description=description, usage=f"%(prog)s {usage}", allow_abbrev=False
        )
        _add_flag(sub, "debug", switch("show a traceback with any error"), False)
        if "SOURCE" in usage:
            sub.add_argument(
                "source", nargs="+", metavar="SOURCE", help="a file, folder, glob, ZIP, tar or URL"
            )
        return sub

    demo = command("demo", "draw some labelled pictures, load them on Ray and print the table", "[FOLDER]")
    demo.add_argument("folder", nargs="?", metavar="FOLDER", help="keep the pictures here")

    command("info", "say which checkout this is, and which JPEG decoder this processor gets", "")

    scan = command("scan", "list images from their headers alone", "SOURCE... [options]")
    where = scan.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", metavar="FILE", help="write a .parquet table instead of printing")
    _add_flag(where, "json", switch("print every column, as a line of JSON for each row"), False)
    _add_flag(scan, "overwrite", switch("replace an existing file"), False)
    _add_options(scan, without="pixels mode window background size fit interpolation")

    summary = command(
        "summary", "count formats, labels and errors, and measure pixels", "SOURCE... [options]"
    )
    _add_flag(summary, "json", switch("print all the facts as JSON"), False)
    _add_options(summary)

    show = command("show", "make a contact sheet of the first images", "SOURCE... [-o FILE] [options]")
    show.add_argument("-o", "--output", metavar="FILE", help=".png or .html (default: contact-sheet.html)")
    show.add_argument("-n", type=int, default=24, help="how many images (default: 24)")
    _add_flag(show, "caption", names("columns to write under each picture"), None)
    _add_options(show, without="pixels verify hashes geometry")

    convert = command("convert", "write images to Parquet, HDF5 or a folder", "SOURCE... -o OUTPUT [options]")
    convert.add_argument("-o", "--output", required=True, help="a .parquet file, an .h5 file, or a folder")
    _add_flag(convert, "overwrite", switch("replace an existing .parquet or .h5 file"), False)
    for title, flags in OUTPUT_FLAGS.items():
        group = convert.add_argument_group(f"to {title}")
        for name, option in flags.items():
            _add_flag(group, name, option)
    _add_options(convert)
    return parser.parse_args(_with_negative_values(sys.argv[1:] if arguments is None else arguments))
