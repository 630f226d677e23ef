"""Bytes to headers and pixels: one module a format, found through `signatures`."""
