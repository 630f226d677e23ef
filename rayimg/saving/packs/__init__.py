"""A pack is a folder of shards of encoded pictures with their columns, as Parquet or WebDataset tars."""
