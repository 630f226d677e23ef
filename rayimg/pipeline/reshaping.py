"""Which reshaping steps the options call for, in their order. Each module is imported on first use."""

from collections.abc import Iterator

from rayimg.errors import Error
from rayimg.options import Options
from rayimg.pipeline.series import GroupSeries
from rayimg.pipeline.steps import Step


def reshaping_steps(options: Options) -> Iterator[Step]:
    if options.series:
        yield GroupSeries()
    if options.masks is True:
        if not options.series:
            raise Error("masks=True takes each volume's mask from a DICOM SEG or RTSTRUCT. Add series=True.")
        from rayimg.pipeline.segmentations import PairSegmentations

        yield PairSegmentations(options)
    elif options.masks:
        from rayimg.pipeline.pairs import PairMasks

        yield PairMasks(options.masks, options)
    if options.sidecars:
        from rayimg.pipeline.sidecars import PairSidecars

        yield PairSidecars(options)
    if options.boxes:
        from rayimg.pipeline.boxes import MoveBoxes

        yield MoveBoxes(options.boxes)
    if options.tiles:
        from rayimg.pipeline.tiles import CutTiles

        yield CutTiles(options.tiles, options)
    if options.exclude is not None:
        from rayimg.pipeline.exclude import Exclude

        yield Exclude(options)
