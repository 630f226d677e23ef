"""A row for each tile of each picture. Nothing outside this package knows of tiles."""

from rayimg.pipeline.tiles.step import CutTiles

__all__ = ["CutTiles"]
