"""DICOM series in the pipeline: a header pass finds them, and their slices' rows are then joined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from rayimg import columns
from rayimg.engines.threads import Pool
from rayimg.errors import BadFile, describe, redact
from rayimg.medical.series import group_slices, series_header, series_uid, slice_facts
from rayimg.options import Options
from rayimg.pipeline.plan import make_plan
from rayimg.pipeline.rows import Row, read_headers
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Storage

FACTS = pa.schema([("facts", pa.large_binary()), ("uid", pa.string())])


def read_facts(listing: Listing, options: Options, storage: Storage) -> Iterator[pa.RecordBatch]:
    """For each file, what grouping needs. A bad file has no facts, but may still show its series' UID."""
    options = replace(options, pixels="none", verify=False, hashes=(), tags=())
    with Pool(options.threads) as pool:
        for rows in read_headers(listing.files(), options, storage, pool):
            facts = [None if row.error else slice_facts(row.header) for row in rows]
            uids = [
                getattr(row.error, "series_uid", None) if row.error else fact and series_uid(row.header)
                for row, fact in zip(rows, facts, strict=True)
            ]
            yield pa.RecordBatch.from_arrays([columns.binaries(facts), columns.strings(uids)], schema=FACTS)


def find_series(listing: Listing, batches: Iterable[pa.RecordBatch]) -> Listing:
    """`listing` with a row for each volume. A bad slice joins its series, so that the volume is bad too."""
    table = pa.Table.from_batches(batches, FACTS)
    facts, uids = table["facts"].to_pylist(), table["uid"].to_pylist()
    sound = {uid for uid, fact in zip(uids, facts, strict=True) if fact and uid}
    bad = defaultdict(list)
    for index, (uid, fact) in enumerate(zip(uids, facts, strict=True)):
        if not fact and uid in sound:
            bad[uid].append(index)
    groups = [group for group in group_slices(facts) if facts[group[0]] or uids[group[0]] not in sound]
    for group in groups:
        if spoilers := bad.get(uids[group[0]]):
            group += spoilers
            del spoilers[1:]  # one is enough for the UID's other volumes, which may be thousands
    return listing.grouped(groups)


def join_slices(runs: Iterator[list[Row]], listing: Listing, options: Options) -> Iterator[list[Row]]:
    """The rows of a listing of series, from the rows of its files."""
    files = chain.from_iterable(runs)
    paths = listing.files()["path"]
    for index, count in enumerate(listing.rows["slices"].combine_chunks().value_lengths().to_pylist()):
        slices = list(islice(files, count))
        row = Row(index)
        try:
            if count == 1 and (slices[0].error or slice_facts(slices[0].header) is None):
                row = slices[0]
                row.index = index
            else:
                _join(row, slices, paths)
            if not row.error:
                row.plan = make_plan(row.header, options)
        except Exception as error:
            row.fail(error)
        yield [row]


def _join(row: Row, slices: list[Row], paths: pa.ChunkedArray) -> None:
    row.size = sum(part.size or 0 for part in slices)
    for part in slices:
        if part.error:
            raise BadFile(f"its slice {redact(paths[part.index].as_py())} is bad: {describe(part.error)}")
    row.header = series_header([part.header for part in slices])
    row.file, row.format, row.slices = slices[0].file, slices[0].format, slices
