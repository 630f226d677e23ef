"""A row for each tile of each picture. Nothing outside this package knows of tiles."""
