"""Adamas's own model file, which is also its checkpoint.

`model_file` reads and writes the container. The JSON in it is made by `network_json` for the network,
`node_json` for each op, and `settings_json` for losses and optimizers. `migration` matches a checkpoint of
version 3 with the network that the same program builds.
"""
