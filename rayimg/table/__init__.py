"""The Arrow side: the schema, the image type and its columns."""
