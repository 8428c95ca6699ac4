"""Converting a network to JSON and back. Values are numbered: first the inputs, then weights, then nodes."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.formats.native.node_json import Node, array_name, read_node, read_shape, write_node, write_shape
from adamas.graph.casts import as_result
from adamas.graph.dtypes import promoted
from adamas.graph.value import MAX_RANK, ROWS, UNKNOWN, Shape, Value
from adamas.graph.walk import topological
from adamas.nn.network import (
    LayerRecord,
    Network,
    Port,
    Role,
    WeightSpec,
    any_weight,
    check_weight_function,
    input_value,
    weight_value,
)
from adamas.nn.scope import check_name
from adamas.untrusted import field, label, list_of, optional

Item = TypeVar("Item")

MAX_ENTRIES = 20_000
"""The most nodes, weights or layers that a file may list."""


def to_json(network: Network) -> dict[str, Any]:
    parameters = [*(port.value for port in network.inputs), *(weight.value for weight in network.weights)]
    numbers = {value: n for n, value in enumerate(parameters)}
    nodes = _write_nodes(network.values, numbers)
    return {
        "inputs": [
            {"name": port.name, "shape": write_shape(port.value.shape[1:]), "dtype": "float32"}
            for port in network.inputs
        ],
        "weights": list(map(_write_weight, network.weights)),
        "nodes": nodes,
        "outputs": [
            {"name": p.name, "value": numbers[p.value], "mask": None if p.mask is None else numbers[p.mask]}
            for p in network.outputs
        ],
        "layers": [_write_layer(layer, network, numbers) for layer in network.layers],
    } | ({"name": network.name} if network.name else {})


def _write_nodes(results: Sequence[Value], numbers: dict[Value, int]) -> list[Node]:
    """Return the nodes that compute `results` from the values in `numbers`, and number them there too."""
    nodes = []
    for value in topological(results):
        if value not in numbers:
            nodes.append(write_node(value, [numbers[source] for source in value.inputs]))
            numbers[value] = len(numbers)
    return nodes


def _write_weight(weight: WeightSpec) -> dict[str, Any]:
    """Return a weight's JSON. In its functions' nodes, value 0 is the weight and the last is the result."""
    shape = weight.value.shape
    record = {"name": weight.name, "shape": list(shape), "role": weight.role.value}
    functions = {"regularizer": weight.regularizer, "constraint": weight.constraint}
    return record | {
        key: _write_nodes([graph], {any_weight(shape): 0})
        for key, graph in functions.items()
        if graph is not None
    }


def _write_layer(layer: LayerRecord, network: Network, numbers: dict[Value, int]) -> dict[str, Any]:
    record = {
        "name": layer.name,
        "kind": layer.kind,
        "output": numbers[layer.output],
        "weights": [numbers[weight.value] - len(network.inputs) for weight in layer.weights],
        "frozen": layer.name in network.frozen,
    }
    if layer.within:
        record["within"] = layer.within
    if layer.masks:
        record["masks"] = [{"axis": axis, "value": numbers[mask]} for axis, mask in layer.masks]
    if layer.losses:
        record["losses"] = [numbers[loss] for loss in layer.losses]
        record["calls_add_loss"] = layer.calls_add_loss
    return record


def constant_arrays(network: Network) -> dict[str, NDArray[Any]]:
    """Return the tensors that the network's JSON names, which hold the numbers of its `array` ops."""
    functions = [f for w in network.weights for f in (w.regularizer, w.constraint) if f is not None]
    arrays = (value for value in topological([*network.values, *functions]) if value.op == "array")
    return {array_name(v): np.asarray(v.attrs["elements"].array, promoted([v.dtype])) for v in arrays}


def graph_to_json(output: Value) -> list[Node]:
    """Describe any graph of a network's ops in a form that is stable between releases, for fingerprints."""
    numbers = {value: n for n, value in enumerate(topological([output]))}
    return [
        {"name": v.attrs["name"]} if v.op == "parameter" else write_node(v, [numbers[s] for s in v.inputs])
        for v in numbers
    ]


def from_json(record: object, arrays: Mapping[str, NDArray[Any]]) -> Network:
    """Build the network that `record` describes, with its `constant_arrays`, and check every field of it."""

    def entries(name: str) -> list[dict[str, Any]]:
        return list_of(record, name, dict, MAX_ENTRIES)

    inputs = tuple(starmap(_read_input, enumerate(entries("inputs"))))
    reader = _NodeReader(arrays)
    weights = tuple(_read_weight(number, entry, reader) for number, entry in enumerate(entries("weights")))
    values = reader.read(entries("nodes"), [*(port.value for port in inputs), *(w.value for w in weights)])
    outputs = tuple(_read_output(entry, values) for entry in entries("outputs"))
    for what, ports in (("input", inputs), ("output", outputs)):
        if not ports or len({port.name for port in ports}) < len(ports):
            raise AdamasError(f"a network has at least one {what}, and each has a name of its own.")
    records = entries("layers")
    layers = tuple(_read_layer(layer, values, weights) for layer in records)
    frozen = frozenset(layer["name"] for layer in records if field(layer, "frozen", bool))
    check_name(name := optional(record, "name", str))
    return Network(inputs, outputs, weights, layers, frozen, name)


def round_trip(network: Network) -> Network:
    """Return an imported network with its weights numbered in order, or raise if no file could hold it."""
    return from_json(to_json(network), constant_arrays(network))


class _NodeReader:
    """Reads a file's graphs. Each array is read once, so that a small file cannot ask for many copies."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays
        self._constants: dict[str, Value] = {}

    def read(self, nodes: list[Node], values: list[Value]) -> list[Value]:
        """Append each node's value to `values`, which starts with the parameters, and return that list."""
        for number, node in enumerate(nodes):
            try:
                values.append(
                    self._read(node, [_pick(values, n) for n in list_of(node, "inputs", int, MAX_RANK)])
                )
            except AdamasError as error:
                raise AdamasError(f"in node {number}: {error}") from None
        return values

    def _read(self, node: Node, inputs: list[Value]) -> Value:
        if node.get("op") != "array":
            return read_node(node, inputs)
        if (name := field(node, "name", str)) not in self._constants:
            self._constants[name] = read_node(node | {"numbers": self._arrays.get(name)}, inputs)
        return self._constants[name]


def _read_input(number: int, record: dict[str, Any]) -> Port:
    if record.get("dtype") != "float32":
        raise AdamasError(f"an input must be float32, but is {repr(record.get('dtype'))[:60]}.")
    return Port(label(record, "name"), input_value(number, read_shape(record)))


def _read_weight(number: int, record: dict[str, Any], reader: _NodeReader) -> WeightSpec:
    role = one_of("role", field(record, "role", str)[:60], {role.value: role for role in Role})
    if UNKNOWN in (shape := read_shape(record)):
        raise AdamasError("no length of a weight may be null.")

    def function(key: str, result_shape: Shape) -> Value | None:
        if key not in record:
            return None
        result = reader.read(list_of(record, key, dict, MAX_ENTRIES), [any_weight(shape)])[-1]
        if (result.shape, result.dtype) != (result_shape, "float32"):
            raise AdamasError(f"{result} cannot be the {key} of a weight of shape {shape}.")
        return check_weight_function(key, result, shape)

    functions = function("regularizer", ()), function("constraint", shape)
    return WeightSpec(label(record, "name"), weight_value(number, shape), role, *functions)


def _read_layer(record: dict[str, Any], values: list[Value], weights: Sequence[WeightSpec]) -> LayerRecord:
    output = _pick(values, field(record, "output", int))
    masks = {}
    for mask in list_of(record, "masks", dict, MAX_RANK) if "masks" in record else ():
        axis = field(mask, "axis", int)
        masks[axis] = _read_mask(values, field(mask, "value", int), output, axis)
    numbers = list_of(record, "losses", int, MAX_ENTRIES) if "losses" in record else ()
    losses = tuple(_pick(values, number) for number in numbers)
    if any(loss.shape not in ((), (ROWS,)) or loss.dtype != "float32" for loss in losses):
        raise AdamasError("an added loss must be float32, with one number or one for each row.")
    return LayerRecord(
        label(record, "name"),
        label(record, "kind"),
        output,
        tuple(_pick(weights, n) for n in list_of(record, "weights", int, MAX_ENTRIES)),
        optional(record, "within", str),
        tuple(masks.items()),
        losses,
        record.get("calls_add_loss") is True,
    )


def _read_output(record: dict[str, Any], values: list[Value]) -> Port:
    value = _pick(values, field(record, "value", int))
    if not value.has_rows or as_result(value) != value:
        raise AdamasError(f"an output must be numbers, with a row for each input row, but is {value}.")
    mask_number = optional(record, "mask", int)
    mask = None if mask_number is None else _read_mask(values, mask_number, value, 1)
    return Port(label(record, "name"), value, mask)


def _read_mask(values: list[Value], number: int, output: Value, axis: int) -> Value:
    mask = _pick(values, number)
    if mask.dtype != "bool" or not 0 < axis < output.ndim or mask.shape != (ROWS, output.shape[axis]):
        raise AdamasError(f"{mask} cannot be the mask of the output {output}.")
    return mask


def _pick(items: Sequence[Item], number: int) -> Item:
    if not 0 <= number < len(items):
        raise AdamasError(f"it refers to number {number}, but only {len(items)} come before.")
    return items[number]
