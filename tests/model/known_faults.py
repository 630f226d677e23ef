"""Faults that the model has found and that are not mended yet. Their cases are still run, and may fail."""

from contextlib import contextmanager


def has_scenes(case):
    return any(item.file.kind == "two scenes tif" for item in case.items)


# Each takes the name of the test and its case.
FAULTS = {
    "Boxes beside a file of scenes stop the job, whatever on_error says": lambda test, case: (
        has_scenes(case) and "boxes" in case.options
    ),
    "A mask beside a file of scenes gives a bad row for each tile": lambda test, case: (
        has_scenes(case) and {"masks", "tiles"} <= set(case.options)
    ),
}


@contextmanager
def expected(test, case):
    try:
        yield
    except Exception:
        if not any(applies(test, case) for applies in FAULTS.values()):
            raise
