"""Each module reads one of the smaller picture formats."""
