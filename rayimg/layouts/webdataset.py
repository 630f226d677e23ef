"""WebDataset: tars in which the files of a sample share a key. They are indexed, or if large streamed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, redact
from rayimg.features.channels.feature import channel_names
from rayimg.formats.file import HEAD_BYTES
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.layouts.shard_names import shards_of, splits_of
from rayimg.layouts.splits import chosen, with_split
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.archives.first_samples import FirstSamples, first_samples
from rayimg.sources.archives.index import Indexer
from rayimg.sources.archives.keys import Keys
from rayimg.sources.entries import Entries, Failure
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import taken
from rayimg.sources.listing.shards import Shards, with_masks
from rayimg.table import columns
from rayimg.table.columns import as_mask

_STREAMED_BYTES, _STREAMED_REMOTE_BYTES = 32 * 10**9, 10**9
_TRIED_SHARDS = 3  # so that a damaged first one does not cost the others their labels
_USUAL_SHARD_BYTES = 256 << 20


def indexed(options: Options, needing: str) -> Options:
    """Ask for an index, on behalf of something that needs all the rows at once."""
    if options.indexed is False:
        raise Error(f"{needing} needs all the rows first, so it cannot go with indexed=False. Drop that.")
    return options.changed(indexed=True)


class WebDataset(Layout):
    name = "webdataset"
    known_by = "tars in which each picture lies beside a sidecar with the same key"

    def find(self, candidate: Candidate) -> Dataset | None:
        options, storage = candidate.options, candidate.lister.storage
        if (shards := shards_of(candidate.source, options, candidate.lister)) is None:
            return None
        splits, count = splits_of(shards), len(shards)
        if splits is not None and options.split:
            places = np.flatnonzero(as_mask(pc.is_in(splits, columns.strings(_chosen(splits, candidate)))))
            shards, splits = shards.take(places), splits.take(columns.numbers(places))
        for number, entry in enumerate(shards.slice(0, _TRIED_SHARDS)):
            first = first_samples(storage, entry.location or entry.path, number)
            if first.is_telling:
                break
        if first.head and first.size is not None and len(first.head.data) >= min(first.size, HEAD_BYTES):
            # Given a whole plain tar, the indexer would not learn whether its server gives ranges.
            is_plain = first.head.data[257:262] == b"ustar"
            kept = HEAD_BYTES if is_plain and len(first.head.data) == first.size else None
            head = first.head._replace(data=first.head.data[:kept])
            candidate.lister.resolver.indexer.heads[entry.location or entry.path] = head
        is_asked = options.layout == self.name or (options.indexed is False and not first.has_folders)
        if not (first.is_webdataset or is_asked):
            if options.indexed is False:
                raise Error(
                    f"{redact(entry.path)} has folders and no .cls files, so streaming it would lose its "
                    'labels. Drop indexed=False, or pass layout="webdataset" to read it without them.'
                )
            return None
        _chosen(splits, candidate)  # which refuses what is unknown, or must not be mixed
        if options.series or options.label_levels:
            options = indexed(options, "`series`" if options.series else "`label_levels`")
        if channel_names(options):
            options = indexed(options, "`channels`")
        if options.exclude is not None and len(shards.paths.unique()) < len(shards):
            options = indexed(options, "`exclude`, with a shard that is named twice,")
        if first.has_labels and options.label_levels is None and "cls" not in options.sidecars:
            options = options.changed(sidecars=(*options.sidecars, "cls"), unasked_sidecars=("cls",))
        mask = None
        if isinstance(options.masks, str) and first.has_suffix(suffix := options.masks.removeprefix(".")):
            mask, options = suffix, options.changed(masks=suffix)
        sizes = shards.sizes()
        sizes[np.isnan(sizes)] = first.size or 0
        if options.indexed is None:
            is_remote = names.is_url(entry.location) and not candidate.rereads
            is_large = len(shards) > 1 and sizes.sum() > (
                _STREAMED_REMOTE_BYTES if is_remote else _STREAMED_BYTES
            )
            streams = is_large and bool(mask or not options.masks)  # other masks are found by a listing
        else:
            streams = not options.indexed
        if streams:
            return Dataset(_streamed(candidate, options, shards, sizes, first, mask, splits), options)
        source = candidate.source if len(shards) == count else shards.locations()
        listing = _indexed(candidate.lister, source, options, mask)
        if splits is not None:
            own = pc.index_in(_locations(listing.files), columns.joined(_locations(shards)))
            listing = with_split(listing, splits.take(columns.joined(own)))
        return Dataset(listing, options)


def _chosen(splits: pa.Array | None, candidate: Candidate) -> list[str]:
    """A source that spells out its splits, in braces or a list, has chosen them."""
    present, source = [] if splits is None else splits.unique().to_pylist(), candidate.source
    spelt = " ".join(map(str, source)) if isinstance(source, list | tuple) else str(source).partition("{")[2]
    is_named = all(name in spelt for name in present)
    return chosen(present, replace(candidate, trains=False) if is_named else candidate)


def _locations(files: Entries) -> pa.ChunkedArray:
    return pc.coalesce(files.column("location"), files.paths.cast(pa.large_binary()))


def _streamed(
    candidate: Candidate,
    options: Options,
    shards: Entries,
    sizes: np.ndarray,
    first: FirstSamples,
    mask: str | None,
    splits: pa.Array | None,
) -> Shards:
    source = candidate.source
    shown = "The list of sources" if isinstance(source, list | tuple | set) else redact(str(source))
    if options.classes and "cls" not in options.sidecars:
        raise Error(
            f"`classes` was given, but {shown} has no .cls files to label its pictures. Drop `classes`."
        )
    nothing = Entries.of([])
    empty = Listing.unlabelled(nothing, shown, options.root and names.absolute(options.root, None))
    empty = replace(empty, beside=dict.fromkeys(options.sidecars, nothing))
    empty = empty if splits is None else with_split(empty, splits[:0])
    nbytes = np.where(sizes > 0, sizes, _USUAL_SHARD_BYTES).astype(np.int64)
    return Shards(
        with_masks(empty, mask, nothing) if mask else empty,
        shards,
        nbytes // first.sample_bytes + 1,
        nbytes,
        np.arange(len(shards)),
        {first.number: first.head} if first.head and shards.has_urls else {},
        options.sidecars,
        mask,
        splits,
    )


def _indexed(lister: Lister, source: object, options: Options, mask: str | None) -> Listing:
    suffixes = (*options.sidecars, *filter(None, [mask]))
    levels = 0 if "cls" in suffixes else options.label_levels or 0
    lister.respecify(companion_suffixes=suffixes, label_levels=levels)
    listing = lister.list(source)
    files = listing.files
    keys = Keys(columns.joined(pc.coalesce(files.column("member"), columns.strings([""])[0])), suffixes)
    groups = keys.groups + np.cumsum(np.diff(files.location_numbers(), prepend=0) != 0)
    is_row = keys.pictures(groups) | ~files.having("member")
    listing = listing if is_row.all() else taken(listing, np.flatnonzero(is_row))
    return (
        with_masks(listing, mask, _masks(listing.files, mask, lister.resolver.indexer)) if mask else listing
    )


def _masks(pictures: Entries, suffix: str, indexer: Indexer) -> Entries:
    found, places, paths = [Entries.of([Failure("")])], np.zeros(len(pictures), np.int64), pictures.paths
    for location, rows, members in pictures.by_archive():
        own = indexer.sidecars_of(location)
        at = own.find(members, columns.joined(paths.take(columns.numbers(rows))), [suffix])[:, 0] - len(
            own.texts
        )
        places[rows] = np.where(at < 0, 0, sum(map(len, found)) + at)
        found.append(own.files)
    return Entries.concat(found).take(places)


register(WebDataset())
