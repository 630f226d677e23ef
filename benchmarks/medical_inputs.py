"""CT series and masks for the medical suite."""

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

CODECS = {
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        lambda pixels: imagecodecs.jpeg2k_encode(
            pixels, reversible=True, codecformat="j2k", bitspersample=12
        ),
    ),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
}
DISTINCT_SLICES = 10


def write_export(folder, photos, studies, depth):
    for number in range(studies):
        write_series(folder / f"patient{number}", photos, number, depth)


def write_series(folder, photos, number, depth, codec=None):
    """512×512 CT slices of 12 bits, under a header of about 120 elements, as scanners write."""
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(number)
    payloads = []
    for photo in sorted(photos.rglob("*.jpg"))[: min(depth, DISTINCT_SLICES)]:
        grey = np.asarray(Image.open(photo).convert("L").resize((512, 512)), np.uint16)
        pixels = grey * 8 + generator.integers(0, 16, grey.shape, np.uint16)
        payloads.append(encapsulate([bytes(codec[1](pixels))]) if codec else pixels.tobytes())

    image = pydicom.Dataset()
    image.file_meta = pydicom.dataset.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = codec[0] if codec else uid.ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality, image.ImageType = (
        uid.CTImageStorage,
        "CT",
        ["ORIGINAL", "PRIMARY", "AXIAL"],
    )
    image.SeriesNumber = number + 1
    image.PatientID, image.PatientAge, image.StudyDate = f"P{number}", "045Y", "20240229"
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.SliceThickness, image.PixelSpacing, image.ImageOrientationPatient = (
        1.25,
        [0.7, 0.7],
        [1, 0, 0, 0, 1, 0],
    )
    image.Rows, image.Columns, image.SamplesPerPixel, image.PhotometricInterpretation = (
        512,
        512,
        1,
        "MONOCHROME2",
    )
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 12, 11, 0
    image.RescaleSlope, image.RescaleIntercept, image.WindowCenter, image.WindowWidth = 1, -1024, 40, 400
    region = pydicom.Dataset()
    region.CodeValue, region.CodingSchemeDesignator, region.CodeMeaning = "51185008", "SCT", "Thorax"
    image.AnatomicRegionSequence = [region]
    vendor = image.private_block(0x0019, "BENCHMARK", create=True)
    for offset in range(90):
        vendor.add_new(offset, "LO", f"setting {offset}")
    for index, name in enumerate(generator.permutation(depth)):
        image.SOPInstanceUID, image.InstanceNumber = uid.generate_uid(), index + 1
        image.ImagePositionPatient = [-180, -180, index * 1.25]
        image.PixelData = payloads[index % len(payloads)]
        pydicom.dcmwrite(folder / f"IM{name:04}", image, enforce_file_format=True)


def write_mask(path, series):
    """Three organs on the series' grid, stored with y reversed, as when drawn on dcm2niix's file."""
    import SimpleITK

    image = simpleitk_image(series)
    z, y, x = np.ogrid[-1 : 1 : image.GetDepth() * 1j, -1:1:512j, -1:1:512j]
    labels = np.zeros(image.GetSize()[::-1], np.uint8)
    for number, (right, back) in enumerate([(-0.4, 0), (0.4, 0.1), (0, -0.6)], 1):
        for plane, height in zip(labels, z, strict=True):
            plane[(x[0] - right) ** 2 + (y[0] - back) ** 2 + height**2 / 4 < 0.1] = number
    mask = SimpleITK.GetImageFromArray(labels)
    mask.CopyInformation(image)
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(mask, "LAS"), path)


def simpleitk_image(folder):
    import SimpleITK

    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()
