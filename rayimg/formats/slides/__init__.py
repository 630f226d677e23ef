"""This package reads parts of a `Pyramid`, whatever its format.

`regions.read_regions` reads parts of one level, and `reduced.read_reduced` the whole picture at a small size.
"""
