import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from rayimg import Error, hdf5
from tests.hdf5.stores import assert_gives, assert_holds, make_store, patches_of

PATCHES = patches_of(12, dtype="float32")


@pytest.fixture
def path(tmp_path):
    return make_store(tmp_path / "train.h5", PATCHES, range(12))


def test_indexing(path):
    data = hdf5.PatchDataset(path, transform=np.shape)
    assert data[-1] == data[np.int64(11)] == ((3, 5, 7), 11)
    for index in (12, -13):
        with pytest.raises(IndexError):
            data[index]


def test_zero_center(path, tmp_path):
    mean = PATCHES.mean(0, "float64")
    other = make_store(tmp_path / "val.h5", patches_of(2, seed=1))
    for data, expected in [
        (hdf5.PatchDataset(path, zero_center=True), PATCHES[1] - mean),
        (hdf5.PatchDataset(other, zero_center=hdf5.PatchDataset(path).mean), patches_of(2, seed=1)[1] - mean),
        (hdf5.PatchDataset(other, zero_center=mean), patches_of(2, seed=1)[1] - mean),
    ]:
        assert data[1][0].dtype == "float32"
        np.testing.assert_allclose(data[1][0], expected.transpose(2, 0, 1), atol=1e-4)
    with pytest.raises(Error, match=r"zero_center must be .*\(3, 5, 7\)"):
        hdf5.PatchDataset(path, zero_center=np.zeros(7))


def test_pickles_after_use_and_opens_once(path, monkeypatch):
    data = hdf5.PatchDataset(path)
    data[0]
    copy, opened, real = pickle.loads(pickle.dumps(data)), [], h5py.h5f.open
    monkeypatch.setattr(h5py.h5f, "open", lambda *args, **more: opened.append(args) or real(*args, **more))
    assert_gives(copy, PATCHES, range(12))
    assert len(opened) == 1


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader(path, start):
    torch = pytest.importorskip("torch")
    data = hdf5.PatchDataset(path)
    data[0]
    loader = torch.utils.data.DataLoader(data, batch_size=2, num_workers=2, multiprocessing_context=start)
    patches, labels = map(torch.cat, zip(*loader, strict=True))
    np.testing.assert_array_equal(patches.numpy(), PATCHES.transpose(0, 3, 1, 2), strict=True)
    assert labels.tolist() == list(range(12)) and labels.dtype == torch.int64


def test_imports_neither_torch_nor_ray(path):
    code = "import sys; from rayimg import hdf5; hdf5.PatchDataset(sys.argv[1])[0];"
    code += "assert not {'torch', 'ray'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_closing_one_leaves_another_open(path):
    first, second = hdf5.PatchDataset(path), hdf5.PatchDataset(path)
    assert first[0][1] == second[0][1] == 0
    first.close()
    assert_gives(second, PATCHES, range(12))


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (65, 65, 3), (600, 501, 1)])
def test_sound_patches_are_decoded_without_hdf5(tmp_path, dtype, shape, monkeypatch):
    """The slower way stands in silently, so only this notices if the fast one breaks."""
    patches = patches_of(2, shape, dtype)
    monkeypatch.setattr("rayimg.hdf5.dataset.read_rows", None)
    assert_gives(hdf5.PatchDataset(make_store(tmp_path / "a.h5", patches)), patches, [-1, -1])


def test_patches_that_were_never_written_are_the_fill_value(path):
    with h5py.File(path, "r+") as file:
        file["data"].resize(14, 0)
        file["labels"].resize(14, 0)
    assert_gives(hdf5.PatchDataset(path), np.concatenate([PATCHES, PATCHES[:2] * 0]), [*range(12), -1, -1])


def test_survives_an_append_but_notices_a_replacement(path):
    data = hdf5.PatchDataset(path)
    make_store(path, PATCHES + 1, append=True)
    assert_gives(data, PATCHES, range(12))
    make_store(path, PATCHES + 1, range(12), overwrite=True)
    with pytest.raises(Error, match="was replaced"):
        data[0]


def test_a_damaged_patch_is_named(path):
    with h5py.File(path) as file:
        offset = file["data"].id.get_chunk_info(4).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset + 50)
        file.write(b"damage")
    data = hdf5.PatchDataset(path)
    with pytest.raises(Error, match=r"train\.h5.*damaged at row 4"):
        data[4]
    assert data[5][1] == 5


def as_matlab_writes(path, patches, unlimited=True, names=("data", "labels", "mean"), **storage):
    """What h5create and h5write leave: axes reversed, labels as a row of doubles that count from 1."""
    with h5py.File(path, "w", userblock_size=512) as file:
        limit = None if unlimited else len(patches)
        file.create_dataset(names[0], data=patches.T, maxshape=(*patches.T.shape[:-1], limit), **storage)
        file.create_dataset(names[1], data=[np.arange(1.0, len(patches) + 1)], maxshape=(1, limit))
        file[names[2]] = patches.mean(0, keepdims=True).T
    return path


@pytest.mark.parametrize("count, shape", [(3, (3, 3, 3)), (3, (6, 6, 3)), (1, (5, 7, 3)), (4, (2, 5, 7, 1))])
@pytest.mark.parametrize("chunked_by", ["patch", "guess", "pair"])
def test_matlab_stores_are_read_and_appended_to(tmp_path, count, shape, chunked_by):
    patches = patches_of(count + 2, shape, "float32")
    chunks = {"patch": (*shape[::-1], 1), "guess": True, "pair": (1, 2, *shape[-3::-1], 2)}[chunked_by]
    path = as_matlab_writes(tmp_path / "a.h5", patches[:count], chunks=chunks, compression=3, shuffle=True)
    assert_gives(hdf5.PatchDataset(path), patches[:count], range(1, count + 1))
    make_store(path, patches[count:], [count + 1, count + 2], append=True)
    assert_gives(hdf5.PatchDataset(path), patches, range(1, count + 3))
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"][:], patches.T)
        assert file["labels"].shape == (1, count + 2)
        np.testing.assert_allclose(file["mean"][..., 0], patches.mean(0, "float64").T, rtol=1e-13)


def test_named_nodes_and_fixed_sizes(tmp_path):
    path = as_matlab_writes(tmp_path / "a.h5", PATCHES, False, ("set/X", "set/y", "mu"))
    assert_gives(hdf5.PatchDataset(path, data="/set/X", labels="set/y", mean="mu"), PATCHES, range(1, 13))
    with pytest.raises(Error, match="no array of numbers named 'y'"):
        hdf5.PatchDataset(path, data="set/X", labels="y")
    with pytest.raises(Error, match="fixed size"):
        hdf5.Writer(as_matlab_writes(path, PATCHES, False), append=True)


def test_three_patches_of_a_fixed_size_need_a_layout(tmp_path):
    path = as_matlab_writes(tmp_path / "a.h5", PATCHES[:3], unlimited=False)
    with pytest.raises(Error, match='layout="CWHN"'):
        hdf5.PatchDataset(path)
    assert_gives(hdf5.PatchDataset(path, layout="CWHN"), PATCHES[:3], [1, 2, 3])


def test_grey_without_a_channel_axis(tmp_path):
    path = as_matlab_writes(
        tmp_path / "a.h5", PATCHES[:5, ..., 0], chunks=(7, 5, 1), compression=1, shuffle=True
    )
    make_store(path, PATCHES[5:, ..., :1], range(6, 13), append=True)
    assert_gives(hdf5.PatchDataset(path), PATCHES[..., :1], range(1, 13))


def test_channels_first_stores_are_not_misread_in_silence(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.update(data=PATCHES.transpose(0, 3, 2, 1).astype(">f4"), labels=np.arange(12) / 4)
    with pytest.raises(Error, match=r'layout=.*"NCWH"'):
        hdf5.PatchDataset(path)
    assert_gives(hdf5.PatchDataset(path, layout="NCWH"), PATCHES, [n / 4 for n in range(12)])


def test_labels_that_are_missing_or_do_not_match(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=PATCHES, maxshape=(None, 5, 7, 3))
    with pytest.warns(UserWarning, match="12 patches have no label"):
        assert hdf5.PatchDataset(path)[0][1] == -1
    with h5py.File(path, "r+") as file:
        file["labels"] = np.arange(11)
    with pytest.raises(Error, match=r"12 patches.*11 labels"):
        hdf5.PatchDataset(path)
    assert_gives(hdf5.PatchDataset(path, labels=None), PATCHES, [-1] * 12)


def test_a_store_in_the_newest_hdf5_format_is_readable_after_each_append(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("data", data=PATCHES[:4], maxshape=(None, 5, 7, 3), compression="lzf")
        file.create_dataset("labels", data=[0, 0, 0, 0], maxshape=(None,), dtype="uint8")
        file["classes"] = ["cat"]
    with hdf5.Writer(path, append=True) as writer:
        writer.append(PATCHES[4:8], "dog")
        with pytest.raises(Error, match="-1, which uint8 cannot hold"):
            writer.append(PATCHES[8:])
        writer.append(PATCHES[8:], "cat")
        (tmp_path / "copy.h5").write_bytes(path.read_bytes())
    assert_holds(tmp_path / "copy.h5", PATCHES, [0] * 4 + [1] * 4 + [0] * 4)
    assert hdf5.PatchDataset(path).classes == ["cat", "dog"]


def test_public_files_that_are_no_stores(corpus, tmp_path):
    for source in sorted((corpus / "hdf5").iterdir()):
        path = tmp_path / source.name
        path.write_bytes(source.read_bytes())
        for use in (hdf5.PatchDataset, lambda path: hdf5.Writer(path, append=True)):
            with pytest.raises(Error, match="no array of numbers named 'data'"):
                use(path)
        assert path.read_bytes() == source.read_bytes()


def test_an_array_that_matlab_really_saved(corpus):
    """cat(3, [1 3; 4 2], [1 2; 3 4]), read as H×W×N."""
    path = corpus / "hdf5" / "matlab_array.mat"
    data = hdf5.PatchDataset(path, data="a2x2x2", labels="a1x2", layout="NWH")
    assert [(patch.tolist(), label) for patch, label in data] == [
        ([[[1, 3], [4, 2]]], 1),
        ([[[1, 2], [3, 4]]], 2),
    ]


def test_version_1_stays_readable_and_appendable(tmp_path):
    """version_1.h5 was written by rayimg 0.1 and must never be written again."""
    path = tmp_path / "a.h5"
    path.write_bytes((Path(__file__).parent / "version_1.h5").read_bytes())
    images = np.arange(3 * 4 * 6 * 3, dtype="uint16").reshape(3, 4, 6, 3) * 300
    patches = np.stack([image[:, x : x + 3] for image in images for x in (0, 3)])
    data = hdf5.PatchDataset(path)
    assert data.classes == ["cat", "猫"]
    assert_gives(data, patches, [1, 1, 0, 0, -1, -1])
    make_store(path, patches[:2], ["猫", "ant"], append=True)
    assert_holds(path, np.concatenate([patches, patches[:2]]), [1, 1, 0, 0, -1, -1, 1, 2])
    with h5py.File(path) as file:
        assert file["paths"][file["path_index"][3]] == b"/pets/cat/b.png"
        assert file["corner"][3].tolist() == [0, 0, 0, 3]
