"""Shards: rows that were transformed once, and are kept as raw arrays in memory-mapped files.

`preparing` and `shards` are the public `prepare` and `Shards`. A folder of shards has a `manifest` and
`array_files`; `writing` makes one, and `folder` opens one. `temporary` keeps rows in files with no folder.
However they are kept, rows are read through a `store`, in the `order` of an epoch, and `shuffling` moves
them. `flight` serves a folder over the network, and has the store that reads from such a server.
"""
