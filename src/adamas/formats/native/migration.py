"""Recognizing that a checkpoint of version 3 holds the network that a program has built.

Version 3 had another default momentum and other rules for masks, and imported Keras files without their
regularizers and constraints. It wrote a product of stacks as a sum. The same program therefore gives a
different graph, and a fit that resumes such a file must go on with the stored one.
"""

import json
from dataclasses import replace
from typing import Any

from adamas.formats.native import network_json
from adamas.graph.products import as_sums_of_products
from adamas.graph.walk import topological
from adamas.nn.layers.normalization import KERAS_MOMENTUM
from adamas.nn.network import Network

# The rules for masks add none of these ops, except a linear `simple_rnn` and copies of an existing pool.
_LAYER_OPS = frozenset(
    {"conv2d", "max_pool2d", "average_pool2d", "batch_norm", "dropout", "simple_rnn", "gru", "lstm"}
    | {"relu", "elu", "tanh", "sigmoid", "softplus", "softmax", "erf", "exp", "log", "sqrt"}
)


def is_earlier_build(stored: Network, built: Network) -> bool:
    """Return whether `stored` is the network that the layers of `built` gave in version 3."""
    built = _without_batched_matmuls(built)
    old, new = (network_json.to_json(replace(network, frozen=frozenset())) for network in (stored, built))
    for node in new["nodes"]:
        if node.pop("warm_up", False):
            node["momentum"] = KERAS_MOMENTUM
    if built.records_masks and not stored.records_masks:
        return _without_masks(old) == _without_masks(new)
    return old == new


def as_first_imported(network: Network) -> Network:
    """Return an imported network without regularizers or constraints, as version 3 imported it."""
    plain = {weight: replace(weight, regularizer=None, constraint=None) for weight in network.weights}
    layers = (
        replace(each, weights=tuple(plain[w] for w in each.weights), losses=()) for each in network.layers
    )
    return replace(network, weights=tuple(plain.values()), layers=tuple(layers))


def _without_batched_matmuls(network: Network) -> Network:
    order = topological(network.values)
    new = dict(zip(order, as_sums_of_products(order), strict=True))
    outputs = (
        replace(port, value=new[port.value], mask=None if port.mask is None else new[port.mask])
        for port in network.outputs
    )
    return replace(
        network, outputs=tuple(outputs), layers=tuple(each.replaced(new) for each in network.layers)
    )


def _without_masks(network: dict[str, Any]) -> object:
    """Return the parts of a network's JSON that the rules for masks do not affect."""
    layer_nodes = {
        json.dumps(node | {"inputs": None, "given": None})
        for node in network["nodes"]
        if node["op"] in _LAYER_OPS and (node["op"], node.get("activation")) != ("simple_rnn", "linear")
    }
    output_names = [output["name"] for output in network["outputs"]]
    layers = [(layer["name"], layer["kind"], layer["weights"]) for layer in network["layers"]]
    return network["inputs"], network["weights"], output_names, layers, layer_nodes
