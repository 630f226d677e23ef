"""NRRD and MetaImage headers in other letter cases and spellings."""

import numpy as np
import pytest

from rayimg.formats.header import Geometry
from tests.formats.loading import assert_shows, decoded, header_of

VOXELS = np.arange(24, dtype=">u2").reshape(4, 3, 2, 1)
NRRD = """NRRD0004
type: unsigned short
dimension: 4
space: right-anterior-superior
sizes: 1 2 3 4
kinds: vector domain domain domain
endian: big
space units: "cm" "cm" "cm"
space directions: none (0.2,0,0) (0,0.3,0) (0,0,0.4)
space origin: (1,2,3)
encoding: raw
line skip: 1
byte skip: 2

a line
xx"""
METAIMAGE = """ObjectType = Image
NDims = 3
DimSize = 2 3 4
BinaryDataByteOrderMSB = True
TransformMatrix = -1 0 0 0 -1 0 0 0 1
Offset = -10 -20 30
ElementSpacing = 2 3 4
ElementType = MET_USHORT
ElementDataFile = LOCAL
"""
HEADERS = {
    "nrrd": NRRD,
    "upper": NRRD.upper(),
    "title": "NRRD" + NRRD[4:].title(),
    "joined": NRRD.replace("space ", "space").replace(" skip", "skip").replace("d s", "ds"),
    "spaced vectors": NRRD.replace(",", ", ").replace("(", "( "),
    **{
        space: NRRD.replace("right-anterior-superior", space)
        for space in ("RAS", "RightAnteriorSuperior", "right anterior superior", "Right_Anterior_Superior")
    },
    "metaimage": METAIMAGE,
    "metaimage lower": METAIMAGE.lower(),
    "metaimage upper": METAIMAGE.upper(),
    "metaimage colons": METAIMAGE.replace(" =", ":").replace(":", "\t=", 1),
}


@pytest.mark.parametrize("name", HEADERS)
def test_any_spelling_gives_the_same_volume(name):
    header, pixels = decoded(HEADERS[name].encode() + VOXELS.tobytes(), geometry=True)
    assert_shows(pixels, VOXELS.astype("u2"))
    assert header.geometry == Geometry((2, 3, 4), (-10, -20, 30), (-1, 0, 0, 0, -1, 0, 0, 0, 1), None, (2, 3))


def test_the_names_of_data_files_keep_their_case():
    head = (
        "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 1 2\nencoding: raw\nDataFile: LIST\nA B:1.raw\nb.RAW\n"
    )
    assert header_of(head.encode()).detail[0].files == ("A B:1.raw", "b.RAW")
