"""Pictures that are read by region: tiled and striped TIFF, and tiled DICOM slides.

`tiff.open_tiff` and `dicom.open_dicom` give a `Pyramid` from a file's index. `regions.read_regions` reads
parts of one of its levels, and `reduced.read_reduced` the whole picture at a small size.
"""
