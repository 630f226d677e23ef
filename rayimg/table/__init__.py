"""This package holds the Arrow side: the schema, the image type, and how columns are built and read."""
