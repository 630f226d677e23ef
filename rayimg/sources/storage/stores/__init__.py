"""Buckets and whatever else fsspec reaches, except the web."""
