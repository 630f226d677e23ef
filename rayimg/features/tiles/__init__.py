"""A row for each tile of each picture. Nothing outside this package knows of tiles."""

from rayimg.features.tiles.step import CutTiles

__all__ = ["CutTiles"]
