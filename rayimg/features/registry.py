"""The features, in the order of their steps and their columns. Adding one takes a line in each list here."""

from rayimg.core.steps import Feature
from rayimg.features.annotations.feature import Annotations
from rayimg.features.channels.feature import Channels
from rayimg.features.exclude.feature import Exclude
from rayimg.features.hashes import Hashes
from rayimg.features.sidecars.feature import Sidecars
from rayimg.features.tags import Tags
from rayimg.features.tiles.feature import Tiling
from rayimg.features.volumes.feature import Volumes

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
