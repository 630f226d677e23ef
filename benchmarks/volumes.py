"""Cases of four MR contrasts: foreground patches for training, and sliding-window inference to a file.

Every runner has two workers and no cache.
"""

import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import nibabel
import numpy as np

import rayimg

CHANNELS = [f"_{number:04}" for number in range(4)]
CASE = {"channels": CHANNELS, "orient": "RAS", "resample": (1, 1, 1), "threads": 2, "progress": False}
FOREGROUND, COUNT = 1 / 3, 4


def write_cases(folder, count, shape):
    """A head of smooth tissue and noise in empty space, with a tumour of three classes."""
    from scipy.ndimage import zoom

    random = np.random.default_rng(0)
    x, y, z = np.ix_(*(np.linspace(-1, 1, side, dtype=np.float32) for side in shape))
    is_head = (x / 0.7) ** 2 + (y / 0.85) ** 2 + (z / 0.9) ** 2 < 1
    for name in ("images", "labels"):
        (folder / name).mkdir(exist_ok=True)
    for case in range(count):
        affine = np.diag([*random.uniform(0.85, 1.15, 3).round(3) * (-1, -1, 1), 1])
        a, b, c = random.uniform(-0.3, 0.3, 3)
        labels = np.digitize((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2, [0.07, 0.04, 0.01]).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(labels, affine), folder / f"labels/case{case}.nii.gz")
        for channel in CHANNELS:
            tissue = zoom(
                random.uniform(200, 900, (12, 12, 8)).astype("f4"), np.divide(shape, (12, 12, 8)), order=1
            )
            voxels = (tissue + 90 * labels.astype("f4") + 20 * random.standard_normal(shape, "f4")) * is_head
            image = nibabel.Nifti1Image(voxels.astype(np.int16), affine)
            nibabel.save(image, folder / f"images/case{case}{channel}.nii.gz")


def cases_in(folder):
    names = [path.name.removesuffix(".nii.gz") for path in sorted(folder.glob("labels/*"))]
    return [
        {
            "image": [str(folder / f"images/{name}{channel}.nii.gz") for channel in CHANNELS],
            "label": str(folder / f"labels/{name}.nii.gz"),
            "name": name,
        }
        for name in names
    ]


def model(image):
    return image[:, :3]


def our_patches(folder, size, **more):
    fit = rayimg.RandomPatch(FOREGROUND, COUNT)
    options = {
        "masks": folder / "labels",
        "normalize": rayimg.Normalize(),
        "tensors": "torch",
        **CASE,
        **more,
    }
    return rayimg.Loader(folder / "images", COUNT, size=size, fit=fit, shuffle=True, **options)


def our_inference(folder, size, out):
    tiles = rayimg.Tiles(size, size[0] // 2, edge="shift")
    loader = rayimg.Loader(folder / "images", 2, tiles=tiles, normalize=rayimg.Normalize(), **CASE)
    rayimg.save(rayimg.stitch(loader, model), out, "nifti", name="{stem}", threads=2, progress=False)


def monai_steps(keys):
    from monai import transforms

    modes = ["bilinear", "nearest"][: len(keys)]
    return [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=(("L", "R"), ("P", "A"), ("I", "S"))),
        transforms.Spacingd(keys, (1, 1, 1), mode=modes, dtype=np.float32),
        transforms.NormalizeIntensityd("image", channel_wise=True),
    ]


def monai_patches(folder, size):
    from monai import data, transforms

    keys = ["image", "label"]
    # `neg` draws from every voxel of no class, which is the nearest that MONAI has to "anywhere".
    crop = transforms.RandCropByPosNegLabeld(keys, "label", size, FOREGROUND, 1 - FOREGROUND, COUNT)
    cases = data.Dataset(cases_in(folder), transforms.Compose([*monai_steps(keys), crop]))
    return ({"image": one["image"], "mask": one["label"]} for one in data.DataLoader(cases, 2, shuffle=True))


def monai_inference(folder, size, out):
    from monai import data, inferers, transforms

    steps = transforms.Compose(monai_steps(["image"]))
    back = transforms.Invertd(
        "scores", transforms.Compose(steps.transforms[:-1]), "image", nearest_interp=False
    )
    save = transforms.SaveImage(output_dtype=np.uint8, resample=False, print_log=False)
    for batch in data.DataLoader(data.Dataset(cases_in(folder), steps), 2):
        batch["scores"] = inferers.sliding_window_inference(batch["image"], size, 2, model, 0.5, "gaussian")
        (case,) = data.decollate_batch(batch)
        case["image"].applied_operations.pop()  # scores are not to be scaled back to the scanner's units
        save(back(case)["scores"].max(0, keepdim=True)[1], filename=str(out / case["name"]))


def normalized(image):
    """TorchIO's own ZNormalization would pool the channels."""
    image = image.float()
    return (image - image.mean((1, 2, 3), keepdim=True)) / image.std((1, 2, 3), keepdim=True)


def torchio_subjects(folder, has_labels):
    import torchio

    subjects = [
        torchio.Subject(
            image=torchio.ScalarImage(case["image"]),
            name=case["name"],
            first=case["image"][0],
            **({"label": torchio.LabelMap(case["label"])} if has_labels else {}),
        )
        for case in cases_in(folder)
    ]
    steps = [
        torchio.ToCanonical(copy=False),
        torchio.Resample(1, copy=False),
        torchio.Lambda(normalized, [torchio.INTENSITY], copy=False),
    ]
    return torchio.SubjectsDataset(subjects, torchio.Compose(steps, copy=False))


def torchio_patches(folder, size):
    import torchio

    chances = {0: 1 - FOREGROUND, **dict.fromkeys((1, 2, 3), FOREGROUND / 3)}
    sampler = torchio.LabelSampler(size, "label", chances)
    queue = torchio.Queue(torchio_subjects(folder, True), 4 * COUNT, COUNT, sampler, num_workers=2)
    batches = torchio.SubjectsLoader(queue, batch_size=COUNT)
    return ({"image": one["image"]["data"], "mask": one["label"]["data"]} for one in batches)


def torchio_inference(folder, size, out):
    import torch
    import torchio

    cases = torch.utils.data.DataLoader(torchio_subjects(folder, False), num_workers=2, collate_fn=list)
    for (subject,) in cases:
        sampler = torchio.GridSampler(subject, size, size[0] // 2)
        aggregator = torchio.GridAggregator(sampler, "hann")
        for batch in torchio.SubjectsLoader(sampler, batch_size=2):
            aggregator.add_batch(model(batch["image"]["data"]), batch["location"])
        scores = torchio.ScalarImage(tensor=aggregator.get_output_tensor(), affine=subject.image.affine)
        source = nibabel.load(subject["first"])
        scores = torchio.Resample((source.shape, source.affine), copy=False)(scores)
        classes = scores.data.max(0, keepdim=True)[1].to(torch.uint8)
        torchio.LabelMap(tensor=classes, affine=scores.affine).save(out / f"{subject['name']}.nii.gz")


def take_patches(make, folder, size):
    count = 0
    for batch in make(folder, size):
        assert (batch["image"].shape, batch["mask"].shape[-3:]) == ((COUNT, 4, *size), size)
        assert batch["image"].is_floating_point()
        count += COUNT
    assert count == COUNT * len(cases_in(folder))


def check_patches(folder, size):
    """Hold our patches of one case to the same regions of MONAI's volume, which keeps fractions."""
    from monai.transforms import Compose

    case = Compose(monai_steps(["image", "label"]))(cases_in(folder)[0])
    image, label = (case[key].numpy().transpose(0, 3, 2, 1) for key in ("image", "label"))
    for batch in our_patches(folder, size, columns=["id", "region"]):
        for row in np.flatnonzero(batch["id"] == 0):
            region = (..., *map(slice, *batch["region"][row].numpy().astype(int).reshape(2, 3)[:, ::-1]))
            np.testing.assert_allclose(batch["image"][row], image[region], atol=0.02)
            assert (batch["mask"][row].numpy() == label[region]).mean() > 0.999


def check_predictions(folder, ours, *peers):
    """TorchIO's new grid keeps the old one's corner, not its first voxel, so its noise blends otherwise."""
    for case in cases_in(folder):
        source, own = nibabel.load(case["image"][0]), nibabel.load(ours / f"{case['name']}.nii.gz")
        is_head = np.asarray(source.dataobj) > 0
        for peer, least in zip(peers, (0.99, 0.9), strict=True):
            other = nibabel.load(peer / f"{case['name']}.nii.gz")
            for saved in (own, other):
                np.testing.assert_allclose(saved.affine, source.affine, atol=1e-3)
            share = (np.asarray(own.dataobj) == np.asarray(other.dataobj))[is_head].mean()
            assert share > least, f"{share:.1%} of the head agrees, not {least:.0%}"


def race(bench, title, target, runners):
    cpu = dict.fromkeys(runners, float("inf"))

    def timed(name):
        start = _cpu_seconds()
        runners[name]()
        cpu[name] = min(cpu[name], _cpu_seconds() - start)

    seconds = bench.race({name: partial(timed, name) for name in runners}, 3)
    ours = seconds["rayimg"]
    rows = [
        (name, one, f"{one / ours:.2f}×", cpu[name], f"{cpu[name] / cpu['rayimg']:.2f}×")
        for name, one in seconds.items()
    ]
    bench.report(
        f"{title} (target {target}×)", ["", "Seconds", "This ÷ rayimg", "CPU seconds", "CPU ÷ rayimg"], rows
    )


def _cpu_seconds():
    """Count this process's, and those of the workers that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def run(bench):
    import monai  # noqa: F401 - imports are not timed
    import torchio  # noqa: F401

    warnings.filterwarnings("ignore", module="monai|torch")
    count, shape, size = (2, (60, 60, 40), (16,) * 3) if bench.quick else (4, (240, 240, 155), (96,) * 3)
    folder = bench.folder("mr-cases", partial(write_cases, count=count, shape=shape))
    cases = f"{count} cases of 4 × {'×'.join(map(str, shape))}"
    check_patches(folder, size)
    makers = {"rayimg": our_patches, "MONAI": monai_patches, "TorchIO": torchio_patches}
    runners = {name: partial(take_patches, make, folder, size) for name, make in makers.items()}
    race(bench, f"{COUNT} foreground patches of {size[0]}³ from each of {cases}", 3, runners)
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        outs = {}

        def infer(name, function):
            outs[name] = Path(tempfile.mkdtemp(dir=scratch))
            function(folder, size, outs[name])

        functions = {"rayimg": our_inference, "MONAI": monai_inference, "TorchIO": torchio_inference}
        runners = {name: partial(infer, name, function) for name, function in functions.items()}
        race(bench, f"Sliding-window inference on {cases}, from file to file", 2, runners)
        check_predictions(folder, *outs.values())
