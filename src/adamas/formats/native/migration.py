"""Recognizing that a checkpoint of version 3 holds the network that a program has built.

Version 3 had another default momentum and other rules for masks, and wrote a product of stacks as a sum.
Its importers used other ops for many layers, and dropped regularizers and constraints. The same program
therefore gives a different graph, and a fit that resumes such a file must go on with the stored one.
"""

import json
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Any

from adamas.formats.native import network_json
from adamas.graph.products import as_sums_of_products
from adamas.graph.walk import topological
from adamas.nn.layers.normalization import KERAS_MOMENTUM
from adamas.nn.network import Network, Role

# The rules for masks add none of these ops, except a linear `simple_rnn` and copies of an existing pool.
_LAYER_OPS = frozenset(
    {"conv2d", "max_pool2d", "average_pool2d", "batch_norm", "dropout", "simple_rnn", "gru", "lstm"}
    | {"relu", "elu", "tanh", "sigmoid", "softplus", "softmax", "erf", "exp", "log", "sqrt"}
)
# Both versions of the importers give these ops for the same layers.
_IMPORTED_OPS = frozenset({"batch_norm", "simple_rnn", "gru", "lstm", "relu", "elu", "tanh", "sigmoid"})


def is_earlier_build(stored: Network, built: Network, imported: AbstractSet[str]) -> bool:
    """Return whether `stored` is the network that the layers of `built` gave in version 3.

    `imported` names the layers that come from another library's file.
    """
    if imported:
        head = set(built.layer_names) - imported
        return _outline(stored, head) == _outline(built, head)
    built = _without_batched_matmuls(built)
    old, new = (network_json.to_json(replace(network, frozen=frozenset())) for network in (stored, built))
    for node in new["nodes"]:
        if node.pop("warm_up", False):
            node["momentum"] = KERAS_MOMENTUM
    if built.records_masks and not stored.records_masks:
        return _without_masks(old) == _without_masks(new)
    return old == new


def _outline(network: Network, head: AbstractSet[str]) -> object:
    """Return what no importer's version affects. `head` names the layers that were added after importing.

    Importers differ in the layers without weights, in the fixed weights, and in the layouts of the others.
    """
    base = set(topological(layer.output for layer in network.layers if layer.name not in head))
    values = topological(port.value for port in network.outputs)
    base_ops = {value.op for value in values if value in base} & _IMPORTED_OPS
    head_ops = [(v.op, v.shape, v.attrs.get("rate")) for v in values if v not in base and v.op in _LAYER_OPS]
    weights = [
        (weight.name, sorted(weight.value.shape))
        for weight in network.weights
        if weight.role in (Role.TRAINED, Role.SPARSE)
    ]
    head_layers = [
        (layer.name, layer.kind, [(w.regularizer, w.constraint) for w in layer.weights])
        for layer in network.layers
        if layer.name in head
    ]
    outputs = [(port.name, port.value.shape) for port in network.outputs]
    return network.inputs, outputs, weights, base_ops, head_layers, head_ops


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
