"""A job is samples and what to make of them. This prepares one, and runs it on threads in this process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from rayimg.core.carried import carry
from rayimg.core.cropping import with_crop_keys
from rayimg.core.meanings import image_input
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_shard
from rayimg.core.samples import SampleTable
from rayimg.core.scenes import SplitScenes
from rayimg.core.spec import Spec, compile_spec
from rayimg.core.steps import Context, Engine, Result, Step
from rayimg.errors import Error, warn
from rayimg.features.annotations.frames import Annotations, Frame, may_list_tiles, with_frame
from rayimg.features.volumes import step as series
from rayimg.features.volumes.step import GroupSeries
from rayimg.formats.registry import is_image
from rayimg.options import Options, Source
from rayimg.progress import progress_bar
from rayimg.sources.listing.labels import require_labels
from rayimg.sources.listing.lister import Lister, ListSpec, no_images
from rayimg.sources.names import is_url
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables.in_memory import SourceTable
from rayimg.threads import WAITING_THREADS, Pool

_BATCH_BYTES = 96 << 20
_ROW_BYTES = 384 << 10  # so that a larger batch_size may also hold more


@dataclass(frozen=True)
class Job:
    samples: SampleTable
    spec: Spec
    options: Options

    def storage(self) -> Storage:
        return local_storage(self.options)

    def run(self, batch_rows: int) -> Iterator[pa.RecordBatch]:
        storage, policy = self.storage(), ErrorPolicy(self.samples, self.spec.on_error)
        unit = "tiles" if self.options.tiles else "files"
        with progress_bar(self.options.progress, len(self.samples), unit) as advance:
            yield from record_batches(self.samples, self.spec, storage, policy, batch_rows, advance)
        if policy.saw_only_other_files and self.options.exclude is None:
            raise no_images(self.samples.source)
        policy.report(warn)


def prepare(source: Source, options: Options, engine: Engine | None = None, counted: bool = False) -> Job:
    """List the source, reshape it and shuffle it. With `counted`, no sample gives more than one row."""
    compile_spec(options)  # a misspelt tag fails before the listing
    engine = engine or LocalEngine(options)
    lister = Lister(_list_spec(options), engine.map)
    listing = lister.list(source)
    options = series.implied_by(listing, options)
    if may_list_tiles(listing):
        from rayimg.features.tiles.listed import implied_by

        options = implied_by(listing, options)
    earlier = Annotations.of(listing, options)
    steps = list(reshaping_steps(options, earlier, counted))
    added = [
        one._replace(field=with_frame(one.field, earlier.result)) for step in steps for one in step.columns
    ]
    masks = options.masks or ("mask" if "mask" in earlier.masks else None)
    options = replace(options, masks=masks, boxes=options.boxes or next(iter(earlier.boxes), None))
    spec = compile_spec(options, added, [pairing for step in steps for pairing in step.pairings])
    spec = replace(spec, scenes="refuse" if counted else "split")
    inputs = {"image": image_input(listing)}
    table = SampleTable(listing.columns, inputs, listing.carried, listing.source, listing.classes)
    context = Context(source, spec, lister, listing, engine)
    for step in steps:
        table = step.apply(table, context)
    table, spec = carry(table, replace(spec, classes=table.classes), listing)
    if options.shuffle is not None:
        table = table.take(table.permutation(options.shuffle))
    return Job(table, spec, options)


def _list_spec(options: Options) -> ListSpec:
    return ListSpec(
        root=options.root,
        cuts_regions=options.tiles is not None,
        recurse=options.recurse,
        archives=options.archives,
        path_is_list=options.path_is_list,
        storage_options=options.storage_options,
        label_levels=0 if "cls" in options.sidecars else options.label_levels,
        # A folder of masks may look like a class until the masks are paired, so that step numbers the labels.
        classes=None if options.masks not in (None, True) else options.classes,
        max_bytes=options.max_image_bytes,
        companion_suffixes=options.sidecars,
        column=options.column,
        paired_column=options.masks if isinstance(options.masks, str) else None,
        wanted_column=options.boxes,
        is_image=is_image,
    )


def local_storage(options: Options) -> Storage:
    return Storage(options.storage_options, max_bytes=options.max_image_bytes)


class LocalEngine(Engine):
    def __init__(self, options: Options) -> None:
        self.options = options

    def read(self, table: SampleTable, spec: Spec) -> pa.Table:
        storage, policy = local_storage(self.options), ErrorPolicy(table, "record")
        with progress_bar(self.options.progress, len(table), "headers") as advance:
            return pa.Table.from_batches(
                record_batches(table, spec, storage, policy, 1024, advance), spec.schema
            )

    def map(self, function: Callable[[Storage, str], Result], locations: Sequence[str]) -> Iterator[Result]:
        with Pool(WAITING_THREADS if any(map(is_url, locations)) else self.options.threads) as pool:
            yield from pool.map(partial(function, local_storage(self.options)), locations)


def record_batches(
    table: SampleTable,
    spec: Spec,
    storage: Storage,
    policy: ErrorPolicy,
    most_rows: int,
    advance: Callable[[int], object] = lambda count: None,
    most_bytes: int | None = None,
) -> Iterator[pa.RecordBatch]:
    schema, done = spec.schema, 0
    for rows in read_shard(table, spec, storage, policy, most_rows, most_bytes or batch_bytes(most_rows)):
        advance(rows.samples[-1].index + 1 - done)
        done = rows.samples[-1].index + 1
        yield rows.record_batch(spec.columns, schema)
        del rows


def batch_bytes(rows: int) -> int:
    return max(_BATCH_BYTES, rows * _ROW_BYTES)


class _AllRows(Step):
    """What must be done while the rows are complete, before `exclude` leaves some out."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        if not (isinstance(context.source, SourceTable) and context.source.is_part):
            require_labels(table.columns, table.carried, self._options.classes, table.source)
        return with_crop_keys(table, self._options.fit)


def reshaping_steps(options: Options, earlier: Annotations, counted: bool) -> Iterator[Step]:
    """`counted` says that each sample must give exactly one row."""
    if counted or options.tiles or options.exclude is not None:
        yield SplitScenes()
    if options.series:
        yield GroupSeries()
    if options.masks is True:
        if not options.series:
            raise Error("masks=True takes each volume's mask from a DICOM SEG or RTSTRUCT. Add series=True.")
        from rayimg.features.annotations.segments.step import PairSegmentations

        yield PairSegmentations(options)
    elif options.masks and options.masks not in list(earlier.masks):
        from rayimg.features.annotations.mask_pairing import PairMasks

        yield PairMasks(options.masks, options)
    for name, frame in earlier.masks.items():
        from rayimg.features.annotations.mask_pairing import FollowMask

        if name == options.masks:
            yield FollowMask(name, "mask", frame, options, relabels=True)
        elif name != "mask" or not options.masks:
            yield FollowMask(name, name, frame, options, relabels=False)
    if options.sidecars:
        from rayimg.features.sidecars.step import PairSidecars

        yield PairSidecars(options)
    for name, frame in (({options.boxes: Frame()} if options.boxes else {}) | earlier.boxes).items():
        from rayimg.features.annotations.boxes import MoveBoxes

        yield MoveBoxes(name, frame)
    if options.tiles:
        from rayimg.features.tiles import CutTiles

        yield CutTiles(options.tiles, options)
    yield _AllRows(options)
    if options.exclude is not None:
        from rayimg.features.exclude.step import Exclude

        yield Exclude(options)
