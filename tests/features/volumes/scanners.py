"""Enhanced files and mosaics, as scanners write them."""

import struct

import numpy as np
from pydicom import uid

from tests.features.volumes.making import AXIAL, dicom, item


def frame(z, time=None, dimensions=None, **groups):
    """The functional groups of an axial frame at height `z`. Each of `groups` is its item's elements."""
    defaults = {
        "PlanePositionSequence": {"ImagePositionPatient": [10, 20, z]},
        "FrameContentSequence": {"TemporalPositionIndex": time, "DimensionIndexValues": dimensions},
    }
    return item(**{name: [item(**elements)] for name, elements in (defaults | groups).items()})


def filled(values, shape=(6, 8)):
    return np.multiply.outer(values, np.ones(shape)).astype("uint16")


def enhanced(pixels, frames, **elements):
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[2, 1], SliceThickness=2.5)],
    )
    defaults = {
        "SOPClassUID": uid.EnhancedMRImageStorage,
        "Modality": "MR",
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    return dicom(pixels, **defaults | elements)


def csa_header(**fields):
    data = b"SV10\4\3\2\1" + struct.pack("<II", len(fields), 77)
    for name, values in fields.items():
        data += struct.pack("<64si4siii", name.encode(), len(values), b"DS", 3, len(values), 77)
        for value in values:
            text = f"{value}\0".encode()
            data += struct.pack("<4i", len(text), len(text), 77, len(text)) + text + bytes(-len(text) % 4)
    return data


def mosaic(volume, orientation=AXIAL, ascending=True, centre=(5, -7, 30), **elements):
    """`volume` as tiles 4 mm apart, of pixels 2 mm high and 3 wide. The first one's middle is at `centre`."""
    count, height, width = volume.shape
    side = int(np.ceil(np.sqrt(count)))
    tiles = np.zeros((side * side, height, width), "uint16")
    tiles[:count] = volume
    sheet = tiles.reshape(side, side, height, width).swapaxes(1, 2).reshape(side * height, side * width)
    across, down = np.reshape(orientation, (2, 3))
    corner = centre - across * 3 * sheet.shape[1] / 2 - down * 2 * sheet.shape[0] / 2
    defaults = {
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "Manufacturer": "SIEMENS",
        "ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
        "ImagePositionPatient": corner.round(5).tolist(),
        "ImageOrientationPatient": list(orientation),
        "PixelSpacing": [2, 3],
        "SliceThickness": 3,
        "SpacingBetweenSlices": 4,
    }
    data_set = dicom(sheet, **defaults | elements)
    normal = np.cross(across, down) * (1 if ascending else -1)
    header = csa_header(SliceNormalVector=normal.tolist(), NumberOfImagesInMosaic=[count])
    data_set.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    return data_set
