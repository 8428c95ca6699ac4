"""Shards over the network: an Arrow Flight server, and the store that reads from such servers."""
