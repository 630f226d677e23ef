"""This package reaches buckets, and whatever else fsspec knows but the web."""
