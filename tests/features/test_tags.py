import datetime

import pyarrow as pa
import pydicom
import pytest
from PIL import Image
from pydicom import uid

import rayimg
from tests.features.volumes.making import dicom, item, noise, row_of, save, write
from tests.features.volumes.scanners import enhanced, frame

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
        ("Rows.Columns", "Rows is not a sequence"),
        ("ReferencedImageSequence.Colums", "Did you mean 'Columns'"),
        ("(0019,10)", "not a DICOM keyword"),
    ],
)
def test_a_wrong_keyword_fails_before_any_file_is_read(tmp_path, keyword, message):
    with pytest.raises(rayimg.Error, match=message):
        rayimg.scan(tmp_path / "missing", tags=[keyword])


SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_functional_groups_and_sequences(tmp_path, syntax):
    def diffusion(value):
        direction = [item(DiffusionGradientOrientation=[value, 0.0, 0.0])]
        return {"DiffusionBValue": value, "DiffusionGradientDirectionSequence": direction}

    frames = [frame(z, MRDiffusionSequence=diffusion(z + 1.0)) for z in range(2)]
    private = item(SliceThickness=9, EchoTime=9)
    private.private_block(0x21, "MAKER", create=True).add_new(4, "DS", [1, 2])
    frames[0].private_block(0x21, "MAKER", create=True).add_new(0xFE, "SQ", [private])
    codes = [item(CodeMeaning=meaning) for meaning in ("Tête", "Cou")]
    elements = {"SpecificCharacterSet": "ISO_IR 192", "AnatomicRegionSequence": codes, "SliceThickness": ""}
    path = save(enhanced(noise((2, 4, 4)), frames, syntax=syntax, **elements), tmp_path / "a")
    expected = {
        "SliceThickness": 2.5,
        "DiffusionBValue": 1,
        "DiffusionGradientOrientation": [1, 0, 0],
        "EchoTime": None,
        "CodeMeaning": None,
        "AnatomicRegionSequence.CodeMeaning": "Tête",
        "AnatomicRegionSequence.CodeValue": None,
        "ReferencedImageSequence.ReferencedSOPInstanceUID": None,
        "PixelMeasuresSequence.PixelSpacing": [2, 1],
        "SharedFunctionalGroupsSequence.PixelMeasuresSequence.SliceThickness": 2.5,
        "(0018,9087)": "1.0",
        "(0021,1004)": "1.0\\2.0",
    }
    row = row_of(path, tags=list(expected))
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_tags_by_number_are_text(tmp_path, syntax):
    data_set = dicom(noise((4, 6)), syntax, ImageType=["A", "B"], ReferencedImageSequence=[item(Rows=1)])
    siemens = data_set.private_block(0x19, "SIEMENS MR HEADER", create=True)
    siemens.add_new(0x0A, "US", 0x3130)
    siemens.add_new(0x0C, "IS", 1000)
    siemens.add_new(0x0E, "FD", [0.5, -1.0, 0.0])
    data_set.add_new(0x00431039, "IS", [1000, 8, 0, 0])  # with no creator
    data_set.add_new(0x00431040, "OB", b"\0\1\2\3")
    expected = {
        "(0019,100A)": "12592",
        "(0019,100C)": "1000",
        "(0019, 100e)": "0.5\\-1.0\\0.0",
        "(0043,1039)": "1000\\8\\0\\0",
        "(0008,0008)": "A\\B",
        "(0028,0011)": "6",
        "(0008,1140).(0028,0010)": "1",
        **dict.fromkeys(["(0043,1040)", "(0008,1140)", "(0019,10FF)", "(7FE0,0010)"]),
    }
    row = row_of(save(data_set, tmp_path / "a"), tags=list(expected))
    assert {name: row[name] for name in expected} == expected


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
