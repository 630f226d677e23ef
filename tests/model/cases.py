"""Generated cases: items, a way to store them, and options that do not contradict each other."""

import functools
import os
from dataclasses import dataclass

import hypothesis
from hypothesis import strategies as st

import rayimg
from tests.model import files, layouts, model, refused
from tests.model.sources import SOURCES

sizes = st.tuples(st.integers(1, 24), st.integers(1, 24))
tile_sizes = st.tuples(st.integers(6, 20), st.integers(6, 20))
random_crops = st.builds(rayimg.RandomCrop, flip=st.sampled_from([0.5, 0, 1]), seed=st.integers(0, 9))
center_crops = st.builds(rayimg.CenterCrop, st.sampled_from([0.875, 0.5]))

fits = st.one_of(*map(st.just, ["stretch", "crop", "pad", "inside"]), random_crops, center_crops)

# Each option has its chance of being given, in tenths, and its values. True is filled in by the source.
OPTIONS = {
    "on_error": (8, st.sampled_from(["record", "skip"])),
    "size": (7, sizes),
    "fit": (8, fits),
    "interpolation": (4, st.sampled_from(["nearest", "bilinear", "bicubic"])),
    "mode": (5, st.sampled_from(["RGB", "L", "RGBA"])),
    "background": (5, st.sampled_from([(200, 30, 90), False])),
    "tiles": (
        2,
        st.builds(
            rayimg.Tiles, tile_sizes, st.none() | tile_sizes, edge=st.sampled_from(["drop", "pad", "shift"])
        ),
    ),
    "masks": (5, st.just(True)),
    "mask_fill": (5, st.just(255)),
    "boxes": (7, st.just(True)),
    "sidecars": (3, st.just(["txt"])),
    "shuffle": (3, st.integers(0, 9)),
    "exclude": (2, st.lists(st.integers(0, 7), min_size=1, max_size=2)),  # places in the listing
    "classes": (2, st.just(["wild", "unused", "dog", "Émeu vert", "cat", "odd", "even", "loose"])),
    "hashes": (2, st.just("sha256")),
    "verify": (1, st.just(True)),
    "threads": (5, st.integers(1, 3)),
}
ANNOTATIONS = {"masks", "boxes", "sidecars"}
NAMED_SOURCES = [name for name in SOURCES if "bytes" not in name]  # their rows have paths


def allowed(name, value, earlier):
    """Say whether an option makes sense beside those that come before it in OPTIONS."""
    if name in ("fit", "interpolation"):
        return "size" in earlier
    if name == "mask_fill":
        return "masks" in earlier
    if name == "background":
        return earlier.get("mode") in ("RGB", "L")
    if name == "tiles":
        return isinstance(earlier.get("fit", ""), str)
    return True


@st.composite
def options(draw, without=(), **always):
    """Draw options. Those in `always` are drawn from the strategies given there."""
    drawn = {}
    for name, (chance, values) in OPTIONS.items():
        if name in always:
            drawn[name] = draw(always[name])
        elif name not in without and draw(st.sampled_from(range(10))) >= 10 - chance:
            value = draw(values)
            if allowed(name, value, drawn):
                drawn[name] = value
    return drawn


# Options for reading a result again, and those under which rows stack into a batch.
NOT_OF_PIXELS = set(OPTIONS) - {"size", "fit", "interpolation", "mode", "background", "threads"}
stacking = {
    "size": sizes,
    "mode": OPTIONS["mode"][1],
    "fit": fits.filter(lambda fit: fit != "inside"),
}
pixel_options = options(NOT_OF_PIXELS)
pixel_options_that_stack = options(NOT_OF_PIXELS, **stacking)


@dataclass
class Case:
    source: str
    items: list
    options: dict

    def store(self, place):
        """Write the source. Return it, the options to read it with, and the entries that it lists."""
        stored = SOURCES[self.source][0](self.items, place, self.options)
        options, entries = self.options | stored.options, stored.entries
        hypothesis.assume(not all(entry.is_other for entry in entries))
        if "exclude" in options:
            paths = [entries[number % len(entries)].path for number in options.pop("exclude")]
            options |= {"exclude": paths} if all(paths) else {}
        if not model.classes_of(entries, {}):
            options.pop("classes", None)
        return stored.source, options, entries


@st.composite
def cases(draw, sources=None, without=(), **always):
    unfit = layouts.WITH_BOXES if "boxes" in without else ()
    source = draw(st.sampled_from([name for name in sources or SOURCES if name not in unfit]))
    without = {*without, *(ANNOTATIONS - SOURCES[source][1])}
    return Case(source, draw(files.items), draw(options(without, **always)))


def examples(count, **strategies):
    """Run a property test on `count` seeded examples, or as the environment asks."""
    settings = hypothesis.settings(
        max_examples=max(1, round(count * float(os.environ.get("RAYIMG_MODEL_SCALE", 1)))),
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    seed = hypothesis.seed(int(os.environ.get("RAYIMG_MODEL_SEED", 0)))

    def decorate(test):
        @functools.wraps(test)
        def checked(**arguments):
            refused.reject_refused(test.__name__, arguments["case"])
            test(**arguments)

        return seed(settings(hypothesis.given(**strategies)(checked)))

    return decorate
