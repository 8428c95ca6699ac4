"""Image files: listing them as a table, and decoding them in parallel.

`folders` lists images. `decoding` turns paths into an array, through the processes of `workers`, each of
which runs `pixels` on one file at a time. Images of more than 8 bits also need `depth`, and `scale` learns
a common scale for them. A worker imports this package, so it imports nothing itself.
"""
