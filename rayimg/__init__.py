"""Turn any pile of images into a table.

`read` gives an Arrow table, `stream` gives it a batch at a time, `scan` reads only the headers, and `load`
gives a Ray Dataset. `Loader` gives batches for training. All take the same sources and options, which
`help(rayimg.read)` lists.

>>> table = rayimg.read("photos", size=224, mode="RGB")
>>> rayimg.to_numpy(table["image"]).shape
(48, 224, 224, 3)

The examples use the folder that the command `rayimg demo photos` draws.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rayimg.api import load, read, scan, stream
from rayimg.build import VERSION
from rayimg.errors import BadFile, Error
from rayimg.features.tiles.grid import Tiles
from rayimg.formats.codec import Codec, register_format
from rayimg.formats.header import Header
from rayimg.pixels.crop import CenterCrop, RandomCrop, RandomPatch, View
from rayimg.table.arrays import arrays, to_numpy

if TYPE_CHECKING:
    from rayimg import events, hdf5
    from rayimg.inspect.duplicates import duplicates
    from rayimg.inspect.show import show
    from rayimg.inspect.summary import summarize
    from rayimg.saving.save import save
    from rayimg.training.dataset import ImageDataset
    from rayimg.training.loader import Loader
    from rayimg.training.normalize import Normalize
    from rayimg.training.stitching import stitch

__all__ = [
    "BadFile",
    "CenterCrop",
    "Codec",
    "Error",
    "Header",
    "ImageDataset",
    "Loader",
    "Normalize",
    "RandomCrop",
    "RandomPatch",
    "Tiles",
    "View",
    "arrays",
    "duplicates",
    "events",
    "hdf5",
    "load",
    "read",
    "register_format",
    "save",
    "scan",
    "show",
    "stitch",
    "stream",
    "summarize",
    "to_numpy",
]
__version__ = VERSION

_OUTPUTS = {
    "Loader": "training.loader",
    "Normalize": "training.normalize",
    "ImageDataset": "training.dataset",
    "duplicates": "inspect.duplicates",
    "save": "saving.save",
    "show": "inspect.show",
    "stitch": "training.stitching",
    "summarize": "inspect.summary",
}

if not TYPE_CHECKING:  # type checkers would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        """Import on first use what reading does not need."""
        if name in ("events", "hdf5"):
            return importlib.import_module(f"rayimg.{name}")
        if name in _OUTPUTS:
            return getattr(importlib.import_module(f"rayimg.{_OUTPUTS[name]}"), name)
        raise AttributeError(f"module 'rayimg' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
