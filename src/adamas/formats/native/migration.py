"""Recognising that a checkpoint from before version 4 holds the network that a program has built.

Files before version 4 were built with another default momentum and other rules for masks. The same program
therefore gives a different graph, and a fit that resumes such a file must go on with the stored one.
"""

import json
from dataclasses import replace
from typing import Any

from adamas.formats.native import network_json
from adamas.nn.layers.normalization import KERAS_MOMENTUM
from adamas.nn.network import Network

# Masks add only other ops, a linear `simple_rnn`, or a copy of a pool that is there already.
_OPS_OF_LAYERS = frozenset(
    {"conv2d", "max_pool2d", "average_pool2d", "batch_norm", "dropout", "simple_rnn", "gru", "lstm"}
    | {"relu", "elu", "tanh", "sigmoid", "softplus", "softmax", "erf", "exp", "log", "sqrt"}
)


def is_earlier_build(stored: Network, built: Network) -> bool:
    """Whether `stored` is what the layers of `built` gave before version 4."""
    then, now = (network_json.to_json(replace(own, frozen=frozenset())) for own in (stored, built))
    for node in now["nodes"]:
        if node.pop("warm_up", False):
            node["momentum"] = KERAS_MOMENTUM
    if built.records_masks and not stored.records_masks:
        return _without_masks(then) == _without_masks(now)
    return then == now


def _without_masks(network: dict[str, Any]) -> object:
    def is_of_a_layer(node: dict[str, Any]) -> bool:
        return node["op"] in _OPS_OF_LAYERS and (node["op"], node.get("activation")) != (
            "simple_rnn",
            "linear",
        )

    return (
        network["inputs"],
        network["weights"],
        [output["name"] for output in network["outputs"]],
        [(layer["name"], layer["kind"], layer["weights"]) for layer in network["layers"]],
        {
            json.dumps(node | {"inputs": None, "given": None})
            for node in filter(is_of_a_layer, network["nodes"])
        },
    )
