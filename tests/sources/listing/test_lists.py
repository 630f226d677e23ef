import csv
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.listing.resolve import Resolver
from tests.pictures import assert_holds, sample_files, write
from tests.sources.archives.test_archives import zipped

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
        CLEAN.replace("4.5\n", "4.5,,\n" + CLEAN.partition("\n")[0] + "\n"),
    ],
)
def test_a_manifest_as_people_save_it(folder, text):
    table = read_list(folder, text, "pets.csv")
    assert_holds(table, FILES)
    assert table.select(list(ROWS[0])).to_pylist() == ROWS
    assert table.column_names[-3:] == ["age", "chip", "weight"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("path", "file"), "no column is named 'path'"),
        (CLEAN.replace('"', ""), "line 2.*double quotes"),
        (CLEAN.replace("4.5", '"4.5'), "line 3.*double quotes"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.replace("age", "chip"), "more than one column named 'chip'"),
        (CLEAN.replace("dogs/é.jpg", ""), "row 2: its path is empty"),
        ("path,label\n", "no images"),
    ],
)
def test_an_unclear_manifest_names_the_cause(folder, text, cause):
    with pytest.raises(rayimg.Error, match=f"pets.csv.*{cause}"):
        read_list(folder, text, "pets.csv")


def test_ids_that_are_text_are_set_aside(folder):
    table = read_list(folder, CLEAN.replace("label", "id"), "pets.csv")
    assert table.select(["id", "source_id"]).to_pydict() == {"id": [0, 1], "source_id": ["tabby", "pug"]}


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("levels", [-1, -2, 1])
def test_a_long_list_gives_what_its_names_give_singly(folder, http, levels):
    write(folder, sample_files(["top.png", "a/b/1.JPG", "a/[1].jpg", ".h/1.jpg"]) | {"a.zip": zipped(FILES)})
    write(folder, {"scans/IM01": FILES["dogs/é.jpg"], "notes/a.txt": b"words", "b/c.tar/1.jpg": b""})
    write(http.folder, FILES)
    names = [
        *FILES,
        "top.png",
        "./a/b/1.JPG",
        f"{folder}/a/b/../b/1.JPG",
        "a//b/1.JPG",
        "a/[1].jpg",
        ".h/1.jpg",
    ]
    names += ["a\\b\\1.JPG", "dogs/e\u0301.jpg", "cats", "a/*/*.JPG", "a.zip", "zip://dogs/é.jpg::a.zip"]
    names += [
        "scans/IM01",
        "notes/a.txt",
        "b/c.tar",
        f"{http.url}/dogs/é.jpg",
        f"{http.url}/dogs/é.jpg?a=b/c",
    ]
    absent = ["gone/1.jpg", "gone/IM02"]
    for make in (
        lambda times: names * times,
        lambda times: pa.table({"path": (names + absent) * times, "name": (names + absent) * times}),
    ):
        short, long = (
            rayimg.scan(make(times), root=folder, on_error="record", label_levels=levels).drop_columns("id")
            for times in (1, 5)
        )
        assert long.to_pylist() == short.to_pylist() * 5
    with pytest.raises(rayimg.Error, match=r"gone/1\.jpg: there is no such file"):
        rayimg.scan(names * 5 + absent, root=folder, on_error="record")


def test_a_long_table_of_images_is_listed_without_a_look_at_each(folder, monkeypatch):
    table = pa.table({"path": ["cats/a, b.jpg", "dogs/é.jpg"] * 50})
    monkeypatch.setattr(Resolver, "resolve", None)
    listing = Lister(ListSpec(root=str(folder))).list(table)
    assert listing.columns["label"].to_pylist() == ["cats", "dogs"] * 50


@pytest.mark.parametrize("times", [1, 20])
def test_a_column_of_names_gives_one_entry_a_name(folder, times):
    names = pa.chunked_array([["cats/a, b.jpg", None], ["dogs", "*/*.jpg", "gone"]] * times)
    entries = list(Lister(ListSpec()).entries(names, str(folder)))
    assert [bool(entry.fault) for entry in entries] == [False, True, True, True, True] * times
    assert entries[-5].path == f"{folder}/cats/a, b.jpg"


def test_accents_as_a_mac_and_a_pc_store_them(tmp_path):
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    write(tmp_path, sample_files([f"{composed}/1.jpg", f"{decomposed}/2.jpg"]))
    table = rayimg.scan([f"{decomposed}/1.jpg", f"{composed}/2.jpg"], root=tmp_path)
    assert table.select(["label", "label_id"]).to_pydict() == {"label": [composed] * 2, "label_id": [0, 0]}
    listed = table.select(["path"]).append_column("label", [[decomposed, composed]])
    for source in (tmp_path, listed):
        rows = rayimg.scan(source, classes=["tea", decomposed])
        assert (rows["label"].to_pylist(), rows["label_id"].to_pylist()) == ([composed] * 2, [1, 1])


def test_a_point_that_may_mark_thousands_stays_text(tmp_path):
    write(tmp_path, sample_files(["1.jpg"]) | {"list.csv": b"path;price;weight\n1.jpg;1.200;1.25\n"})
    (row,) = rayimg.scan(tmp_path / "list.csv", path_is_list=True).to_pylist()
    assert (row["price"], row["weight"]) == ("1.200", 1.25)


@pytest.mark.parametrize("header", [[], [["path"]]])
def test_a_csv_of_one_column_is_unquoted(tmp_path, header):
    files = sample_files(["1.jpg", '5" disk.jpg', '"a".jpg', "two\nlines.jpg"])
    with (write(tmp_path, files) / "list.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([*header, *([name] for name in files)])
    assert_holds(rayimg.read(tmp_path / "list.csv", path_is_list=True), files)


def test_codes_that_would_become_one_number_stay_text(folder):
    text = "path,code,price\ndogs/é.jpg,1.10,1.10\ndogs/é.jpg,1.1,2.5\n"
    table = read_list(folder, text, "list.csv")
    assert table.select(["code", "price"]).to_pydict() == {"code": ["1.10", "1.1"], "price": [1.1, 2.5]}


@pytest.mark.parametrize("text", ["\n".join(FILES), CLEAN])
def test_a_list_from_a_pipe_starts_from_the_working_folder(folder, monkeypatch, text):
    monkeypatch.chdir(folder)
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as stream:
        stream.write(text.encode())
        stream.close()
        assert_holds(rayimg.read(f"/dev/fd/{reading}", path_is_list=True), FILES)


def test_a_missing_folder_in_a_long_table_is_no_unknown_class(folder):
    table = pa.table({"path": ["dogs/é.jpg", "gone/1.jpg"] * 40})
    rows = rayimg.scan(table, root=folder, classes=["dogs"], on_error="record")
    assert rows["label_id"].to_pylist() == [0, None] * 40
