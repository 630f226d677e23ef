"""Small volumes with masks, written by SimpleITK."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tests.features.volumes.grids import image_of
from tests.features.volumes.making import noise

GRIDS = {
    "straight": np.eye(3),
    "flipped": np.array([[0.0, 0, -1], [1, 0, 0], [0, 1, 0]]),
    "oblique": np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.3, 1.3, -0.2).GetMatrix(), (3, 3)),
}
MOVES = {"orient": "RAS", "resample": (0.7, 0.8, 0.9)}


def write_case(name, grid="straight", shape=(9, 11, 13)):
    """Write images/<name>.nii.gz and labels/<name>.nii.gz, and give the two as they are read back."""
    seed = sum(name.encode())
    arrays = {
        "images": noise(shape, "int16", -900, 900, seed),
        "labels": noise(shape, "uint8", 0, 4, seed + 1),
    }
    for folder, voxels in arrays.items():
        Path(folder).mkdir(exist_ok=True)
        sitk.WriteImage(image_of(voxels, (0.8, 1.1, 2.5), GRIDS[grid]), f"{folder}/{name}.nii.gz")
    return [sitk.ReadImage(f"{folder}/{name}.nii.gz") for folder in arrays]
