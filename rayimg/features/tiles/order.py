"""Orders in which tiles mix well, while few pictures are held and each is decoded once."""

from collections import OrderedDict

import numpy as np

MIXED_BYTES = 192 << 20  # of the decoded pictures, strips and indexes whose tiles are shuffled together
BAND_BYTES = 24 << 20  # of strips that count as one picture


def shuffled(
    random: np.random.RandomState,
    picture_order: np.ndarray,
    owners: np.ndarray,
    depths: np.ndarray,
    weights: np.ndarray,
    bands: np.ndarray,
) -> np.ndarray:
    """Pictures, or bands of striped ones, are dealt into groups that fit in memory. Each group is shuffled.

    Tile i lies in picture `owners[i]`, at `depths[i]` of its height. `weights` and `bands` are by picture.
    """
    firsts = np.cumsum(bands) - bands
    blocks = firsts[owners] + (np.nan_to_num(depths) * bands[owners]).astype(np.int64).clip(
        0, bands[owners] - 1
    )
    places = np.repeat(np.argsort(picture_order), bands).astype(np.float64)
    is_band = np.repeat(bands > 1, bands)
    places[is_band] = random.uniform(0, len(bands), np.count_nonzero(is_band))
    dealt = np.argsort(places, kind="stable")
    sizes = np.repeat(weights / bands, bands)[dealt]
    # Groups of equal weight, so that the last is not left with a picture or two.
    limit = sizes.sum() / max(1, np.ceil(sizes.sum() / MIXED_BYTES))
    groups = np.empty(len(dealt), np.int64)
    groups[dealt] = (np.cumsum(sizes) - sizes) // max(limit, 1)
    order = random.permutation(len(owners))
    return order[np.argsort(groups[blocks[order]], kind="stable")]


def visits(owners: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pictures in the order in which to open them, and which of those openings each tile uses.

    A picture is opened again only where holding it until its next tile would take too much memory.
    """
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    budget, sizes = 2 * MIXED_BYTES + weights.max(initial=0), weights.tolist()
    held: OrderedDict[int, int] = OrderedDict()
    opened: list[int] = []
    used, weight = [], 0
    for owner in owners[starts].tolist():
        if owner in held:
            held.move_to_end(owner)
        else:
            held[owner], weight = len(opened), weight + sizes[owner]
            opened.append(owner)
            while weight > budget:
                weight -= sizes[held.popitem(last=False)[0]]
        used.append(held[owner])
    return np.array(opened, np.int64), np.repeat(
        np.array(used, np.int64), np.diff(starts, append=len(owners))
    )
