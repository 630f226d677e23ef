"""The features, in the order of their steps and their columns. Adding one takes a line in each list here."""

from rayimg.core import options as core
from rayimg.core.steps import Feature
from rayimg.features.annotations.feature import AnnotationKeywords, Annotations
from rayimg.features.channels.feature import ChannelKeywords, Channels
from rayimg.features.exclude.feature import Exclude, ExcludeKeywords
from rayimg.features.hashes import Hashes, HashKeywords
from rayimg.features.sidecars.feature import SidecarKeywords, Sidecars
from rayimg.features.tags import TagKeywords, Tags
from rayimg.features.tiles.feature import TileKeywords, Tiling
from rayimg.features.volumes.feature import VolumeKeywords, Volumes
from rayimg.layouts.registry import LayoutKeywords

FEATURES: list[Feature] = [
    Hashes(),
    Volumes(),
    Channels(),
    Annotations(),
    Sidecars(),
    Tiling(),
    Tags(),
    Exclude(),
]
# The columns of a source table that features look at before any picture is read.
EARLY_COLUMNS = tuple(name for feature in FEATURES for name in feature.early_columns)


class Keywords(
    core.SourceKeywords,
    core.OrderKeywords,
    core.PixelKeywords,
    core.CheckKeywords,
    core.RunKeywords,
    LayoutKeywords,
    HashKeywords,
    VolumeKeywords,
    ChannelKeywords,
    AnnotationKeywords,
    SidecarKeywords,
    TileKeywords,
    TagKeywords,
    ExcludeKeywords,
    total=False,
):
    """Every option, for type checkers and editors."""
