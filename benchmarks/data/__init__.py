"""How fast raw files become batches, and shards feed a trainer."""
