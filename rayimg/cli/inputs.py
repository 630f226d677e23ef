"""Whether a command's output is among what it reads, so that writing it would destroy an input."""

import glob
import os
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

import rayimg
from rayimg.errors import Error, redact
from rayimg.formats import registry
from rayimg.results.folder import is_same_file
from rayimg.sources import names
from rayimg.sources.listing import braces
from rayimg.sources.storage.storage import Storage

_PART = re.compile(r"#[^/]*\Z")  # of a file, such as a table's row


def own_input(output: str) -> Error:
    return Error(f"{redact(output)} is an input of this command, so it is not replaced. Choose another name.")


def is_resume_record(arguments: Namespace) -> bool:
    exclude = getattr(arguments, "exclude", None)
    return bool(exclude) and _covers(names.absolute(str(exclude), None), arguments.output)


def check_not_named(arguments: Namespace, output: str) -> None:
    """For an output that exists. A table is an input of its folder only if that has no pictures."""
    root = names.absolute(arguments.root, None) if "root" in arguments else None
    masks = getattr(arguments, "masks", None)
    for name in [*arguments.source, *([masks] if isinstance(masks, str) else [])]:
        for one in braces.expand(name) if braces.has_braces(name) else [name]:
            place = names.absolute(one, root)
            if is_same_file(place, output) or is_same_file(one, output):
                raise own_input(output)
            if _covers(place, output) and _is_read_there(place, output, arguments):
                raise own_input(output)


def check_not_listed(arguments: Namespace, output: str) -> None:
    """For a picture that exists. A list or a table may name it in any row."""
    keep: tuple[str, ...] = (
        "root",
        "recurse",
        "archives",
        "path_is_list",
        "storage_options",
        "column",
        "masks",
    )
    keep += ("layout", "split")
    options = {name: value for name, value in vars(arguments).items() if name in keep and value is not None}
    if options.get("masks") is True:
        del options["masks"]
    source = arguments.source[0] if len(arguments.source) == 1 else arguments.source
    rows = rayimg.stream(source, 1 << 14, pixels="none", on_error="record", progress=False, **options)
    for _ in unless_from(rows, output):
        pass


def unless_from(batches: Iterable[pa.RecordBatch], output: str) -> Iterator[pa.RecordBatch]:
    """The rows, with an error for one that was read from `output`."""
    name = output.replace(os.sep, "/").rpartition("/")[2]
    for batch in batches:
        for column in {"path", "mask_path"}.intersection(batch.schema.names):
            if batch[column].type in (pa.string(), pa.large_string()):
                alike = batch[column].filter(pc.match_substring(batch[column], name)).to_pylist()
                if any(is_same_file(path, output) for path in {_PART.sub("", path) for path in alike}):
                    raise own_input(output)
        yield batch


def _covers(place: str, output: str) -> bool:
    """Whether `place` is the output, a folder above it, or a pattern that matches either."""
    output = names.absolute(output, None)
    if names.is_url(place) or names.is_url(output):
        from fsspec.utils import glob_translate

        pattern = glob_translate(names.public(place).rstrip("/")).removesuffix(r"\Z")
        return re.fullmatch(pattern + "(?:/.*)?", names.public(output)) is not None
    places = [place] if os.path.exists(place) else glob.glob(place, recursive=True)
    above = [os.path.join(os.path.realpath(one), "") for one in places]
    return (os.path.realpath(output) + os.sep).startswith(tuple(above))


def _is_read_there(place: str, output: str, arguments: Namespace) -> bool:
    if not output.lower().endswith((".parquet", ".pq")):
        return False
    if names.GLOB.search(place) and not os.path.exists(place):
        return place.lower().endswith((".parquet", ".pq"))
    if names.is_url(place):
        files: Iterable[str] = (
            name for name, _, _ in Storage(getattr(arguments, "storage_options", None)).list(place)
        )
    else:
        files = (name for _, _, inside in os.walk(place) for name in inside)
    return not any(name.lower().endswith(registry.IMAGE_SUFFIXES) or names.is_archive(name) for name in files)
