"""Paths and bytes, never pixels: listing, labels, archives and fetching."""
