"""Bytes to headers and pixels: one `Codec` a format, found through `signatures`."""
