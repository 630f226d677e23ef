"""Shards of encoded pictures with their columns, as Parquet or as WebDataset tars."""

from rayimg.saving.packs.shards import save_packs

__all__ = ["save_packs"]
