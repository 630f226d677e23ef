import inspect
import itertools
import os
import sys
import tempfile
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

import rayimg
from rayimg.errors import BadFile
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.tables.in_memory import SourceTable
from tests.pictures import PETS, assert_holds, sample_files, write


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path / "pets", sample_files([*PETS, "top.jpg"]))


def names(table, folder):
    return [os.path.relpath(path, folder) for path in table["path"].to_pylist()]


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        (-1, ["cats", "cats", "dogs", "young", None]),
        (-2, ["cats", "cats", "dogs", "dogs/young", None]),
        (1, ["cats", "cats", "dogs", "dogs", None]),
        (0, [None] * 5),
    ],
)
def test_label_levels(pets, levels, labels):
    table = rayimg.scan(pets, label_levels=levels)
    classes = sorted(set(labels) - {None})
    assert table["label"].to_pylist() == labels
    assert table["label_id"].to_pylist() == [label and classes.index(label) for label in labels]


def test_several_sources_keep_order_and_repeats_and_take_their_folders_names(pets):
    table = rayimg.scan([pets / "top.jpg", pets / "cats", pets / "top.jpg"])
    assert names(table, pets) == ["top.jpg", "cats/1.jpg", "cats/2.png", "top.jpg"]
    assert table["label"].to_pylist() == ["pets", "cats", "cats", "pets"]
    assert table["id"].to_pylist() == [0, 1, 2, 3]


def test_classes_fix_the_ids(pets):
    assert rayimg.scan(pets, classes=["young", "birds", "dogs", "cats"])["label_id"].to_pylist() == [
        3,
        3,
        2,
        0,
        None,
    ]
    with pytest.raises(rayimg.Error, match=r"classes.*'young'"):
        rayimg.scan(pets, classes=["cats", "dogs"])


def test_order_is_by_code_point_of_the_whole_path(tmp_path):
    files = ["a.jpg", "a/1.jpg", "a-b/1.jpg", "a0.jpg", "B.jpg", "é.jpg", "a/10.jpg", "a/2/1.jpg", "a b.jpg"]
    assert names(rayimg.scan(write(tmp_path, sample_files(files))), tmp_path) == sorted(files)


@pytest.mark.parametrize(
    "name", ["a b;c#d%20e.jpg", "a[1].jpg", "猫 é.jpg", "x::y.jpg", "what?*.jpg", "a\nb.jpg", "a\\b.jpg"]
)
def test_a_name_that_exists_is_taken_literally(tmp_path, name):
    files = sample_files([f"d[1]/{name}", "d1/a1.jpg"])
    write(tmp_path, files)
    for source in (
        tmp_path / "d[1]",
        tmp_path / "d[1]" / name,
        f"file://{tmp_path}/d[1]/{name}",
        f"{tmp_path}/d[1]/*",
    ):
        table = rayimg.read(source)
        assert_holds(table, [files[f"d[1]/{name}"]])
        assert rayimg.read(table).equals(table)


def test_a_name_that_is_not_utf8_is_read_and_is_a_source(tmp_path):
    files = sample_files([os.fsdecode(b"caf\xe9/\xe9.jpg"), "z.jpg"])
    table = rayimg.read(write(tmp_path, files))
    assert_holds(table, files)
    assert table["label"][0].as_py() == "caf\\xe9"
    assert_holds(rayimg.read(table), files)


def test_globs_root_and_recurse(pets, monkeypatch):
    assert names(rayimg.scan(f"{pets}/*/*.jpg"), pets) == ["cats/1.jpg", "dogs/1.jpg"]
    assert rayimg.scan(f"{pets}/**/*.jpg")["label"].to_pylist() == ["cats", "dogs", "young", "pets"]
    assert names(rayimg.scan("d*", root=pets), pets) == PETS[2:]
    assert names(rayimg.scan(pets, recurse=False), pets) == ["top.jpg"]
    monkeypatch.chdir(pets / "dogs")
    assert rayimg.scan("../cats/")["path"][0].as_py() == str(pets / "cats/1.jpg")


def test_two_stars_within_a_name(pets):
    everything = names(rayimg.scan(f"{pets}/**/*.jpg"), pets)
    for pattern in ("**.jpg", "***.jpg", "**.j**"):
        assert names(rayimg.scan(f"{pets}/{pattern}"), pets) == everything
    assert rayimg.scan(f"{pets}/ca**").equals(rayimg.scan(f"{pets}/ca*"))


def test_links_are_followed_and_loops_end(pets, tmp_path):
    write(tmp_path, sample_files(["elsewhere/4.jpg", "beside.jpg"]))
    (pets / "linked").symlink_to(tmp_path / "elsewhere")
    (pets / "cats/loop").symlink_to(pets)
    (pets / "dogs/up").symlink_to(tmp_path)
    (tmp_path / "elsewhere/back").symlink_to(pets)
    os.mkfifo(pets / "pipe.jpg")
    expected = [*PETS, "linked/4.jpg", "top.jpg"]
    assert names(rayimg.scan(pets), pets) == names(rayimg.scan(f"{pets}/**/*.*g"), pets) == expected
    (pets / "broken.jpg").symlink_to("nowhere")
    with pytest.raises(rayimg.Error, match=r"broken\.jpg: there is no such file"):
        rayimg.scan(pets)


def test_an_unreadable_folder_is_reported():
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), sample_files())
        rayimg.scan(folder, on_error="record")  # imports what it needs while it still may
        folder.chmod(0o755)
        (folder / "cats").chmod(0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root can read anything
        try:
            table = rayimg.scan(folder, on_error="record")
            with pytest.raises(rayimg.Error, match=r"cats: the folder cannot be listed: permission"):
                rayimg.scan(folder)
        finally:
            os.seteuid(user)
    assert table["error"].null_count == 2 and len(table) == 3


def test_any_fsspec_filesystem(tmp_path):
    fs = fsspec.filesystem("memory")
    for name, data in sample_files().items():
        fs.pipe_file(f"/{tmp_path.name}/{name}", data)
    table = rayimg.read(f"memory://{tmp_path.name}")
    assert_holds(table, sample_files())
    assert rayimg.read(table).equals(table)


def test_local_files_are_read_whole_or_give_their_errors(tmp_path):
    from rayimg.sources.storage.local import open_all

    files = {f"é\udcff{size}": os.urandom(size) for size in (0, 5, 65535, 65536, 65537, 200_000)}
    paths = [str(write(tmp_path, files) / name) for name in ("missing", "", "a\0b", *files)]

    def found():
        return [type(file) if isinstance(file, Exception) else file.read() for file in open_all(paths)]

    assert found() == [FileNotFoundError, IsADirectoryError, BadFile, *files.values()]


@pytest.mark.parametrize("pattern", ["*", "*.jpg", "**/*.jpg"])
def test_a_glob_passes_over_pipes(tmp_path, pattern):
    write(tmp_path, sample_files(["a.jpg"]))
    os.mkfifo(tmp_path / "pipe.jpg")
    assert names(rayimg.read(tmp_path / pattern), tmp_path) == ["a.jpg"]


@pytest.mark.parametrize("pattern", ["", "**/*.jpg"])
def test_folders_that_link_to_each_other_give_a_row_for_each_link(tmp_path, pattern):
    write(tmp_path, sample_files([f"{name}/1.jpg" for name in "abcd"]))
    links = [f"{here}/{there}" for here, there in itertools.permutations("abcd", 2)]
    for link in links:
        (tmp_path / link).symlink_to(tmp_path / link[-1])
    with pytest.warns(UserWarning, match="links inside linked folders"):
        found = names(rayimg.scan(tmp_path / pattern, label_levels=0), tmp_path)
    assert found == sorted(f"{folder}/1.jpg" for folder in [*"abcd", *links])


def test_links_outside_the_source_that_fork_and_join_do_not_multiply(tmp_path):
    write(tmp_path, sample_files([f"{level}/1.jpg" for level in range(25)]))
    for level, name in itertools.product(range(24), "ab"):
        (tmp_path / f"{level}/{name}").symlink_to(tmp_path / str(level + 1))
    with pytest.warns(UserWarning, match="links inside linked folders"):
        paths = rayimg.scan(tmp_path / "0")["path"].to_pylist()
    assert len(paths) == 49 and len(set(map(os.path.realpath, paths))) == 25


def test_very_deep_folders(tmp_path):
    (data,) = sample_files(["1.jpg"]).values()
    folders = [f"{tmp_path}{'/a' * depth}" for depth in range(1, 400)]
    write(Path(folders[-1]), {"1.jpg": data})
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 200)  # some systems allow no path of a thousand folders
    try:
        listing = Lister(ListSpec()).list(tmp_path)
    finally:
        sys.setrecursionlimit(limit)
    assert listing.files.paths.to_pylist() == [folders[-1] + "/1.jpg"]


@pytest.mark.filterwarnings("error")
def test_a_last_folder_of_images_that_classes_share_is_no_label(tmp_path):
    files = sample_files(["ant/images/1.jpg", "bee/Imgs/1.jpg"])
    write(tmp_path, files)
    paths = [tmp_path / name for name in files]
    for source in (
        tmp_path,
        f"{tmp_path}/*/*/*",
        paths,
        paths * 40,
        *([one.parents[n] for one in paths] for n in (0, 1)),
    ):
        assert rayimg.scan(source)["label"].to_pylist()[:2] == ["ant", "bee"]
    assert rayimg.scan(tmp_path, label_levels=-1)["label"].to_pylist() == ["images", "Imgs"]
    assert rayimg.scan(tmp_path / "ant")["label"].to_pylist() == ["images"]
    assert rayimg.scan(paths[:1], classes=["wasp", "ant"])["label_id"].to_pylist() == [1]


@pytest.mark.filterwarnings("error")
def test_one_label_for_many_folders_names_label_levels(tmp_path):
    write(tmp_path, sample_files(["ant/photos/1.jpg", "bee/photos/1.jpg"]))
    with pytest.warns(UserWarning, match="named 'photos'.*label_levels"):
        rayimg.scan(tmp_path)
    assert rayimg.scan(tmp_path, label_levels=1)["label"].to_pylist() == ["ant", "bee"]
    assert len(rayimg.scan([tmp_path / "ant", tmp_path / "ant/photos", tmp_path / "ant/photos/1.jpg"])) == 3


def test_a_block_with_one_class_still_sees_that_images_is_shared(tmp_path):
    write(tmp_path, sample_files(["pets/ant/images/1.jpg", "pets/bee/images/1.jpg", "flat/a/images/1.jpg"]))
    for name, label in {"pets/ant": "ant", "flat/a": "images"}.items():
        block = SourceTable(pa.table({"path": [f"{tmp_path}/{name}/images/1.jpg"]}), is_part=True)
        assert rayimg.scan(block)["label"].to_pylist() == [label]
