"""Which reshaping steps the options call for, in their order. Each module is imported on first use."""

from collections.abc import Iterator

from rayimg.errors import Error
from rayimg.options import Options
from rayimg.pipeline.cropping import with_crop_keys
from rayimg.pipeline.frames import Annotations, Frame
from rayimg.pipeline.samples import SampleTable
from rayimg.pipeline.scenes import SplitScenes
from rayimg.pipeline.series import GroupSeries
from rayimg.pipeline.steps import Context, Step
from rayimg.sources.labels import require_labels
from rayimg.sources.tables import SourceTable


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
        from rayimg.pipeline.segmentations import PairSegmentations

        yield PairSegmentations(options)
    elif options.masks and options.masks not in list(earlier.masks):
        from rayimg.pipeline.pairs import PairMasks

        yield PairMasks(options.masks, options)
    for name, frame in earlier.masks.items():
        from rayimg.pipeline.pairs import FollowMask

        if name == options.masks:
            yield FollowMask(name, "mask", frame, options, relabels=True)
        elif name != "mask" or not options.masks:
            yield FollowMask(name, name, frame, options, relabels=False)
    if options.sidecars:
        from rayimg.pipeline.sidecars import PairSidecars

        yield PairSidecars(options)
    for name, frame in (({options.boxes: Frame()} if options.boxes else {}) | earlier.boxes).items():
        from rayimg.pipeline.boxes import MoveBoxes

        yield MoveBoxes(name, frame)
    if options.tiles:
        from rayimg.pipeline.tiles import CutTiles

        yield CutTiles(options.tiles, options)
    yield _AllRows(options)
    if options.exclude is not None:
        from rayimg.pipeline.exclude import Exclude

        yield Exclude(options)
