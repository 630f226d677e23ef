"""These functions turn arrays into arrays, and know nothing of files or tables."""
