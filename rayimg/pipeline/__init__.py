"""Joins the layers: a listing goes in, record batches come out."""
