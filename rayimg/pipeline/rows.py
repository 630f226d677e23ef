"""The first stage: open each file and read its header, so that every row's size is known before decoding."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rayimg.engines.threads import Pool
from rayimg.errors import BadFile, NotAnImage, check_size
from rayimg.formats.signatures import IMAGE_SUFFIXES, identify
from rayimg.options import Options
from rayimg.pipeline.plan import Planner
from rayimg.sources.file import File
from rayimg.sources.opening import REMOTE_RUNS, Opener
from rayimg.sources.storage import Storage


@dataclass(slots=True, eq=False)
class Row:
    """One row on its way. What is not known, or not asked for, stays None."""

    index: int  # in the listing
    file: Any = None
    size: Any = None
    format: Any = None  # the module that reads it
    header: Any = None
    plan: Any = None
    error: Exception | None = None
    slices: list[Row] | None = None  # of a series
    image: Any = None  # only from a `transform`; other pixels go straight into the batch
    sha256: str | None = None
    phash: int | None = None

    def fail(self, error: Exception) -> None:
        self.error, self.file, self.slices = error, None, None


def read_headers(files: pa.Table, options: Options, storage: Storage, pool: Pool) -> Generator[list[Row]]:
    """A row for each file, in order and in runs, a little ahead of the caller."""
    opener = Opener(files, storage, options.max_image_bytes, options.reads_whole_files)
    planner = Planner(options)

    def read_run(numbered: tuple[int, Sequence]) -> list[Row]:
        start, run = numbered
        return _rows(start, opener.open(run), planner, options, pool)

    with ExitStack() as stack:
        if opener.is_remote:  # these threads mostly wait
            pool = stack.enter_context(Pool(REMOTE_RUNS))
        runs = opener.runs(most=max(1, len(files) // (pool.threads * (1 if opener.is_remote else 2))))
        # A server must be kept busy while the caller waits for a batch to be decoded. The first replies tell
        # how large its files are, and so how many the later runs may have.
        ahead = 3 * REMOTE_RUNS if opener.is_remote else max(4, pool.threads)
        yield from pool.map(read_run, _numbered(runs), ahead, ahead_at_first=pool.threads)


def _numbered(runs: Iterator[Sequence]) -> Iterator[tuple[int, Sequence]]:
    start = 0
    for run in runs:
        yield start, run
        start += len(run)


def _rows(start: int, files: list[Any], planner: Planner, options: Options, pool: Pool) -> list[Row]:
    rows = []
    limit, keeps_files = options.max_image_bytes, options.reads_whole_files
    last_header = plan = None
    for index, file in enumerate(files, start):
        row = Row(index)
        rows.append(row)
        if isinstance(file, Exception):
            row.error = file
            continue
        if pool.stopped:
            break
        try:
            row.size = size = file.size
            row.format = module = identify(file)
            if size > limit and file.name.lower().endswith(IMAGE_SUFFIXES):
                check_size(size, limit, "the file")
            row.header = header = module.read_header(file, options)
            if size > limit:
                check_size(size, limit, "the file")
            if header is not last_header and not options.series:  # a series is planned as a whole
                plan, last_header = planner.plan(header), header
            row.plan = plan
            if keeps_files:
                row.file = file
        except NotAnImage as error:
            row.error = _despite_its_name(error, file)
        except Exception as error:
            row.error = error
        file.release()
    return rows


def _despite_its_name(error: NotAnImage, file: File) -> Exception:
    """A photo's name is a promise, while a .dcm may well be a report."""
    name = file.name.lower()
    is_promised = name.endswith(IMAGE_SUFFIXES) and not name.endswith((".dcm", ".dicom", ".ima", ".hdr"))
    return BadFile(f"it is named as an image, but {error}") if is_promised else error.with_traceback(None)
