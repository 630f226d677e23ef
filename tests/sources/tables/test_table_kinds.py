"""The many ways in which other libraries store pictures, masks and labels in a table."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.pictures import assert_holds, encode, picture, write
from tests.sources.tables.test_cells import pixels

DATA = [encode(picture(seed=seed)) for seed in range(4)]
RANDOM = np.random.default_rng(0)
STACK = RANDOM.integers(0, 255, (4, 20, 30, 3), np.uint8)
MASKS = RANDOM.integers(0, 255, (4, 40, 56, 1), np.uint8)  # noise, so that their files are large


@pytest.fixture(params=["memory", "parquet"])
def source(request, tmp_path):
    def make(table):
        if request.param == "memory":
            return table
        pq.write_table(table, tmp_path / "rows.parquet", row_group_size=3)
        return tmp_path / "rows.parquet"

    return make


def mask_files():
    return [encode(mask[..., 0], "PNG") for mask in MASKS]


def test_masks_under_the_name_label_are_no_classes(source):
    cells = [{"bytes": data, "path": None} for data in mask_files()]
    given = source(pa.table({"image": DATA, "label": cells}))
    table = rayimg.read(given, masks="label")
    assert pixels(table, "mask") == MASKS.tolist() and table["label_id"].null_count == 4
    table = rayimg.read(given)
    assert table["source_label"].to_pylist() == cells and table["label"].null_count == 4


def test_paths_of_masks_under_the_name_label(source, tmp_path):
    files = {f"{n}.png": data for n, data in enumerate(mask_files())}
    write(tmp_path, files)
    table = rayimg.read(source(pa.table({"image": DATA, "label": list(files)})), masks="label", root=tmp_path)
    assert pixels(table, "mask") == MASKS.tolist() and table["label"].null_count == 4


def test_relative_masks_start_from_their_tables_folder(tmp_path):
    for n, mask in enumerate(mask_files()):
        write(tmp_path / str(n), {"m/0.png": mask})
        pq.write_table(pa.table({"image": [DATA[n]], "m": ["./m/0.png"]}), tmp_path / f"{n}/rows.parquet")
    assert pixels(rayimg.read(tmp_path / "*/rows.parquet", masks="m"), "mask") == MASKS.tolist()


def test_hive_folders_give_their_columns_back(tmp_path):
    rows = pa.table({"image": DATA, "site": ["a/b", "a/b", "c=d", None], "label": [10, 2, 2, -1]})
    pq.write_to_dataset(rows.append_column("n", [range(4)]), tmp_path, partition_cols=["site", "label"])
    table = rayimg.read(tmp_path).sort_by("n")
    assert_holds(table, DATA)
    assert table["site"] == rows["site"] and table["label_id"].to_pylist() == [10, 2, 2, None]
    assert rayimg.read(table["path"][0].as_py())["label_id"].to_pylist() == [10]


@pytest.mark.parametrize(
    ("labels", "ids"),
    [([2.0, 10.0, np.nan, 0.0], [2, 10, None, 0]), ([True, True, None, True], [1, 1, None, 1])],
)
def test_floats_and_flags_as_labels(source, labels, ids):
    assert rayimg.read(source(pa.table({"image": DATA, "label": labels})))["label_id"].to_pylist() == ids


def test_decoded_rows_keep_their_unused_classes_until_they_are_relabelled(source):
    classes = ["z", "unused", "a", "last"]
    table = rayimg.read(pa.table({"image": DATA, "label": list("zaza")}), classes=classes)
    assert rayimg.Loader(source(table), column="image").classes == classes
    changed = table.set_column(table.column_names.index("label"), "label", [list("xyxy")])
    again = rayimg.read(source(changed), column="image")
    assert b"last" not in again.schema.metadata[b"rayimg.classes"]


def test_polars_categories_and_arrays_of_text(tmp_path):
    import polars

    frame = polars.DataFrame(
        {"image": DATA, "label": list("zaza"), "kind": list("wxyz"), "two": [["a", "b"]] * 4}
    )
    kinds = {
        "label": polars.Enum(["z", "a"]),
        "kind": polars.Categorical,
        "two": polars.Array(polars.String, 2),
    }
    frame = frame.cast(kinds)
    frame.write_ipc(tmp_path / "rows.arrow")
    for given in (frame, tmp_path / "rows.arrow"):
        table = rayimg.read(given, shuffle=1).sort_by("id")
        assert_holds(table, DATA)
        assert table.select(list(kinds)).to_pydict() == frame.drop("image").to_dict(as_series=False)


def test_bytes_in_a_dictionary_or_of_a_fixed_size(source):
    assert_holds(rayimg.read(source(pa.table({"image": pa.array(DATA * 2).dictionary_encode()}))), DATA * 2)
    files = [encode(array, "BMP") for array in STACK]
    assert_holds(rayimg.read(source(pa.table({"image": pa.array(files, pa.binary(len(files[0])))}))), files)


@pytest.mark.parametrize(("stack", "names"), [(STACK, None), (STACK.reshape(4, 20, 10, 9), list("CHW"))])
def test_tensors_with_channels_first(source, stack, names):
    first = stack.transpose(0, 3, 1, 2)
    kind = pa.fixed_shape_tensor(pa.uint8(), first.shape[1:], dim_names=names)
    column = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(first.ravel(), 1800))
    assert pixels(rayimg.read(source(pa.table({"image": column})))) == stack.tolist()


@pytest.mark.parametrize("height", [20, None])
def test_hugging_face_arrays(height):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Array3D((height, 30, 3), "uint8"))
    assert pixels(rayimg.read(datasets.Dataset.from_dict({"image": list(STACK)}, features))) == STACK.tolist()


def test_numpy_arrays_in_a_pandas_column():
    import pandas

    arrays = [STACK[0], None, STACK[1, :9, ::2]]
    table = rayimg.read(pandas.DataFrame({"image": arrays, "label": list("abc")}), on_error="record")
    assert pixels(table) == [arrays[0].tolist(), None, arrays[2].tolist()]
    with pytest.raises(rayimg.Error, match="'image' must hold arrays of one type"):
        rayimg.read(pandas.DataFrame({"image": [STACK[0], "a.png"]}))


def test_masks_by_name_are_refused_for_pictures_that_have_none(source, tmp_path):
    write(tmp_path, {"masks/rows.png": mask_files()[0]})
    with pytest.raises(rayimg.Error, match=r"no file names to match masks by.*are annotation"):
        rayimg.read(source(pa.table({"image": DATA, "annotation": mask_files()})), masks=tmp_path / "masks")


def test_a_mask_that_is_left_behind_by_a_crop_is_warned_of(source):
    with pytest.warns(UserWarning, match='masks="mask"'):
        rayimg.read(
            source(pa.table({"image": DATA, "mask": mask_files()})), size=(40, 56), fit=rayimg.RandomCrop()
        )


def test_rows_with_no_path_are_reported_where_paths_matter():
    given = pa.table({"image": DATA})
    table = rayimg.read(given, hashes=["phash"])
    with pytest.raises(rayimg.Error, match="which of the 4 rows"):
        rayimg.read(given, exclude=table)
    with pytest.warns(UserWarning, match="4 rows have no path"):
        rayimg.duplicates(table)


def test_a_loaders_state_tells_tables_of_bytes_apart():
    state = rayimg.Loader(pa.table({"image": DATA})).state_dict()
    rayimg.Loader(pa.table({"image": DATA})).load_state_dict(state)
    with pytest.raises(rayimg.Error, match="another dataset"):
        rayimg.Loader(pa.table({"image": mask_files()})).load_state_dict(state)


def test_a_table_beside_a_picture_is_passed_over_with_a_way_out(tmp_path):
    pq.write_table(pa.table({"image": DATA}), write(tmp_path, {"logo.jpg": DATA[0]}) / "rows.parquet")
    with pytest.warns(UserWarning, match="it is a table; to read the pictures in it, name it"):
        assert len(rayimg.read(tmp_path)) == 1


def test_the_command_line_gives_the_size_of_bytes_and_not_their_content(tmp_path, capsys):
    from rayimg.cli import main

    pq.write_table(pa.table({"image": DATA[:1], "other": [{"bytes": DATA[1]}]}), tmp_path / "rows.parquet")
    main(["scan", str(tmp_path / "rows.parquet")])
    assert f"{{bytes: <{len(DATA[1]):,} bytes>}}" in capsys.readouterr().out


def test_tiles_of_tiles_are_cut_from_the_tiles(tmp_path):
    first = rayimg.read(pa.table({"image": [encode(STACK[0], "PNG")]}), tiles=rayimg.Tiles(size=(10, 30)))
    rayimg.save(first, tmp_path, pack="parquet")
    for given in (first, tmp_path):
        table = rayimg.read(given, column="image", tiles=rayimg.Tiles(size=(5, 30)))
        assert pixels(table) == STACK[0].reshape(4, 5, 30, 3).tolist()
        assert [region[1] for region in table["source_region"].to_pylist()] == [0, 0, 10, 10]


def test_a_second_column_of_pictures_stays_one_in_a_pack(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), edges=datasets.Image())
    given = datasets.Dataset.from_dict({"image": DATA, "edges": mask_files()}, features)
    rayimg.save(rayimg.read(given), tmp_path / "pack", pack="parquet")
    again = datasets.Dataset.from_parquet(str(tmp_path / "pack/*.parquet"), cache_dir=str(tmp_path / "cache"))
    assert np.array_equal(again[2]["edges"], MASKS[2, ..., 0])
