"""The one case that the product refuses where the model gives rows.

test_smallest_cases.py pins its message.
"""

import hypothesis


def reject_refused(test, case):
    """A Loader or tiles would have to read every cell first, to find one that holds several scenes."""
    has_scenes = any(item.file.kind == "two scenes tif" for item in case.items)
    are_cells = "bytes" in case.source or case.source == "Parquet"
    counts_rows = "rank" in test or "resumes" in test or "tiles" in case.options
    hypothesis.assume(not (has_scenes and are_cells and counts_rows))
