"""Under Ray Train, each epoch has all the rows, in another order and with other crops."""

import json

import pytest

import rayimg
from rayimg.demo import write_samples

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def test_two_epochs_differ(local_ray, tmp_path):
    pytest.importorskip("torch")
    import ray.train.torch

    folder, seen = str(write_samples(tmp_path / "shapes")), tmp_path / "seen.json"
    pixels = {"size": 16, "mode": "RGB", "fit": rayimg.RandomCrop(), "shuffle": True}

    def train():
        def epoch(batches):
            return [
                (int(id), int(one.sum()))
                for batch in batches
                for id, one in zip(batch["id"], batch["image"], strict=True)
            ]

        loader, rows = (
            rayimg.Loader(folder, 16, rank="auto", columns="id", **pixels),
            ray.train.get_dataset_shard("train"),
        )
        seen.write_text(
            json.dumps(
                [[epoch(loader), epoch(loader)], [epoch(rows.iter_batches()), epoch(rows.iter_batches())]]
            )
        )

    in_order = ray.data.ExecutionOptions(preserve_order=True)  # so that only the shuffle can change it
    ray.train.torch.TorchTrainer(
        train,
        datasets={"train": rayimg.load(folder, **pixels).select_columns(["id", "image"])},
        dataset_config=ray.train.DataConfig(execution_options=in_order),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path / "runs")),
    ).fit()
    for first, second in [map(dict, epochs) for epochs in json.loads(seen.read_text())]:
        assert sorted(first) == sorted(second) == list(range(48)) and list(first) != list(second)
        assert sum(first[id] != second[id] for id in first) > 40
