"""How the `Loader`'s own arguments go with the options of `read`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rayimg import checks
from rayimg.errors import Error
from rayimg.layouts.webdataset import indexed
from rayimg.options import Options
from rayimg.pixels.crop import RandomPatch
from rayimg.training.axes import WithKnownAxes
from rayimg.training.shared import training_options
from rayimg.training.views import Views

_FROM_DATALOADER = {
    "num_workers": "Loader decodes on threads, one for each CPU. Set their number with `threads`.",
    "sampler": 'Draw rows by `weights`, a column or "balanced". Share them out with `rank` and `world_size`.',
    "batch_sampler": "Draw rows by `weights`, and group them by shape with `buckets`.",
    "collate_fn": "Change each sample with `augment`. The keys that it adds are batched too.",
}


def loader_options(
    keywords: Mapping[str, Any],
    augment: object,
    views: Views,
    weights: object,
    buckets: Sequence[tuple[int, int]],
) -> Options:
    if augment is not None and not callable(augment):
        raise checks.refuse("augment", augment, "a function of (sample, rng) that returns the sample")
    if weights is not None and not (isinstance(weights, str) and weights):
        raise Error(
            'weights must be the name of a column, or "balanced". Put numbers in a column of the source.'
        )
    given = {name for name in ("size", "fit") if keywords.get(name) is not None}
    if views and (other := "buckets" if buckets else max(given, default="")):
        raise Error(
            f"`views` and `{other}` both say what a picture becomes. Give each View its size and fit."
        )
    if buckets and "size" in given:
        raise Error("`buckets` gives each batch its size, so it cannot go with `size`. Drop one of the two.")
    if buckets:
        keywords = {**keywords, "size": buckets[0], "fit": keywords["fit"] if "fit" in given else "crop"}
    options = training_options("Loader", keywords, _FROM_DATALOADER)
    if weights and options.shuffle is None:
        raise Error("`weights` draws rows at random, so it needs `shuffle`, such as shuffle=True.")
    if isinstance(options.fit, RandomPatch) or (options.tiles and len(options.tiles.size) == 3):
        cutting = "`tiles` of three numbers" if options.tiles else "RandomPatch"
        if views or buckets:
            raise Error(f"{cutting} cannot go with `views` or `buckets`. Drop one of the two.")
        if options.tiles or options.fit.count > 1:
            options = indexed(options, cutting)
    if weights or buckets:
        options = indexed(options, "`weights`" if weights else "`buckets`")
    return options.changed(transform=options.transform and WithKnownAxes(options.transform))
