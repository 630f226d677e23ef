"""Every option of the verbs, as one type."""

from rayimg.core import options as core
from rayimg.features.annotations.feature import AnnotationKeywords
from rayimg.features.channels.feature import ChannelKeywords
from rayimg.features.exclude.feature import ExcludeKeywords
from rayimg.features.hashes import HashKeywords
from rayimg.features.sidecars.feature import SidecarKeywords
from rayimg.features.tags import TagKeywords
from rayimg.features.tiles.feature import TileKeywords
from rayimg.features.volumes.feature import VolumeKeywords
from rayimg.layouts.registry import LayoutKeywords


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
