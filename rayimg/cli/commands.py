"""What each command does."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Container, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

import rayimg
from rayimg import build
from rayimg.cli import inputs
from rayimg.cli.arguments import OUTPUT_FLAGS, keywords
from rayimg.cli.printing import print_json, print_rows, to_json
from rayimg.errors import Error, redact, warn
from rayimg.results import rows as results
from rayimg.results.cells import printable
from rayimg.results.folder import Folder, split
from rayimg.sources import names
from rayimg.table.columns import CLASSES_KEY

_KINDS = {".parquet": "Parquet", ".pq": "Parquet", ".h5": "HDF5", ".hdf5": "HDF5"}
_OTHER_FILES = (".csv", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".arrow", ".png", ".jpg", ".html", ".nii")


def _given(arguments: Namespace, flags: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in flags}


def _images(arguments: Namespace, batch_size: int = 256, **fixed: Any) -> Any:
    options = keywords(arguments) | fixed
    source = arguments.source[0] if len(arguments.source) == 1 else arguments.source
    if options.pop("ray", False) or "actors" in options or "read_on" in options:
        return rayimg.load(source, **options)
    return rayimg.stream(source, batch_size, **options)


def _report(message: str) -> None:
    print(printable(message))


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def demo(arguments: Namespace) -> None:
    from rayimg.demo import run

    if arguments.folder and os.path.isdir(arguments.folder) and os.listdir(arguments.folder):
        raise Error(f"{arguments.folder} is not empty. Name a new folder.")
    run(arguments.folder)


def info(arguments: Namespace) -> None:
    print(f"rayimg {build.checkout()}")
    from rayimg._native.jpeg import has_lockstep
    from rayimg._native.library import SIMD_NAMES, simd

    print(f"Vector instructions: {SIMD_NAMES[simd()]}")
    print(
        f"JPEG decoder: {'lockstep, and libjpeg-turbo for rare files' if has_lockstep() else 'libjpeg-turbo'}"
    )


def scan(arguments: Namespace) -> None:
    if arguments.output is None:
        # A bar would cut through the rows on the same terminal.
        quiet = {"progress": False} if sys.stdout.isatty() and "progress" not in arguments else {}
        batches = results.record_batches(_images(arguments, 1024, pixels="none", **quiet))
        (print_json if arguments.json else print_rows)(batches)
    elif _kind(arguments.output) == "Parquet":
        _to_parquet(arguments, batch_size=1 << 14, pixels="none")
    else:
        raise Error(
            f"{redact(arguments.output)}: scan writes Parquet. End the name in .parquet, or use --json."
        )


def summary(arguments: Namespace) -> None:
    found = rayimg.summarize(_images(arguments), **_given(arguments, ["threads"]))
    print(to_json(found.to_dict(), indent=2) if arguments.json else found)


def show(arguments: Namespace) -> None:
    from rayimg.inspect.sheet import check_sheet_name

    output = arguments.output or "contact-sheet.html"
    check_sheet_name(output)
    folder, name = split(output)
    if folder.has(name):
        inputs.check_not_named(arguments, output)
        if output.lower().endswith(".png"):
            inputs.check_not_listed(arguments, output)
    sheet = rayimg.show(
        _images(arguments, min(max(arguments.n, 1), 32), progress=False),
        arguments.n,
        caption=arguments.caption,
    )
    sheet.save(output)
    _report(f"Wrote a sheet of {_count(len(sheet), 'image')} to {redact(output)}.")


def convert(arguments: Namespace) -> None:
    if arguments.output.lower().endswith(_OTHER_FILES + names.ARCHIVE_SUFFIXES):
        raise Error(f"{redact(arguments.output)}: the output is a .parquet file, an .h5 file, or a folder.")
    kind = _kind(arguments.output)
    for other, flags in OUTPUT_FLAGS.items():
        if other != kind and (stray := _given(arguments, flags)):
            flag = next(iter(stray)).replace("_", "-")
            raise Error(f"--{flag} is for {other}, but {redact(arguments.output)} is {kind}.")
    {"Parquet": _to_parquet, "HDF5": _to_hdf5, "a folder": _to_folder}[kind](arguments)


def _kind(output: str) -> str:
    return _KINDS.get(os.path.splitext(output)[1].lower(), "a folder")


def _to_parquet(arguments: Namespace, **fixed: Any) -> None:
    from rayimg.saving.tables import write_parquet

    folder, name = split(arguments.output, getattr(arguments, "storage_options", None))
    shown, exists = redact(arguments.output), folder.has(name)
    resumes = exists and inputs.is_resume_record(arguments)
    if exists:
        inputs.check_not_named(arguments, arguments.output)
        if not (resumes or arguments.overwrite):
            raise Error(f"{shown} exists. Pass --overwrite, or choose another name.")
    images = _images(arguments, **fixed)
    batches = results.record_batches(images)
    batches = inputs.unless_from(batches, arguments.output) if exists else batches
    if resumes:
        schema, kept, batches = _after_earlier_rows(folder, name, batches)
    else:
        schema, kept = images.schema().base_schema if results.is_dataset(images) else images.schema, 0
    with folder.in_use(), folder.create(name) as stream:
        rows, bad = write_parquet(stream, schema, batches)
    if bad:
        warn(f"{_count(bad, 'row has', 'rows have')} a reason in the column `error`.")
    _report(f"Wrote {_count(rows - kept, 'row')} to {shown}{f', after the {kept:,} that it had' * resumes}.")


def _after_earlier_rows(
    folder: Folder, name: str, batches: Iterator[pa.RecordBatch]
) -> tuple[pa.Schema, int, Iterator[pa.RecordBatch]]:
    """The schema and length of a Parquet file, and its rows followed by the new ones."""
    import pyarrow.parquet as pq

    from rayimg.saving.packs.classes import Classes, written_classes
    from rayimg.saving.tables import conformed

    file, place = pq.ParquetFile(folder.open(name).open(), pre_buffer=False), redact(folder.path(name))
    schema, classes = file.schema_arrow, Classes(written_classes(folder, [name]), [])
    earlier = (
        batch for group in range(file.num_row_groups) for batch in file.read_row_group(group).to_batches()
    )
    later = (conformed(classes.renumbered(batch), schema, place) for batch in batches)
    # The new rows may have classes that the note lacks.
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key != CLASSES_KEY}
    return schema.with_metadata(metadata), file.metadata.num_rows, chain(earlier, later)


def _to_hdf5(arguments: Namespace) -> None:
    if os.path.exists(arguments.output):
        inputs.check_not_named(arguments, arguments.output)
    options = _given(arguments, [*OUTPUT_FLAGS["HDF5"], "overwrite", "threads"])
    options.setdefault("patch", None)
    if len(options.get("stride") or ()) == 1:
        options["stride"] = arguments.stride[0]
    count = rayimg.hdf5.write(_images(arguments), arguments.output, progress=False, **options)
    _report(f"Wrote {_count(count, 'patch', 'patches')} to {arguments.output}.")


def _to_folder(arguments: Namespace) -> None:
    if arguments.overwrite:
        raise Error("--overwrite is for Parquet and HDF5. A folder keeps the files that it has.")
    output = os.path.realpath(arguments.output)
    recurses = _given(arguments, ["recurse"]).get("recurse", True)
    for source in filter(os.path.isdir, arguments.source):
        folder = os.path.realpath(source)
        if output == folder or (recurses and output.startswith(os.path.join(folder, ""))):
            raise Error(
                f"{arguments.output} lies in {source}, so its files would be read too. Move it outside."
            )
    options = _given(arguments, [*OUTPUT_FLAGS["a folder"], "storage_options", "threads"])
    needs: dict[str, Any] = {"geometry": True} if options.get("format") == "nifti" else {}
    saved = rayimg.save(_images(arguments, **needs), arguments.output, **options)
    if "pack" in options:
        rows = _count(sum(saved["rows"].to_pylist()), "row")
        _report(f"Wrote {rows} in {_count(len(saved), 'shard')} to {redact(arguments.output)}.")
        return
    written = saved["written"].to_pylist().count(True)
    there = f"; {len(saved) - written:,} were there already" if written < len(saved) else ""
    _report(f"Wrote {_count(written, 'file')} to {redact(arguments.output)}{there}.")


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    command.__name__: command for command in (demo, info, scan, summary, show, convert)
}
