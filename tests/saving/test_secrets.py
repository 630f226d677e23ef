import h5py
import pyarrow as pa
import pyarrow.parquet as pq

import rayimg
from rayimg.cli import main
from tests.pictures import encode, picture

SECRET = "0pen5esame"


def test_nothing_that_is_written_holds_a_signature(http, tmp_path, capsys):
    (http.folder / "a.jpg").write_bytes(encode(picture()))
    url = f"{http.url}/a.jpg?v=2&X-Amz-Signature={SECRET}"
    listed = pa.table({"path": [url], "page": [url], "copies": [[url]]})
    rows, out = rayimg.read(listed), tmp_path / "out"
    assert rows["path"][0].as_py() == url
    pq.write_table(listed, source := str(tmp_path / "list.parquet"))

    rayimg.save(rows, out / "tar", pack="tar")
    rayimg.save(rows, out / "parquet", pack="parquet")
    rayimg.save(rows, out / "named", name="{page}")
    rayimg.show(rows, caption=["page", "copies"]).save(out / "sheet.html")
    rayimg.hdf5.write(rows, out / "a.h5", patch=None, columns=["page"])
    assert main(["convert", source, "--path-is-list", "-o", str(out / "a.parquet")]) == 0
    assert main(["scan", source, "--path-is-list"]) == main(["scan", source, "--path-is-list", "--json"]) == 0

    assert SECRET not in capsys.readouterr().out
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert SECRET not in path.name and SECRET.encode() not in path.read_bytes()
    for table in (out / "parquet", out / "a.parquet"):
        (row,) = pq.read_table(table, columns=listed.column_names).to_pylist()
        assert row["path"] == row["page"] == row["copies"][0] == f"{http.url}/a.jpg?v=2"
    with h5py.File(out / "a.h5") as file:
        assert file["paths"][0] == file["columns/page"][0] == f"{http.url}/a.jpg?v=2".encode()
