"""This package reads DICOM images.

Parsing is ours because it is the whole cost of a scan: pydicom builds an object for every element, under
the GIL. pydicom supplies the dictionary, character sets, frame boundaries and segmented palettes.
"""
