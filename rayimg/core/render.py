"""Carrying out a plan: from a picture to its pixels in the result."""

import numpy as np

from rayimg._native.resize import Normalize
from rayimg.core.plan import Plan
from rayimg.core.samples import Sample
from rayimg.formats.samples import to_mode
from rayimg.pixels.crop import Box, Placement
from rayimg.pixels.mode import convert
from rayimg.pixels.patches import least_pixel
from rayimg.pixels.resize import resize_depth, resize_into
from rayimg.pixels.resize_weighted import find_holes

# Scaled decoding blurs less well than the resizer, which is therefore left at least this much to do.
_LEAST_FINAL_SHRINK = 1.25


def needs_conversion(sample: Sample) -> bool:
    """Say whether rendering decodes the whole picture, and then converts it."""
    return sample.plan.converts and most_reduced(sample.plan) < 2


def render(sample: Sample) -> np.ndarray:
    if sample.plan.as_stored:
        return sample.image.decode() if sample.stored is None else sample.stored
    if sample.plan.regrid and not (sample.plan.converts or sample.plan.placement):
        return sample.plan.regrid(sample.image, sample.stored, None)  # it may be a view, with any strides
    out = np.empty(*sample.plan.layout)
    render_into(sample, out)
    return out


def render_into(sample: Sample, out: np.ndarray, normalize: Normalize | None = None) -> None:
    """`out` has the plan's shape and any strides. It is float32 with `normalize`."""
    plan, header = sample.plan, sample.image.header
    spec, placement, nodata = plan.spec, plan.placement, header.nodata
    if plan.regrid and not (plan.converts or placement or normalize):
        plan.regrid(sample.image, sample.stored, out)
        return
    array, box = _decoded(sample)
    if plan.converts:
        array, nodata = _converted(sample, array)
    if placement is None or box is None:
        if normalize is None and out.flags.c_contiguous:
            out[...] = array
        else:  # the kernel is several times faster than NumPy at putting the channels first
            resize_into(array, out, Box(0, 0, *array.shape[-3:-1]), "nearest", normalize=normalize)
        return
    slab = placement.slab
    if placement.canvas != placement.size or (slab and slab.canvas != slab.size):
        out = padded(sample, out, normalize, array)
    if slab:
        array = resize_depth(array, slab, spec.interpolation, nodata)
    # In a stack or deep data, a second or fourth channel is as likely a measurement as opacity.
    alpha = weighs_by_alpha(sample) and array.ndim == 3 and array.itemsize == 1
    if plan.converts and nodata is not None:  # floats that mark no-data as NaN
        floats = np.empty((*out.shape[:-1], array.shape[-1]), np.float32)
        resize_into(array, floats, box, spec.interpolation, nodata=nodata)
        array, box = np.rint(np.nan_to_num(floats).clip(0, 255)).astype(np.uint8), Box(0, 0, *placement.size)
        nodata = None
    resize_into(array, out, box, spec.interpolation, placement.flip, alpha, nodata, normalize)


def most_reduced(plan: Plan) -> float:
    """How many times smaller the decoder may make the picture."""
    if not (placement := plan.placement) or plan.spec.interpolation == "nearest":
        return 1
    box, size = placement.box, placement.size
    return min(box.height / size[0], box.width / size[1]) / _LEAST_FINAL_SHRINK


def weighs_by_alpha(sample: Sample) -> bool:
    mode = sample.plan.spec.mode
    return mode == "RGBA" if mode else sample.image.header.alpha


def padded(
    sample: Sample, out: np.ndarray, normalize: Normalize | None, array: np.ndarray | None = None
) -> np.ndarray:
    """Fill `out` with the padding, and give the part of it where the picture goes."""
    placement, fill = sample.plan.placement, padding_of(sample, array)
    assert placement
    out[...] = fill if normalize is None else fill * normalize[0] + normalize[1]
    (top, left), (rows, columns) = placement.margin, placement.size
    if slab := placement.slab:
        out = out[..., slab.margin : slab.margin + slab.size, :, :, :]
    return out[..., top : top + rows, left : left + columns, :]


def _decoded(sample: Sample) -> tuple[np.ndarray, Box | None]:
    """The pixels, perhaps at a smaller scale, and the part of them that is shown."""
    picture, plan, placement = sample.image, sample.plan, sample.plan.placement
    box = placement and placement.box
    if plan.regrid:
        return plan.regrid(picture, sample.stored, None), box or None
    if placement and picture.header.by_region and sample.stored is None:
        return _from_level(sample, placement)
    if box and (most := most_reduced(plan)) >= 2 and (reduced := picture.decode_reduced(most)):
        pixels, factor, top, left = reduced
        return pixels, Box(top + box[0] / factor, left + box[1] / factor, box[2] / factor, box[3] / factor)
    return picture.decode() if sample.stored is None else sample.stored, box or None


def _from_level(sample: Sample, placement: Placement) -> tuple[np.ndarray, Box]:
    box, shape = placement.box, sample.image.header.shape
    nearest = sample.plan.spec.interpolation == "nearest"
    pixels, height, width = sample.image.decode_level(max(1, min(placement.scale)), nearest)
    down, across = height / shape[-3], width / shape[-2]
    return pixels, Box(box.top * down, box.left * across, box.height * down, box.width * across)


def in_mode(sample: Sample, array: np.ndarray) -> np.ndarray:
    """Give the sample's decoded pixels in its `mode`, if it has one."""
    if not sample.plan.converts:
        return array
    spec, picture = sample.plan.spec, sample.image
    assert spec.mode
    shown = picture.to_display(array, spec.window)
    return to_mode(
        array, picture.header, spec.mode, window=spec.window, background=spec.background, shown=shown
    )


def _converted(sample: Sample, array: np.ndarray) -> tuple[np.ndarray, float | None]:
    """The pixels in `mode`, with what stands for no-data in them, which a resize must not blend."""
    header, shown = sample.image.header, in_mode(sample, array)
    if header.nodata is None or sample.plan.placement is None:
        return shown, None
    holes = find_holes(array, header.nodata).all(-1, keepdims=True)
    return (np.where(holes, np.float32("nan"), shown), np.nan) if holes.any() else (shown, None)


def padding_of(sample: Sample, array: np.ndarray | None) -> np.ndarray:
    """The background, else 0; for medical data the least value, since 0 is water on a CT."""
    spec = sample.plan.spec
    if spec.padding is not None:
        return np.asarray(spec.padding)
    if spec.background:
        colour = np.array([[spec.background]], np.uint8)
        return convert(colour, spec.mode)[0, 0] if spec.mode else colour[0, 0, 0]
    header = sample.image.header
    if array is None or not header.medical:
        return np.asarray(0)
    return least_pixel(array, is_colour=bool(spec.mode) or header.photometric != "bands")
