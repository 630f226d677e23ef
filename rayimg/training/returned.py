"""What `augment` may return, and how its values are batched. Each error names the key."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from rayimg.errors import Error
from rayimg.table.grids import is_channels_first
from rayimg.training.values import Values

Item = dict[str, Any]  # a sample as `augment` sees it
_NUMBERS = "biufc"


def wrong(key: object, found: str, wanted: str) -> Error:
    return Error(f"`augment` returned {key!r} {found}. {wanted}.")


def checked(result: object, given: Mapping[str, Any], may_add: bool, by_box: Collection[str]) -> Item:
    """Give the sample with its arrays as a batch has them.

    `given` is the sample as it was passed, and `by_box` names its arrays that have an item for each box.
    """
    if not isinstance(result, Mapping):
        raise Error(
            f"`augment` must return the sample, a dict with 'image', and not {type(result).__name__}."
        )
    item = dict(result)
    if item.keys() != given.keys():
        _check_keys(item, given, may_add)
    item["image"] = image = _image(item["image"], given["image"])
    if item["label_id"] is not given["label_id"]:
        item["label_id"] = int(_whole_numbers("label_id", item["label_id"], (), "one whole number"))
    grid = image.shape[:-1]
    if "boxes" in by_box:
        item["boxes"] = boxes = _boxes(item["boxes"])
        grid = (len(boxes), *grid) if "mask" in by_box else grid
        if "box_label_ids" in by_box:
            wanted = f"a whole number for each of the {len(boxes)} boxes"
            item["box_label_ids"] = _whole_numbers(
                "box_label_ids", item["box_label_ids"], (len(boxes),), wanted
            )
    if isinstance(given.get("mask"), np.ndarray):
        item["mask"] = _mask(item["mask"], given["mask"], grid[-given["mask"].ndim :])
    return item


def _check_keys(item: Item, given: Mapping[str, Any], may_add: bool) -> None:
    for key in given:
        if key not in item:
            raise Error(f"`augment` returned a sample without {key!r}. Keep every key that it is given.")
    for key in item:
        if not isinstance(key, str):
            raise wrong(key, "as a key", "Name it with a string")
        if key not in given and not may_add:
            raise wrong(key, "as a new key", "With `views`, it may add none")


def _array(key: str, value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise wrong(
            key, f"as a {type(value).__name__} that is no array ({error})", "Give one of numbers"
        ) from None
    if array.dtype.kind not in _NUMBERS:
        found = f"an array of {array.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise wrong(key, f"as {found}", "Give numbers")
    return array


def _image(value: object, given: np.ndarray) -> np.ndarray:
    image = _array("image", value)
    if image.shape == given.shape:
        return image
    # OpenCV drops the axis of a single channel.
    if image.shape == given.shape[:-1] or (image.ndim == given.ndim - 1 and given.shape[-1] == 1):
        return image[..., None]
    if image.ndim != given.ndim or not image.size or is_channels_first(image.shape, given.shape):
        wanted = f"Keep the axes that it is given, {given.shape}, with the channels last"
        raise wrong("image", f"with the shape {image.shape}", wanted)
    return image


def _mask(value: object, given: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    mask = _array("mask", value)
    if mask.shape == grid[:1] == (0,):  # an empty list, for no boxes
        return np.empty(grid, given.dtype)
    if mask.shape != grid:
        raise wrong("mask", f"with the shape {mask.shape}", f"Give it the grid of 'image', {grid}")
    if mask.dtype.kind in "fc" and given.dtype.kind not in "fc":
        raise wrong("mask", f"as {mask.dtype}", f"Keep its classes in whole numbers, as {given.dtype} does")
    return mask


def _boxes(value: object) -> np.ndarray:
    boxes = _array("boxes", value)
    if boxes.shape != (0,) and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise wrong("boxes", f"with the shape {boxes.shape}", "Give (n, 4): left, top, right and bottom")
    return boxes.astype(np.float32).reshape(-1, 4)


def _whole_numbers(key: str, value: object, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    array = _array(key, value)
    if array.shape != shape:
        raise wrong(key, f"with the shape {array.shape}", f"Give {wanted}, and anything else under a new key")
    if array.dtype.kind == "c" or not (np.isfinite(array) & (array == np.trunc(array))).all():
        raise wrong(key, f"as {array.tolist()}", f"Give {wanted}, and anything else under a new key")
    return array.astype(np.int64)


def kept(key: str, value: object) -> object:
    """Copy an array, since the function may use its memory again."""
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    return _array(key, value).copy()


def collated(key: str, values: Sequence[Any], given: np.dtype | None) -> Values:
    """Stack numbers and arrays, in the `given` type of their column if that holds them.

    List anything else.
    """
    are_numbers = [isinstance(one, Number | np.bool_ | np.ndarray) for one in values]
    if not all(are_numbers):
        others = {type(one).__name__ for one, is_ in zip(values, are_numbers, strict=True) if not is_} - {
            "NoneType"
        }
        if others and any(are_numbers):
            found = f"as numbers for one sample, and as {min(others)} for another"
            raise wrong(key, found, "Give it one type")
        return list(values)
    if len(shapes := list(dict.fromkeys(map(np.shape, values)))) > 1:
        found = f"with the shapes {shapes[0]} and {shapes[1]}, which do not stack"
        raise wrong(key, found, "Give it one shape, or give lists, which may differ in length")
    array = np.array(values)
    if array.dtype.kind not in _NUMBERS:  # decimals, and integers past 64 bits
        return list(values)
    if given is None or array.dtype.kind.replace("u", "i") != given.kind.replace("u", "i"):
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(given)
    return narrowed if given.kind == "f" or (narrowed == array).all() else array
