"""What the layouts of boxes share."""

from collections.abc import Sequence

from rayimg.core.steps import Step
from rayimg.errors import Error, redact
from rayimg.layouts import splits
from rayimg.layouts.registry import Candidate, Dataset
from rayimg.sources.entries import Entries
from rayimg.sources.listing.lister import no_images
from rayimg.sources.listing.listing import Listing

PROBES = 8


def spread(names: Sequence[str]) -> Sequence[str]:
    """Choose the few names by which to find a list's folder."""
    return names[:: len(names) // PROBES + 1]


def spellings(files: Sequence[str], suffix: str) -> dict[str, str]:
    """Give, by stem, the files that have `suffix` only in another letter case."""
    cut = -len(suffix)
    odd = {name[:cut]: name for name in files if not name.endswith(suffix) and name[cut:].lower() == suffix}
    present = set(files if odd else ())
    return {stem: name for stem, name in odd.items() if stem + suffix not in present}


def listing_of(pictures: dict[str, Entries], candidate: Candidate, root: str) -> Listing:
    """List each split's pictures. The one split of a dataset that has none is named ""."""
    listing = Listing.unlabelled(Entries.concat(pictures.values()), redact(candidate.location or ""), root)
    if not len(listing):
        raise no_images(listing.source)
    if not any(pictures):
        return listing
    return splits.with_split(listing, splits.repeated(list(pictures), list(map(len, pictures.values()))))


def dataset_of(
    listing: Listing,
    candidate: Candidate,
    steps: Sequence[Step],
    has_boxes: bool = True,
    has_masks: bool = False,
) -> Dataset:
    """`steps` serve `boxes` and masks=True, where the layout has them."""
    options = candidate.options
    if has_boxes and options.boxes not in (None, "boxes"):
        raise Error(f"boxes={options.boxes!r}: {listing.source} has boxes of its own. Drop that option.")
    if has_masks and options.mask_names:
        raise Error(f"`mask_names` picks structures of DICOM files, and {listing.source} has none. Drop it.")
    served = ({"boxes": None} if has_boxes else {}) | ({"masks": None, "mask_fill": 0} if has_masks else {})
    return Dataset(listing, options.changed(boxes="boxes") if has_boxes else options, steps, served)
