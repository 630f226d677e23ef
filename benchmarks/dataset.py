"""`ImageDataset` beside a Pillow-based ImageFolder, each in a DataLoader at its best worker count."""

import numpy as np
from PIL import Image

import rayimg
from benchmarks.inputs import files_of, photo_copies
from benchmarks.peers import CORES, psnr
from benchmarks.resize import SIZE


class PillowFolder:
    """As torchvision's ImageFolder with Resize(224), CenterCrop(224) and PILToTensor, but in one resize."""

    def __init__(self, folder):
        self.paths = files_of(folder)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            side = min(image.size)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            crop = image.convert("RGB").resize(SIZE, Image.BILINEAR, (left, top, left + side, top + side))
        return np.array(crop).transpose(2, 0, 1), 0


def run(bench):
    from torch.utils.data import DataLoader

    folder = photo_copies(bench, 1 if bench.quick else 15)
    ours = rayimg.ImageDataset(folder, size=SIZE, fit="crop", mode="RGB", interpolation="bilinear")
    datasets = {"ImageDataset": ours, "Pillow ImageFolder": PillowFolder(folder)}
    first = range(min(50, len(ours)))
    assert np.median([psnr(*(data[index][0] for data in datasets.values())) for index in first]) > 33
    loaders = {
        (name, workers): DataLoader(
            data, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        for name, data in datasets.items()
        for workers in (0, CORES, 2 * CORES)
    }
    tried = bench.race({key: lambda one=one: sum(1 for _ in one) for key, one in loaders.items()}, 3)
    best = [min((key for key in tried if key[0] == name), key=tried.get) for name in datasets]
    seconds = {f"{name}, num_workers={workers}": tried[name, workers] for name, workers in best}
    bench.report_rates("224×224 crops through DataLoader", len(ours), seconds)
