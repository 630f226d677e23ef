"""This package turns a source into a listing: a row for each picture, with its id and label."""
