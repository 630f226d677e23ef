"""`show`, `summarize` and `duplicates` help the user to look at rows."""
