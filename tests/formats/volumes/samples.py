"""A small file of each kind, to damage. Each maker takes a folder to work in."""

import gzip
import zlib

import imagecodecs
import nibabel
import numpy as np
from pydicom import uid

from tests.features.volumes.making import AXIAL, dicom, item, noise, save
from tests.features.volumes.scanners import enhanced, frame, mosaic

PIXELS = noise((2, 6, 8))


def dicom_bytes(folder, syntax, encode=None):
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in range(2)]
    data_set = dicom(
        PIXELS,
        uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax,
        encode and [bytes(encode(frame)) for frame in PIXELS],
        SOPInstanceUID="1.2.3.4",
        StudyDate="20240101",
        ImageType=["A", "B"],
        ImageOrientationPatient=AXIAL,
        PerFrameFunctionalGroupsSequence=frames,
    )
    data_set["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    frames[0].is_undefined_length_sequence_item = True
    if syntax == uid.RLELossless:
        data_set.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    return save(data_set, folder / "whole").read_bytes()


def slice_bytes(folder, **elements):
    place = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": AXIAL, "PixelSpacing": [1, 2]}
    return save(dicom(PIXELS[0], SOPInstanceUID="1.2.3.4", **place | elements), folder / "whole").read_bytes()


def enhanced_bytes(folder):
    groups = {
        "MREchoSequence": {"EffectiveEchoTime": 5.0},
        "MRDiffusionSequence": {"DiffusionBValue": 9.0},
        "PixelValueTransformationSequence": {"RescaleSlope": 2, "RescaleIntercept": 1},
    }
    frames = [frame(z, time + 1, [1, z, time], **groups) for z, time in np.ndindex(2, 2)]
    data_set = enhanced(
        noise((4, 3, 3)), frames, SOPInstanceUID="1.2.3.4", AcquisitionDateTime="202401011010"
    )
    return save(data_set, folder / "whole").read_bytes()


def mosaic_bytes(folder):
    data_set = mosaic(noise((3, 2, 4)), SOPInstanceUID="1.2.3.4", AcquisitionTime="101112")
    data_set.add_new("PixelPaddingValue", "US", 7)
    data_set.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0C, "IS", 1000)
    return save(data_set, folder / "whole").read_bytes()


def nifti_bytes():
    return nibabel.Nifti1Image(PIXELS.T, np.eye(4)).to_bytes()


NRRD = b"NRRD0004\ntype: ushort\ndimension: 3\nsizes: 8 6 2\nendian: little\nspace: RAS\n"
NRRD += b"space directions: (1,0,0) (0,1,0) (0,0,1)\nencoding: "
META = b"ObjectType = Image\nNDims = 3\nDimSize = 8 6 2\nElementSpacing = 1 2 3\nElementType = MET_USHORT\n"
LOCAL = b"ElementDataFile = LOCAL\n"
SAMPLES = {
    "implicit.dcm": lambda folder: dicom_bytes(folder, uid.ImplicitVRLittleEndian),
    "big.dcm": lambda folder: dicom_bytes(folder, uid.ExplicitVRBigEndian),
    "deflated.dcm": lambda folder: dicom_bytes(folder, uid.DeflatedExplicitVRLittleEndian),
    "rle.dcm": lambda folder: dicom_bytes(folder, uid.RLELossless),
    "ls.dcm": lambda folder: dicom_bytes(folder, uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "j2k.dcm": lambda folder: dicom_bytes(folder, uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
    "a.nii": lambda _: nifti_bytes(),
    "a.nii.gz": lambda _: gzip.compress(nifti_bytes(), mtime=0),
    "raw.nrrd": lambda _: NRRD + b"raw\n\n" + PIXELS.tobytes(),
    "gzip.nrrd": lambda _: NRRD + b"gzip\n\n" + gzip.compress(PIXELS.tobytes(), mtime=0),
    "raw.mha": lambda _: META + LOCAL + PIXELS.tobytes(),
    "zlib.mha": lambda _: META + b"CompressedData = True\n" + LOCAL + zlib.compress(PIXELS.tobytes()),
}

_TABLE = {"LUTDescriptor": [4, 0, 16], "LUTData": bytes(range(8))}
_PALETTE = {"PhotometricInterpretation": "PALETTE COLOR"} | {
    f"{colour}PaletteColorLookupTableDescriptor": [4, 0, 16] for colour in ("Red", "Green", "Blue")
}
_REGION = {
    "PhysicalUnitsXDirection": 3,
    "PhysicalUnitsYDirection": 3,
    "PhysicalDeltaX": 1,
    "PhysicalDeltaY": 2,
}
_SEGMENTS = np.array([0, 1, 5, 1, 3, 50], "<u2").tobytes()  # one value, then a line to 50 in three steps
# These do not read as PIXELS, but reach the parsing that the others leave out.
MORE_SAMPLES = {
    "window.dcm": lambda folder: slice_bytes(
        folder,
        SpecificCharacterSet=["", "ISO 2022 IR 87"],
        PatientName="山田^太郎",
        StudyTime="101112.5",
        InstanceNumber=3,
        RescaleSlope=2,
        RescaleIntercept=-1024,
        WindowCenter=40,
        WindowWidth=400,
    ),
    "tables.dcm": lambda folder: slice_bytes(
        folder, ModalityLUTSequence=[item(**_TABLE)], VOILUTSequence=[item(**_TABLE)]
    ),
    "segments.dcm": lambda folder: slice_bytes(
        folder,
        **_PALETTE,
        **{f"Segmented{colour}PaletteColorLookupTableData": _SEGMENTS for colour in ("Red", "Green", "Blue")},
    ),
    "enhanced.dcm": enhanced_bytes,
    "mosaic.dcm": mosaic_bytes,
    "mosaic.dcm.gz": lambda folder: gzip.compress(mosaic_bytes(folder), mtime=0),
    "ultrasound.dcm": lambda folder: slice_bytes(
        folder, PixelSpacing=None, SequenceOfUltrasoundRegions=[item(**_REGION)]
    ),
    "text.nrrd": lambda _: NRRD + b"text\nline skip: 1\nkinds: space space space\n\n\n" + b"1 " * PIXELS.size,
    "hex.nrrd": lambda _: NRRD + b"hex\nspace origin: (1,2,3)\n\n" + PIXELS.tobytes().hex().encode(),
}
