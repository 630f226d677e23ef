import datetime

import pyarrow as pa
import pydicom
import pytest
from PIL import Image
from pydicom import uid

import rayimg
from tests.medical.making import dicom, noise, row_of, save, write

COLUMNS = {
    "PatientAge": ("045Y", "045Y", pa.string()),
    "StudyDate": ("20240229", datetime.date(2024, 2, 29), pa.date32()),
    "StudyTime": ("093005.25", datetime.time(9, 30, 5, 250000), pa.time64("us")),
    "AcquisitionDateTime": ("20240229093005", "20240229093005", pa.string()),
    "SliceThickness": ("2.5", 2.5, pa.float64()),
    "InstanceNumber": ("-7", -7, pa.int64()),
    "DiffusionBValue": (1000.5, 1000.5, pa.float64()),
    "AcquisitionMatrix": ([0, 256, 300, 0], [0, 256, 300, 0], pa.list_(pa.int64())),
    "WindowCenter": ("40", [40.0], pa.list_(pa.float64())),
    "ImageType": (["ORIGINAL", "", "AXIAL"], ["ORIGINAL", "", "AXIAL"], pa.list_(pa.string())),
    "ImageComments": (" a\\b", " a\\b", pa.string()),
    "PixelPaddingValue": (-2000, -2000, pa.int64()),
    "FrameIncrementPointer": (0x00181063, [0x00181063], pa.list_(pa.int64())),
    "PatientSex": ("", None, pa.string()),
    "KVP": (None, None, pa.float64()),
}


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_columns_are_typed_and_null_for_photos(tmp_path, syntax):
    write(
        tmp_path / "a.dcm",
        noise((4, 4), "int16"),
        syntax=syntax,
        **{key: row[0] for key, row in COLUMNS.items()},
    )
    Image.new("RGB", (4, 4)).save(tmp_path / "b.jpg")
    table = rayimg.scan(tmp_path, tags=[*COLUMNS, "TransferSyntaxUID"])
    for keyword, (_, value, kind) in COLUMNS.items():
        assert (table[keyword].to_pylist(), table[keyword].type) == ([value, None], kind), keyword
    assert table["TransferSyntaxUID"].to_pylist() == [syntax, None]


@pytest.mark.parametrize(
    ("keyword", "raw", "expected"),
    [
        ("InstanceNumber", b"12.0", 12),
        ("InstanceNumber", b"12.5", None),
        ("InstanceNumber", b"1e30", None),
        ("InstanceNumber", b"1_00", None),
        ("SliceThickness", b"2,5 ", None),
        ("SliceThickness", b"NaN ", None),
        ("SliceThickness", b"1\\2 ", None),
        ("PixelSpacing", b"1\\ab", None),
        ("PixelSpacing", b"1\\", [1, None]),
        ("StudyDate", b"20230230", None),
        ("StudyDate", b"00000000", None),
        ("StudyDate", b"1997.04.24", datetime.date(1997, 4, 24)),
        ("StudyTime", b"14:04:38", datetime.time(14, 4, 38)),
        ("StudyTime", b"14", datetime.time(14)),
        ("StudyTime", b"2561", None),
        ("StudyID", b"ab\0\0", "ab"),
    ],
)
def test_odd_values(tmp_path, keyword, raw, expected):
    path = save(dicom(noise((4, 4))), tmp_path / "a", **{keyword: raw})
    assert row_of(path, tags=keyword)[keyword] == expected


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Ström^Åsa"),
        ("ISO_IR 144", "Иванов^Пётр"),
        ("ISO_IR 192", "Wang^Li=王^丽"),
        ("GB18030", "Wang^Li=王^乗"),  # the second byte of 乗 is a backslash
        (["", "ISO 2022 IR 87"], "Sato^Ken=佐藤^健"),
        (["", "ISO 2022 IR 149"], "Kim^Mina=김^미나"),
    ],
)
def test_character_sets(tmp_path, character_set, name):
    path = write(tmp_path / "a", noise((4, 4)), SpecificCharacterSet=character_set, PatientName=name)
    assert row_of(path, tags="PatientName")["PatientName"] == name


@pytest.mark.parametrize(
    ("keyword", "message"),
    [
        ("PatientAeg", "Did you mean 'PatientAge'"),
        ("study_date", "Did you mean 'StudyDate'"),
        ("", "not a DICOM keyword"),
        ("PixelData", "binary"),
        ("ReferencedImageSequence", "sequence"),
    ],
)
def test_a_wrong_keyword_fails_before_any_file_is_read(tmp_path, keyword, message):
    with pytest.raises(rayimg.Error, match=message):
        rayimg.scan(tmp_path / "missing", tags=[keyword])


def test_every_tag_of_the_public_files_agrees_with_pydicom(corpus):
    compared = 0
    for name in ("CT_small.dcm", "MR_small_implicit.dcm", "emri_small_big_endian.dcm", "JPEG-LL.dcm"):
        data_set = pydicom.dcmread(corpus / "dicom" / name)
        elements = [e for e in data_set if e.keyword and e.VM and e.VR not in ("SQ", "OB", "OW", "DA", "TM")]
        row = row_of(corpus / "dicom" / name, tags=[element.keyword for element in elements])
        for element in elements:
            ours = row[element.keyword] if isinstance(row[element.keyword], list) else [row[element.keyword]]
            assert ours == (list(element.value) if element.VM > 1 else [element.value]), element
            compared += 1
    assert compared > 200
