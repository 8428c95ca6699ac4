"""A network as JSON. Values are numbered: the inputs, then the weights, then the nodes."""

from collections.abc import Sequence
from typing import Any, TypeVar

from adamas.errors import AdamasError
from adamas.formats.untrusted import field, label, list_of
from adamas.formats.vocabulary import read_node, write_node
from adamas.graph.value import MAX_RANK, Shape
from adamas.graph.walk import topological
from adamas.nn.network import LayerRecord, Network, Port, Weight, input_value, weight_value

Item = TypeVar("Item")

MAX_ENTRIES = 20_000
"""Of nodes, of weights and of layers."""


def to_json(network: Network) -> dict[str, Any]:
    numbers = {
        value: n for n, value in enumerate([network.input, *(weight.value for weight in network.weights)])
    }
    nodes = []
    for value in topological([*(layer.output for layer in network.layers), network.output]):
        if value not in numbers:
            nodes.append(write_node(value, [numbers[source] for source in value.inputs]))
            numbers[value] = len(numbers)
    return {
        "inputs": [
            {"name": network.inputs[0].name, "shape": list(network.input.shape[1:]), "dtype": "float32"}
        ],
        "weights": [{"name": weight.name, "shape": list(weight.value.shape)} for weight in network.weights],
        "nodes": nodes,
        "outputs": [numbers[network.output]],
        "layers": [
            {
                "name": layer.name,
                "kind": layer.kind,
                "output": numbers[layer.output],
                "weights": [numbers[weight.value] - 1 for weight in layer.weights],
            }
            for layer in network.layers
        ],
    }


def from_json(record: object) -> Network:
    source = _only(list_of(record, "inputs", dict, MAX_ENTRIES), "input")
    if source.get("dtype") != "float32":
        raise AdamasError(f"an input must be float32, but is {repr(source.get('dtype'))[:60]}.")
    weights = tuple(
        Weight(label(weight, "name"), weight_value(number, _shape(weight)))
        for number, weight in enumerate(list_of(record, "weights", dict, MAX_ENTRIES))
    )
    values = [input_value(0, _shape(source)), *(weight.value for weight in weights)]
    for number, node in enumerate(list_of(record, "nodes", dict, MAX_ENTRIES)):
        try:
            values.append(read_node(node, [_pick(values, n) for n in list_of(node, "inputs", int, MAX_RANK)]))
        except AdamasError as error:
            raise AdamasError(f"in node {number}: {error}") from None

    output = _pick(values, _only(list_of(record, "outputs", int, MAX_ENTRIES), "output"))
    if not output.has_rows or output.dtype != "float32":
        raise AdamasError(f"the output must be float32 with a row for each input row, but is {output}.")
    layers = tuple(
        LayerRecord(
            label(layer, "name"),
            label(layer, "kind"),
            _pick(values, field(layer, "output", int)),
            tuple(_pick(weights, n) for n in list_of(layer, "weights", int, MAX_ENTRIES)),
        )
        for layer in list_of(record, "layers", dict, MAX_ENTRIES)
    )
    return Network((Port(label(source, "name"), values[0]),), (Port("output", output),), weights, layers)


def _shape(record: object) -> Shape:
    shape = tuple(list_of(record, "shape", int, MAX_RANK))
    if not all(0 < length < 2**31 for length in shape):
        raise AdamasError(f"each length in a shape must be from 1 to {2**31 - 1:,}, but one is not.")
    return shape


def _pick(items: Sequence[Item], number: int) -> Item:
    if not 0 <= number < len(items):
        raise AdamasError(f"it refers to number {number}, but only {len(items)} come before.")
    return items[number]


def _only(items: list[Item], what: str) -> Item:
    if len(items) != 1:
        raise AdamasError(f"a network has one {what}, but this has {len(items)}.")
    return items[0]
