"""This package reads TIFF files: pictures, stacks, scenes and slides."""
