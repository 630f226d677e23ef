"""Datasets as they ship. Each layout is a module that registers itself."""
