"""Take from each row of a table what the patch store needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.credentials import without_secrets
from rayimg.errors import Error, redact
from rayimg.results.cells import values
from rayimg.results.rows import region_of
from rayimg.table.arrays import has_masks, masks_of
from rayimg.table.grids import fitted_mask, images_of

_MEDICAL = ("dicom", "nifti", "nrrd", "metaimage")


@dataclass
class Piece:
    """Holds some of one image's patches. Every row gives at least one piece, if only an empty one."""

    path: str
    label: str
    label_id: int | None
    row: int  # in its batch
    region: tuple[float, ...] | None = None  # of a tile or a crop, as in the column
    is_flipped: bool = False
    is_first: bool = True
    mask_names: object = None
    is_medical: bool = False  # then it is padded with its least value, since 0 is water on a CT
    problem: str = ""  # why the row gives no patches
    corners: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.int32))  # (t, z, y, x) of each

    @property
    def name(self) -> str:
        return redact(self.path) or "an image"

    def following(self) -> Piece:
        return Piece(self.path, self.label, self.label_id, self.row, self.region, self.is_flipped, False)

    def place(self, corners: np.ndarray, image_shape: tuple[int, ...], patch_width: int) -> None:
        """Note where the patches lie: in the whole picture at full size, if the image is a region of it."""
        self.corners = np.zeros((len(corners), 4), np.int32)
        self.corners[:, 4 - corners.shape[1] :] = corners
        if self.region is not None:
            (left, top, *front), (right, bottom, *back) = np.reshape(self.region, (2, -1))
            depth, height, width = (1, *image_shape)[-4:-1]
            if front:
                self.corners[:, 1] = np.rint(front[0] + self.corners[:, 1] * (back[0] - front[0]) / depth)
            y, x = corners[:, -2], corners[:, -1]
            x = width - patch_width - x if self.is_flipped else x
            self.corners[:, 2] = np.rint(top + y * (bottom - top) / height)
            self.corners[:, 3] = np.rint(left + x * (right - left) / width)


def rows_of(batch: pa.RecordBatch) -> Iterator[tuple[Piece, np.ndarray | None, np.ndarray | None]]:
    """Give each row's first piece, its image and its mask."""
    names, is_masked = ("path", "label", "label_id", "region", "flipped", "mask_names"), has_masks(batch)
    rows = zip(images_of(batch), masks_of(batch), *(values(batch, name) for name in names), strict=True)
    formats = values(batch, "format")
    for row, (image, mask, path, label, number, region, flipped, mask_names) in enumerate(rows):
        label, number = _label(label, number, path)
        piece = Piece(
            without_secrets(str(path or "")), label, number, row, region_of(region), flipped is True
        )
        if image is None or (is_masked and mask is None):
            piece.problem = "no pixels" if image is None else "no mask"
            yield piece, None, None
            continue
        piece.mask_names = mask_names if is_masked else None
        piece.is_medical = formats[row] in _MEDICAL or (formats[row] in (None, "array") and image.ndim > 3)
        yield piece, image, None if mask is None else _fitted(mask, image, piece)


def _label(label: Any, number: Any, path: Any) -> tuple[str, int | None]:
    if not isinstance(label, str):  # a user's own numbers, or a null, which pandas turns into NaN
        label, number = "", number if label is None or label != label else label
    if isinstance(number, float) and number != number:
        number = None
    if number is not None and not (
        isinstance(number, int | float) and number % 1 == 0 and abs(number) < 2**31
    ):
        raise Error(f"{redact(str(path))}: a label must be a name or a 32-bit integer, not {number!r}.")
    return label, None if number is None else int(number)


def _fitted(mask: np.ndarray, image: np.ndarray, piece: Piece) -> np.ndarray:
    """Give the mask with the image's axes."""
    if (fitted := fitted_mask(mask, image)) is None:
        raise Error(
            f"{piece.name} has shape {image.shape}, but its mask has {mask.shape}. Resize or crop the two "
            "together, or drop the `mask` column."
        )
    if fitted.ndim < image.ndim:  # one mask for every time
        fitted = np.broadcast_to(fitted, (len(image), *fitted.shape))
    return fitted.view(np.uint8) if fitted.dtype == bool else fitted
