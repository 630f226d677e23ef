"""This package reads the volume formats other than DICOM: NIfTI, NRRD and MetaImage."""
