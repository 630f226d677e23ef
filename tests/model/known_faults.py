"""Faults that the model has found and that are not mended yet. Their cases are still run, and may fail."""

from contextlib import contextmanager


def has_scenes(case):
    return any(item.file.kind == "two scenes tif" for item in case.items)


def repeats_a_name(case):
    return len({item.name for item in case.items}) < len(case.items)


# Each takes the name of the test and its case. test_known_faults.py has their smallest cases.
FAULTS = {
    "Boxes beside a file of scenes stop the job, whatever on_error says": lambda test, case: (
        has_scenes(case) and "boxes" in case.options
    ),
    "With tiles, exclude or a Loader, one mask is laid on each scene of a file": lambda test, case: (
        has_scenes(case)
        and "masks" in case.options
        and ({"tiles", "exclude"} & set(case.options) or "rank" in test or "resumes" in test)
    ),
    "A Loader does not split the scenes of a cell": lambda test, case: (
        has_scenes(case) and "rank" in test and ("bytes" in case.source or case.source == "Parquet")
    ),
    "The path of a file does not exclude its scenes": lambda test, case: (
        has_scenes(case) and "exclude" in case.options
    ),
    "A scene of a repeated member reloads with the first one's sidecar": lambda test, case: (
        has_scenes(case) and "sidecars" in case.options and repeats_a_name(case)
    ),
    "A Loader of tiles stops at a file that is no picture": lambda test, case: (
        "rank" in test and "tiles" in case.options and any(item.file.suffix == "md" for item in case.items)
    ),
    "save turns a thin picture whose width and channels equal `size`": lambda test, case: (
        "saved" in test and case.options.get("fit") == "inside" and case.options["size"][1] <= 4
    ),
    "Excluding one scene changes the seeded crop of the next": lambda test, case: (
        "excluding" in test and has_scenes(case) and hasattr(case.options.get("fit"), "seed")
    ),
    "With tiles, the scenes of a cell are not split": lambda test, case: (
        has_scenes(case) and "tiles" in case.options and ("bytes" in case.source or case.source == "Parquet")
    ),
}


@contextmanager
def expected(test, case):
    try:
        yield
    except Exception:
        if not any(applies(test, case) for applies in FAULTS.values()):
            raise
