import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.pictures import encode, picture, write

NAMES = ["cat/a.jpg", "cat/b.jpg", "dog/c.jpg", "fox/d.jpg"]


@pytest.fixture
def photos(tmp_path):
    write(tmp_path / "photos", {name: encode(picture(seed=seed)) for seed, name in enumerate(NAMES)})
    return tmp_path / "photos"


def left(source, exclude, **options):
    return rayimg.read(source, exclude=exclude, **options)["id"].to_pylist()


def test_every_form(photos, tmp_path):
    done = rayimg.read(photos).take([0, 2])
    paths = done["path"].to_pylist()
    pq.write_table(done, tmp_path / "done.parquet")
    frame = done.to_pandas()
    forms = [paths, set(paths), iter(paths), [photos / NAMES[0], photos / NAMES[2], None], done, done["path"]]
    forms += [frame, frame["path"], frame["path"].to_numpy(), done.to_reader()]
    for form in [*forms, tmp_path / "done.parquet", str(tmp_path / "*.parquet")]:
        rows = rayimg.read(photos, exclude=form)
        assert rows.select(["id", "label_id"]).to_pydict() == {"id": [1, 3], "label_id": [0, 2]}


def test_paths_are_matched_as_a_source_would_take_them(photos, monkeypatch):
    spellings = ["cat/a.jpg", "./dog/../cat/b.jpg", (photos / "dog/c.jpg").as_uri()]
    assert left(photos, spellings, root=photos) == [3]
    assert left(photos, ["cat\\a.jpg"], root=photos) == [1, 2, 3]
    monkeypatch.chdir(photos.parent)
    assert left("photos", ["photos/cat/a.jpg", "cat/b.jpg"]) == [1, 2, 3]


def test_an_excluded_file_is_not_opened(photos):
    (photos / NAMES[1]).write_bytes(b"damaged")
    assert left(photos, [photos / NAMES[1]]) == [0, 2, 3]


def test_nothing_left_is_no_error(photos, local_ray):
    everything = rayimg.read(photos)
    assert rayimg.read(photos, exclude=everything).equals(everything.slice(0, 0))
    assert rayimg.scan(photos, exclude=everything, shuffle=1).num_rows == 0
    assert rayimg.stream(photos, exclude=everything).read_all().num_rows == 0
    assert list(rayimg.Loader(photos, batch_size=2, size=(8, 8), exclude=everything)) == []
    assert rayimg.load(photos, exclude=everything).take_all() == []


def test_a_folder_as_a_killed_job_leaves_it(photos, tmp_path):
    done, rows = tmp_path / "done", rayimg.scan(photos)
    assert left(photos, done) == [0, 1, 2, 3]
    pq.write_to_dataset(rows.slice(0, 1), done, partition_cols=["label"])
    pq.write_table(rows.slice(1, 1), done / ".draft.parquet")
    pq.write_table(pa.table({}), done / "empty.parquet")
    pq.write_table(rows.slice(2, 1), done / "cut.parquet")
    os.truncate(done / "cut.parquet", 300)
    (done / "_SUCCESS").touch()
    with pytest.warns(UserWarning, match="half written.*cut.parquet"):
        assert left(photos, done) == [1, 2, 3]


def test_a_pack_resumes(photos, tmp_path):
    packed = tmp_path / "packed"
    rayimg.save(rayimg.read(photos).slice(1, 2), packed, pack="parquet")
    assert left(photos, packed) == [0, 3]
    read_back = pa.table({"path": [f"{packed}/shard.parquet#0"], "source_path": [str(photos / NAMES[3])]})
    assert left(photos, read_back) == [0, 1, 2]


def test_a_folder_in_a_bucket(photos, s3):
    done = f"{s3.url}/done"
    assert left(photos, done, storage_options=s3.options) == [0, 1, 2, 3]
    rayimg.save(rayimg.read(photos).slice(0, 3), done, pack="parquet", storage_options=s3.options)
    assert left(photos, done, storage_options=s3.options) == [3]


def test_mistakes_are_named(photos, tmp_path):
    pq.write_table(pa.table({"file": ["a"]}), tmp_path / "other.parquet")
    for wrong, message in [
        (tmp_path / "other.parquet", "no column named 'path', only file"),
        (pa.table({"file": ["a"]}), "no column named 'path', only file"),
        (photos / NAMES[0], "pass a list"),
        ([1, 2], "not a list of int"),
        (pa.table({"path": [1]}), "must be text"),
        (3, "not a int"),
    ]:
        with pytest.raises(rayimg.Error, match=message):
            left(photos, wrong)
    with pytest.raises(rayimg.Error, match="no Parquet or tars"):
        left(photos, photos)


@pytest.mark.parametrize("pack", ["parquet", "tar"])
@pytest.mark.parametrize("done", [[0], [1, 3], [2, 1, 0], [0, 1, 2, 3]])
def test_rows_that_share_a_path_resume_apart(photos, tmp_path, pack, done):
    paths = [str(photos / NAMES[at]) for at in (0, 0, 0, 1)]
    listed = pa.table({"path": paths, "txt": ["one", None, "three", "four"]})
    rayimg.save(rayimg.read(listed).take(done), tmp_path / "out", pack=pack)
    rest = [at for at in range(4) if at not in done]
    assert left(listed, tmp_path / "out") == rest
    grown = pa.concat_tables([pa.table({"path": paths[:1], "txt": ["new"]}), listed])
    assert left(grown, tmp_path / "out") == [0, *(at + 1 for at in rest)]


def test_repeats_in_a_result_with_few_columns(photos):
    paths = [str(photos / NAMES[0])] * 3
    listed, bare = pa.table({"path": paths, "txt": ["a", "b", "c"]}), pa.table({"path": paths[:1]})
    assert left(listed, bare.append_column("id", [[1]])) == [0, 2]
    assert left(paths, bare) == [1, 2]
    assert left(listed, paths[:1]) == left(listed, listed.select(["path"])) == []
    with pytest.raises(rayimg.Error, match="3 rows share the path"):
        left(listed, bare)


@pytest.mark.parametrize("pack", ["parquet", "tar"])
def test_tiles_resume_apart_or_are_refused(photos, tmp_path, pack):
    tiles = rayimg.Tiles((16, 16))
    rows = rayimg.read(photos / NAMES[0], tiles=tiles)
    rayimg.save(rows[:2], tmp_path / "out", pack=pack)
    assert rayimg.read(photos / NAMES[0], tiles=tiles, exclude=tmp_path / "out").equals(rows[2:])
    assert left(photos / NAMES[0], rows.select(["path"]), tiles=tiles) == []
    with pytest.raises(rayimg.Error, match="which tiles"):
        left(photos, rows[:2].select(["path"]), tiles=tiles)


def test_a_new_signature_is_the_same_object(scripted):
    url = scripted(lambda request: request.send(200, encode(picture())))
    signed = [f"{url}/get?file={number}&Expires={{0}}&Signature={{0}}" for number in range(2)]
    assert left([one.format(2) for one in signed], [signed[0].format(1)]) == [1]


def test_rows_that_share_a_path_are_told_apart_across_a_ray_datasets_blocks(tmp_path, local_ray):
    path = str(write(tmp_path, {"a.jpg": encode(picture())}) / "a.jpg")
    rows = pa.table({"path": [path] * 3, "caption": ["one", "two", "three"]})
    blocks = local_ray.data.from_arrow([rows.slice(at, 1) for at in range(3)])
    left = rayimg.load(blocks, exclude=rayimg.scan(rows).slice(1, 1)).take_all()
    assert [row["caption"] for row in left] == ["one", "three"]


@pytest.mark.parametrize("saved", [0, 2, 4])
def test_rows_that_were_repeated_with_one_id_are_each_done_once(tmp_path, saved):
    repeated = rayimg.scan(write(tmp_path, {"a.jpg": encode(picture())})).take([0] * 4)
    assert len(rayimg.scan(repeated, exclude=rayimg.scan(repeated).slice(0, saved))) == 4 - saved


@pytest.mark.parametrize("pack", [None, "parquet", "tar"])
def test_what_save_gives_says_what_is_done(pets, tmp_path, pack):
    saved = rayimg.save(rayimg.read(pets).slice(0, 3), tmp_path / "out", pack=pack)
    assert rayimg.scan(pets, exclude=saved)["id"].to_pylist() == [3]
    if pack:
        assert rayimg.scan(pets, exclude=saved["path"].to_pylist())["id"].to_pylist() == [3]


def test_equal_rows_of_a_ray_dataset_are_refused(pets, local_ray):
    rows = pa.table({"path": [str(pets / "cats/1.jpg")] * 2})
    with pytest.raises(rayimg.Error, match="same in every column"):
        rayimg.load(local_ray.data.from_arrow([rows[:1], rows[1:]]), exclude=rayimg.scan(rows)[:1])
