"""Volumes as a header and voxels, and the same as SimpleITK images."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from rayimg.formats.header import Geometry, Header

STRAIGHT = np.eye(3)
OBLIQUE = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
TILTED = np.array([[1, 0, 0], [0, np.cos(0.3), 0], [0, np.sin(0.3), 1]])


def image_of(voxels, spacing=(0.5, 0.75, 2), direction=STRAIGHT, origin=(10, -20, 30)):
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing([float(step) for step in spacing])
    image.SetOrigin([float(value) for value in origin])
    image.SetDirection(np.ravel(direction).astype(float).tolist())
    return image


def voxels_of(image):
    return sitk.GetArrayFromImage(image)[..., None]


def header_of(image):
    voxels, spacing = voxels_of(image), image.GetSpacing()
    geometry = Geometry(spacing, image.GetOrigin(), image.GetDirection(), pixel_spacing=spacing[:2])
    return Header("nifti", voxels.shape, voxels.dtype, geometry=geometry)


def uneven_header(heights, height=5, width=6):
    positions = tuple((10.0, -20.0, float(z)) for z in heights)
    geometry = Geometry(None, positions[0], tuple(STRAIGHT.ravel()), positions, (0.5, 0.75))
    return Header("dicom", (len(heights), height, width, 1), np.dtype("int16"), geometry=geometry)


def image_on(layout):
    """An empty image with the layout's grid."""
    geometry = layout.geometry
    return image_of(
        np.zeros(layout.shape[-4:-1], "uint8"), geometry.spacing, geometry.direction, geometry.origin
    )


def nearest_on(image, reference):
    return voxels_of(sitk.Resample(image, reference, sitk.Transform(), sitk.sitkNearestNeighbor))
