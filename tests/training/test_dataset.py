import numpy as np
import pytest

import rayimg
from tests.pictures import by_pillow, sample_files, write

EXPECTED = np.stack([by_pillow(data) for data in sample_files().values()]).transpose(0, 3, 1, 2)


def test_items(pets):
    data = rayimg.ImageDataset(pets)
    assert (len(data), data.classes) == (4, ["cats", "dogs", "young"])
    assert [label for _, label in data] == [0, 0, 1, 2]
    np.testing.assert_array_equal(data[-1][0], EXPECTED[3], strict=True)
    assert rayimg.ImageDataset(pets / "cats")[0][1] == -1


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_data_loader(pets, start):
    loading = pytest.importorskip("torch.utils.data")
    data = rayimg.ImageDataset(pets)
    data[0]  # threads have run before the fork
    loader = loading.DataLoader(
        data, 3, sampler=[3, 0, 0, 1], num_workers=bool(start), multiprocessing_context=start
    )
    images, labels = (np.concatenate(parts) for parts in zip(*loader, strict=True))
    np.testing.assert_array_equal(images, EXPECTED[[3, 0, 0, 1]])
    assert labels.tolist() == [2, 0, 0, 0]


def test_train_and_val_share_ids(pets, tmp_path):
    train = rayimg.ImageDataset(pets)
    val = rayimg.ImageDataset(write(tmp_path / "val", sample_files(["young/1.jpg"])), classes=train.classes)
    assert (val.classes, val[0][1]) == (train.classes, 2)


def test_the_length_is_true(pets):
    write(pets, {"cats/notes": b"about cats", "cats/0.jpg": sample_files()["cats/1.jpg"][:-200]})
    with pytest.warns(UserWarning) as said:
        data = rayimg.ImageDataset(pets, on_error="skip")
    assert len(said) == 2
    np.testing.assert_array_equal([image for image, _ in data], EXPECTED)
    with pytest.warns(UserWarning), pytest.raises(rayimg.Error, match=r"0\.jpg"):
        rayimg.ImageDataset(pets)[0]
