"""This package finds files and fetches their bytes, and never decodes a pixel."""
