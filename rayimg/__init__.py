"""Turn any pile of images into a table."""

from rayimg.errors import Error

__all__ = ["Error"]
