import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.pictures import assert_holds, sample_files, write
from tests.sources.test_archives import zipped

FILES = sample_files(["cats/a, b.jpg", "dogs/é.jpg"])
ROWS = [
    {"label": "tabby", "label_id": 1, "age": 3, "chip": "007", "weight": 4.5},
    {"label": "pug", "label_id": 0, "age": None, "chip": "12", "weight": 8.0},
]
CLEAN = 'path,label,age,chip,weight\n"cats/a, b.jpg",tabby,3,007,4.5\ndogs/é.jpg,pug,,12,8\n'
SEMICOLONS = CLEAN.replace(",", ";").replace("a; b", "a, b")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, FILES)


def read_list(folder, text, name="list.txt", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return rayimg.read(folder / name, path_is_list=True, **options)


@pytest.mark.parametrize(
    "text",
    [
        "cats/a, b.jpg\ndogs/é.jpg",
        '\ufeff"cats/a, b.jpg"\r\n\r\n  dogs/é.jpg \r\n',
        "# my pets\n./cats/a, b.jpg\rdogs\\é.jpg\r",
        "Path\ncats/a, b.jpg\ndogs/é.jpg\n",
        "cats\ndogs/*.jpg\n",
    ],
)
def test_a_list_as_people_save_it(folder, text):
    table = read_list(folder, text)
    assert_holds(table, FILES)
    assert table["label"].to_pylist() == ["cats", "dogs"]


def test_lines_may_be_archives_and_urls_and_a_missing_one_is_a_bad_file(folder, http):
    write(folder, {"a.zip": zipped(FILES)})
    write(http.folder, FILES)
    text = f"a.zip\ngone.jpg\n{http.url}/dogs/é.jpg\n"
    table = read_list(folder, text, on_error="record")
    assert [bool(error) for error in table["error"].to_pylist()] == [False, False, True, False]
    with pytest.raises(rayimg.Error, match=r"gone\.jpg: there is no such file"):
        read_list(folder, text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("path,label", "Path , Label"),
        "Our pets, 2024,,,\n,,,,\n" + CLEAN + ",,,,\n",
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_a_manifest_as_people_save_it(folder, text):
    table = read_list(folder, text, "pets.csv")
    assert_holds(table, FILES)
    assert table.select(list(ROWS[0])).to_pylist() == ROWS
    assert table.column_names[-4:] == ["error", "age", "chip", "weight"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("path", "file"), "no column is named 'path'"),
        (CLEAN.replace('"', ""), "line 2.*double quotes"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.replace("age", "chip"), "more than one column named 'chip'"),
        (CLEAN.replace("label", "id"), "'id' must hold int64"),
        (CLEAN.replace("dogs/é.jpg", ""), "row 2: its path is empty"),
        ("path,label\n", "no images"),
    ],
)
def test_an_unclear_manifest_names_the_cause(folder, text, cause):
    with pytest.raises(rayimg.Error, match=f"pets.csv.*{cause}"):
        read_list(folder, text, "pets.csv")


def test_frames_tables_and_parquet_carry_their_columns(folder):
    frame = pd.DataFrame(
        {"path": [folder / name for name in reversed(FILES)], "origin": ["x", "y"]}, index=[7, 3]
    )
    table = pa.table({"path": list(reversed(FILES)), "origin": ["x", "y"]})
    pq.write_table(table, folder / "pets.parquet")
    for result in (
        rayimg.read(frame),
        rayimg.read(table, root=folder),
        rayimg.read(folder / "pets.parquet", path_is_list=True),
    ):
        assert_holds(result, reversed(FILES.values()))
        assert result.select(["label", "origin"]).to_pydict() == {
            "label": ["dogs", "cats"],
            "origin": ["x", "y"],
        }
    shuffled = rayimg.scan(pa.concat_tables([table] * 9), root=folder, shuffle=3).to_pylist()
    assert {(row["label"], row["origin"]) for row in shuffled} == {("dogs", "x"), ("cats", "y")}


def test_a_filtered_scan_keeps_its_ids_and_is_worked_out_afresh(folder):
    chosen = rayimg.read(folder, geometry=True).slice(1)
    table = rayimg.read(chosen.to_pandas(), size=(4, 4))
    assert table.select(["id", "label", "label_id"]).to_pylist() == [
        {"id": 1, "label": "dogs", "label_id": 1}
    ]
    assert table.schema == rayimg.read(folder).schema and rayimg.to_numpy(table["image"]).shape == (
        1,
        4,
        4,
        3,
    )
    assert rayimg.scan(chosen, classes=["dogs"])["label_id"].to_pylist() == [0]


def test_accents_as_a_mac_and_a_pc_store_them(tmp_path):
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    write(tmp_path, sample_files([f"{composed}/1.jpg", f"{decomposed}/2.jpg"]))
    with pytest.warns(UserWarning, match="two labels that look the same"):
        table = rayimg.scan([f"{decomposed}/1.jpg", f"{composed}/2.jpg"], root=tmp_path)
    assert table["path"].to_pylist() == [f"{tmp_path}/{composed}/1.jpg", f"{tmp_path}/{decomposed}/2.jpg"]


def test_a_point_that_may_mark_thousands_stays_text(tmp_path):
    write(tmp_path, sample_files(["1.jpg"]) | {"list.csv": b"path;price;weight\n1.jpg;1.200;1.25\n"})
    (row,) = rayimg.scan(tmp_path / "list.csv", path_is_list=True).to_pylist()
    assert (row["price"], row["weight"]) == ("1.200", 1.25)
