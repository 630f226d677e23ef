"""The commands and their flags. Flags for reading are the library's options, spelt with hyphens."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import rayimg
from rayimg.errors import redact

_EXAMPLES = """examples:
  rayimg demo
  rayimg scan photos --verify --on-error record
  rayimg summary photos --hashes phash
  rayimg show export.zip --series -o sheet.html
  rayimg convert photos --size 224 --fit crop --mode RGB -o photos.parquet

exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        # Otherwise argparse takes the value in `--window -160,240` for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rayimg: error: {redact(message)}. See `{self.prog} --help`.\n")


def _numbers(kind: type, *counts: int) -> Callable[[str], tuple]:
    """One number stands for the first of `counts` equal ones."""

    def parse(text: str) -> tuple:
        try:
            numbers = tuple(map(kind, re.split("[x×,]", text)))
        except ValueError:
            numbers = ()
        if len(numbers) not in (1, *counts):
            raise argparse.ArgumentTypeError(f"expected one number or {counts[0]} joined by x, not {text!r}")
        return numbers * counts[0] if len(numbers) == 1 else numbers

    return parse


def _colour(text: str) -> tuple | bool:
    return False if text.lower() in ("none", "false") else _numbers(int, 3)(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in re.split(r",(?![^()]*\))", text)]  # not inside a tag such as (0019,100C)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # argparse's own message would quote the secrets in it
        raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""") from None


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _either(help: str) -> dict[str, Any]:
    return {"action": argparse.BooleanOptionalAction, "help": help}


def _value(metavar: str, kind: Callable[[str], Any], help: str) -> dict[str, Any]:
    return {"metavar": metavar, "type": kind, "help": help}


def _list(help: str) -> dict[str, Any]:
    return _value("A,B", _names, help) | {"action": "extend"}


def _choice(choices: str, help: str) -> dict[str, Any]:
    return {"choices": choices.split(), "help": help}


_GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "finding the pictures": {
        "root": _value("FOLDER", str, "where relative paths start"),
        "recurse": _either("enter sub-folders (default: yes)"),
        "archives": _either("open ZIP and tar files met on the way (default: yes)"),
        "path_is_list": _switch("SOURCE lists the pictures: text, CSV, JSON Lines, COCO JSON or Parquet"),
        "storage_options": _value("JSON", _json, "passed to fsspec"),
        "column": _value("NAME", str, "the column of a table that holds the pictures"),
        "sidecars": _list("suffixes of text files beside each picture, such as txt,json,cls"),
        "exclude": _value("DONE", str, "leave out the paths in this Parquet file, or folder of shards"),
    },
    "labels and order": {
        "label_levels": _value("N", int, "label by the first N folders, or with -N the last (default: -1)"),
        "classes": _list("the labels, in the order of their ids"),
        "shuffle": _value("SEED", int, "permute the rows"),
    },
    "pixels": {
        "pixels": _choice("decoded encoded none", "what the rows hold (default: decoded)"),
        "mode": _choice(
            "RGB RGBA L P", "convert to 8 bits, or with P keep palette indices (default: as stored)"
        ),
        "window": _value(
            "LOW,HIGH", _numbers(float, 2), "the values that --mode maps to 0..255: --window=-160,240"
        ),
        "background": _value(
            "R,G,B",
            _colour,
            "the colour behind transparency (default: white) and padding; `none` drops alpha",
        ),
        "size": _value("HxW", _numbers(int, 2), "resize to height x width; one number gives a square"),
        "fit": _choice("stretch crop pad inside center random", "how to reach --size (default: stretch)"),
        "interpolation": _choice("bicubic bilinear nearest", "for --size, --tiles and --resample"),
    },
    "tiles": {
        "tiles": _value("HxW", _numbers(int, 2), "a row for each tile of this size"),
        "tile_stride": _value("HxW", _numbers(int, 2), "the step between tiles (default: their size)"),
        "tile_mpp": _value("MICRONS", float, "the size of a tile's pixels (default: as stored)"),
        "tile_tissue": _value("SHARE", float, "keep tiles with at least this much that is not blank glass"),
        "tile_edge": _choice("drop pad", "what becomes of partial tiles (default: drop)"),
    },
    "annotations": {
        "masks": _value(
            "WHERE", str, "a column or folder of masks; with --series and no value, SEG or RTSTRUCT"
        )
        | {"nargs": "?", "const": True},
        "mask_names": _list("the structures to keep of a SEG or RTSTRUCT, numbered from 1"),
        "boxes": _value("NAME", str, "a column of boxes to move with the pictures"),
    },
    "checks": {
        "verify": _switch("decode every file, even where its pixels are not kept"),
        "hashes": _list("add sha256, phash or both"),
        "on_error": _choice("raise record skip", "stop at a bad file (default), keep its row, or drop it"),
        "max_image_bytes": _value("N", int, "refuse larger files and images (default: 2 GiB)"),
    },
    "medical images": {
        "tags": _list("DICOM keywords, a column each"),
        "series": _switch("a row for each DICOM volume"),
        "geometry": _switch("add spacing, origin and direction"),
        "rescale": _either("real-world values, such as Hounsfield units (default: yes)"),
        "orient": _value(
            "CODE", str, "turn volumes so that x, y and z grow towards these sides, such as LPS"
        ),
        "resample": _value("X,Y,Z", _numbers(float, 3), "resample volumes to this spacing, in mm"),
    },
    "running": {
        "threads": _value("N", int, "for each process (default: from the usable CPUs)"),
        "progress": _either("progress bars (default: on a terminal)"),
        "ray": _switch("work on the Ray that is running, or else start one"),
        "actors": _value("N", int, "the size of the pool; implies --ray"),
        "read_on": _choice("workers driver", "which nodes read the files; implies --ray"),
    },
}
FLAGS = [name for group in _GROUPS.values() for name in group]
OUTPUT_FLAGS: dict[str, dict[str, dict[str, Any]]] = {
    "a folder": {
        "format": _choice("png jpeg webp tiff nifti", "of the files (default: png)"),
        "quality": _value("N", int, "1 to 100 (default: 95 for JPEG, lossless for WebP)"),
        "name": _value("PATTERN", str, "name the files from columns, such as '{label}/{stem}'"),
        "mask_name": _value("PATTERN", str, "name the masks likewise (default: NAME.mask.png)"),
        "pack": _choice("parquet tar", "write shards of encoded pictures, with every other column"),
        "pack_rows": _value("N", int, "in each shard (default: 10,000)"),
    },
    "HDF5": {
        "patch": _value("HxW", _numbers(int, 2, 3), "or DxHxW: cut patches (default: whole images)"),
        "stride": _value("HxW", _numbers(int, 1, 2, 3), "the step between patches (default: their size)"),
        "dtype": _value("TYPE", str, "cast to this, without scaling"),
        "level": _value("N", int, "of compression, 0 to 9 (default: 6)"),
        "columns": _list("columns to keep, with a value for each patch"),
        "append": _switch("add to an existing file"),
    },
}


def _add_groups(parser: argparse.ArgumentParser, groups: dict, prefix: str = "", without: str = "") -> None:
    for title, flags in groups.items():
        if kept := [name for name in flags if name not in without.split()]:
            group = parser.add_argument_group(prefix + title)
            for name in kept:  # a flag that is not given leaves the library's default alone
                group.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **flags[name])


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
        sub.add_argument("--debug", **_switch("show a traceback with any error"))
        if "SOURCE" in usage:
            sub.add_argument(
                "source", nargs="+", metavar="SOURCE", help="a file, folder, glob, ZIP, tar or URL"
            )
        return sub

    demo = command("demo", "draw some labelled pictures, load them on Ray and print the table", "[FOLDER]")
    demo.add_argument("folder", nargs="?", metavar="FOLDER", help="keep the pictures here")

    command("info", "say which checkout this is, and which C modules were compiled", "")

    scan = command("scan", "list images from their headers alone", "SOURCE... [options]")
    where = scan.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", metavar="FILE", help="write a .parquet table instead of printing")
    where.add_argument("--json", **_switch("print every column, as a line of JSON for each row"))
    scan.add_argument("--overwrite", **_switch("replace an existing file"))
    _add_groups(scan, _GROUPS, without="pixels mode window background size fit interpolation")

    summary = command(
        "summary", "count formats, labels and errors, and measure pixels", "SOURCE... [options]"
    )
    summary.add_argument("--json", **_switch("print all the facts as JSON"))
    _add_groups(summary, _GROUPS)

    show = command("show", "make a contact sheet of the first images", "SOURCE... [-o FILE] [options]")
    show.add_argument("-o", "--output", metavar="FILE", help=".png or .html (default: contact-sheet.html)")
    show.add_argument("-n", type=int, default=24, help="how many images (default: 24)")
    show.add_argument("--caption", **_list("columns to write under each picture"))
    _add_groups(show, _GROUPS, without="pixels verify hashes geometry")

    convert = command("convert", "write images to Parquet, HDF5 or a folder", "SOURCE... -o OUTPUT [options]")
    convert.add_argument("-o", "--output", required=True, help="a .parquet file, an .h5 file, or a folder")
    convert.add_argument("--overwrite", **_switch("replace an existing .parquet or .h5 file"))
    _add_groups(convert, OUTPUT_FLAGS, "to ")
    _add_groups(convert, _GROUPS)
    return parser.parse_args(arguments)
