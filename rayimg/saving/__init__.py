"""`save` writes rows as picture files, or as shards of them."""
