"""Serving shards over Arrow Flight, and reading them from a server.

Both sides share `addresses`, `credentials`, `tickets` (requests) and `records` (answers). The `server` admits
each call through `authorization`, and answers it from a `served_dataset`. A client's `store` asks for one
window of rows at a time, over a `connection` to each server, and `retry` tries them until one answers.
"""
