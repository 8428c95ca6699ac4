"""A network as JSON. Values are numbered: the inputs, then the weights, then the nodes."""

from collections.abc import Sequence
from typing import Any, TypeVar

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.formats.native.shapes_json import shape_of, shape_to_json
from adamas.formats.native.vocabulary import Node, read_node, write_node
from adamas.graph.value import MAX_RANK, ROWS, UNKNOWN, Value
from adamas.graph.walk import topological
from adamas.nn.network import LayerRecord, Network, Port, Role, WeightSpec, input_value, weight_value
from adamas.untrusted import field, label, list_of, optional

Item = TypeVar("Item")

MAX_ENTRIES = 20_000
"""Of nodes, of weights and of layers."""


def to_json(network: Network) -> dict[str, Any]:
    given = [*(port.value for port in network.inputs), *(weight.value for weight in network.weights)]
    numbers = {value: n for n, value in enumerate(given)}
    nodes = []
    for value in topological(network.values):
        if value not in numbers:
            nodes.append(write_node(value, [numbers[source] for source in value.inputs]))
            numbers[value] = len(numbers)
    return {
        "inputs": [
            {"name": port.name, "shape": shape_to_json(port.value.shape[1:]), "dtype": "float32"}
            for port in network.inputs
        ],
        "weights": [
            {"name": w.name, "shape": list(w.value.shape), "role": w.role.value} for w in network.weights
        ],
        "nodes": nodes,
        "outputs": [
            {"name": p.name, "value": numbers[p.value], "mask": None if p.mask is None else numbers[p.mask]}
            for p in network.outputs
        ],
        "layers": [
            {
                "name": layer.name,
                "kind": layer.kind,
                "output": numbers[layer.output],
                "weights": [numbers[weight.value] - len(network.inputs) for weight in layer.weights],
                "frozen": layer.name in network.frozen,
            }
            | ({"within": layer.within} if layer.within else {})
            | ({"masks": [{"axis": a, "value": numbers[m]} for a, m in layer.masks]} if layer.masks else {})
            for layer in network.layers
        ],
    }


def graph_to_json(output: Value) -> list[Node]:
    """Any graph of a network's ops, in words that do not change between releases. Nothing reads it back."""
    numbers = {value: n for n, value in enumerate(topological([output]))}
    return [
        {"name": v.attrs["name"]} if v.op == "parameter" else write_node(v, [numbers[s] for s in v.inputs])
        for v in numbers
    ]


def from_json(record: object) -> Network:
    inputs = tuple(
        _input(number, each) for number, each in enumerate(list_of(record, "inputs", dict, MAX_ENTRIES))
    )
    weights = tuple(
        _weight(number, each) for number, each in enumerate(list_of(record, "weights", dict, MAX_ENTRIES))
    )
    values = [*(port.value for port in inputs), *(weight.value for weight in weights)]
    for number, node in enumerate(list_of(record, "nodes", dict, MAX_ENTRIES)):
        try:
            values.append(read_node(node, [_pick(values, n) for n in list_of(node, "inputs", int, MAX_RANK)]))
        except AdamasError as error:
            raise AdamasError(f"in node {number}: {error}") from None

    # In version 1, an output was only its value's number.
    ends = [{"name": "output", "value": n} if type(n) is int else n for n in field(record, "outputs", list)]
    outputs = tuple(
        _output(each, values) for each in list_of({"outputs": ends}, "outputs", dict, MAX_ENTRIES)
    )
    for what, ports in (("input", inputs), ("output", outputs)):
        if not ports or len({port.name for port in ports}) < len(ports):
            raise AdamasError(f"a network has at least one {what}, and each has a name of its own.")
    records = list_of(record, "layers", dict, MAX_ENTRIES)
    layers = tuple(_layer(layer, values, weights) for layer in records)
    frozen = frozenset(layer["name"] for layer in records if optional(layer, "frozen", bool))
    return Network(inputs, outputs, weights, layers, frozen)


def _input(number: int, record: dict[str, Any]) -> Port:
    if record.get("dtype") != "float32":
        raise AdamasError(f"an input must be float32, but is {repr(record.get('dtype'))[:60]}.")
    if UNKNOWN in (shape := shape_of(record))[1:]:
        raise AdamasError("only the first length of an input may be null.")
    return Port(label(record, "name"), input_value(number, shape))


def _weight(number: int, record: dict[str, Any]) -> WeightSpec:
    role = one_of(
        "role", (optional(record, "role", str) or "trained")[:60], {role.value: role for role in Role}
    )
    if UNKNOWN in (shape := shape_of(record)):
        raise AdamasError("no length of a weight may be null.")
    return WeightSpec(label(record, "name"), weight_value(number, shape), role)


def _layer(record: dict[str, Any], values: list[Value], weights: Sequence[WeightSpec]) -> LayerRecord:
    output, masks = _pick(values, field(record, "output", int)), {}
    for mask in list_of(record, "masks", dict, MAX_RANK) if "masks" in record else ():
        axis = field(mask, "axis", int)
        masks[axis] = _mask(values, field(mask, "value", int), output, axis)
    return LayerRecord(
        label(record, "name"),
        label(record, "kind"),
        output,
        tuple(_pick(weights, n) for n in list_of(record, "weights", int, MAX_ENTRIES)),
        optional(record, "within", str),
        tuple(masks.items()),
    )


def _output(record: dict[str, Any], values: list[Value]) -> Port:
    value = _pick(values, field(record, "value", int))
    if not value.has_rows or value.dtype != "float32":
        raise AdamasError(f"an output must be float32 with a row for each input row, but is {value}.")
    mask = None if (number := optional(record, "mask", int)) is None else _mask(values, number, value, 1)
    return Port(label(record, "name"), value, mask)


def _mask(values: list[Value], number: int, output: Value, axis: int) -> Value:
    mask = _pick(values, number)
    if mask.dtype != "bool" or not 0 < axis < output.ndim or mask.shape != (ROWS, output.shape[axis]):
        raise AdamasError(f"{mask} cannot be the mask of the output {output}.")
    return mask


def _pick(items: Sequence[Item], number: int) -> Item:
    if not 0 <= number < len(items):
        raise AdamasError(f"it refers to number {number}, but only {len(items)} come before.")
    return items[number]
