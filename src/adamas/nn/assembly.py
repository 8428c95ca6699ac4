"""Turning the layer calls between some inputs and outputs into a `Network`.

Assembly names the layers and numbers the weights as Keras does, and strips the `call` and `masked` nodes, so
that two programs that build the same layers get equal networks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import draws, primitives
from adamas.graph.casts import as_result
from adamas.graph.value import IN_USER_CODE, Value, as_float, describe
from adamas.graph.walk import rewrite, topological
from adamas.nn import masks
from adamas.nn.initializers import Initializer
from adamas.nn.layer import Layer, input_like, is_batch, is_layer
from adamas.nn.nested import name_parts
from adamas.nn.network import LayerRecord, Network, Port, input_value
from adamas.nn.scope import STREAMS_PER_CALL, LayerCall, check_name
from adamas.nn.weight_table import WeightTable
from adamas.nn.weights import Weight

Ports = Value | Sequence[Value] | Mapping[str, Value]
"""A model's inputs or outputs: one value, a list, or a dictionary by name."""

STREAM_STRIDE = 1 << 20
"""In a network, stream `i` of call `n` has the number `n + i * STREAM_STRIDE`."""


@dataclass(frozen=True)
class BuiltNetwork:
    """A new network, with what a model needs from the layer objects that it was made of."""

    network: Network
    sources: list[Initializer | Weight]
    """For each weight, its initializer, or the `Weight` that it shares."""
    layers: tuple[tuple[Any, str], ...]
    """The layer objects and the nested models, with their names."""
    layer_calls: tuple[list[Value], list[Value]] | None = None
    """The inputs and the outputs as they were given, with the calls between them."""


def stack(layers: Sequence[Any]) -> BuiltNetwork:
    """Build the network that applies a list of layers in turn to the `Input` or the model at its start."""
    first = layers[0] if isinstance(layers, Sequence) and layers else None
    if is_layer(first) and not isinstance(first, Layer):
        inputs = {name: input_like(shape) for name, shape in layers[0]._row_shapes().items()}
        return assemble(inputs, in_turn(layers, inputs, first_number=0))
    if not _is_input(first):
        raise AdamasError("A Sequential model takes a list of layers that starts with Input(shape).")
    return assemble(layers[0], in_turn(layers[1:], layers[0]))


def in_turn(layers: Sequence[Any], x: Any, first_number: int = 1) -> Value:
    """Apply each layer to the result of the one before."""
    for number, layer in enumerate(layers, first_number):
        if not is_layer(layer):
            raise AdamasError(f"Item {number} of the list is not one of Adamas's layers, but {layer!r}.")
        try:
            x = layer(x)
        except AdamasError as error:
            raise AdamasError(f"Layer {number} of the list: {error}") from error.__cause__
        if not isinstance(x, Value):
            raise AdamasError(f"Layer {number} of the list gives several values. Use Model for that.")
    result: Value = x
    return result


def assemble(inputs: Ports, outputs: Ports) -> BuiltNetwork:
    """Build the network that computes `outputs` from `inputs`."""
    if IN_USER_CODE.get():
        raise AdamasError(
            "A model that is made inside a layer's build or a loss would have new weights at each call. "
            "Make it beforehand, such as in the layer's __init__."
        )
    input_keys, input_values = _keys_and_values("inputs", inputs)
    output_keys, output_values = _keys_and_values("outputs", outputs)
    order = topological(output_values)
    _check_inputs(input_values, order)

    layers = _Layers(order, output_values)
    masked_outputs = [_masked_output(value) for value in output_values]
    needed = [value for output in masked_outputs for value in (output.value, *output.masks.values())]
    parameters = {value: input_value(number, value.shape[1:]) for number, value in enumerate(input_values)}

    def final_parameter(value: Value) -> Value:
        return parameters[value] if value in parameters else layers.weights.spec_of(value).value

    plain = _strip_wrappers([*needed, *layers.values()], final_parameter, layers.call_nodes)
    titles = [key or value.attrs["title"] for key, value in zip(input_keys, input_values, strict=True)]
    input_names = unique_names("inputs", [(title, "input") for title in titles])
    last_layers = [layers.names[_call(y).key] if y.op == "call" else "output" for y in output_values]
    output_names = unique_names("outputs", list(zip(output_keys, last_layers, strict=True)))
    network = Network(
        tuple(Port(name, parameters[value]) for name, value in zip(input_names, input_values, strict=True)),
        tuple(
            Port(name, plain[output.value], plain[output.masks[1]] if output.masks else None)
            for name, output in zip(output_names, masked_outputs, strict=True)
        ),
        tuple(layers.weights.specs),
        layers.records(plain),
    )
    if frozen := network.with_parts(layers.untrainable()):
        network = replace(network, frozen=frozen)
    return BuiltNetwork(network, layers.weights.sources, layers.objects(), (input_values, output_values))


class _Layers:
    """The layers that a graph calls, with their names and weights. Each is known by its sharing key."""

    def __init__(self, order: list[Value], outputs: list[Value]) -> None:
        self.call_nodes = [value for value in order if value.op == "call"]
        self._nodes: dict[str, list[Value]] = defaultdict(list)
        for node in _calls_in_keras_order(order, outputs):
            self._nodes[_call(node).key].append(node)
        first_calls = {key: _call(nodes[0]) for key, nodes in self._nodes.items()}
        self._layers: dict[str, Layer] = {key: call.layer for key, call in first_calls.items()}
        self._nested = {key: call.nested for key, call in first_calls.items() if call.nested}
        for key in self._nested:  # A model's calls update its running statistics in the order they were made.
            self._nodes[key].sort(key=lambda node: _call(node).number)

        requests = [(layer.name, _default_name(layer)) for layer in self._layers.values()]
        reserved = {name for call in self._nested.values() for name in call.names}
        self.names = dict(zip(self._layers, unique_names("layers", requests, reserved), strict=True))
        self._taken = set(self.names.values())
        self._parts = {
            key: name_parts(call, self.names[key], self._taken) for key, call in self._nested.items()
        }
        self.weights = WeightTable(self._nodes, self.names, self._parts, order)
        self._masks = {node: masks.resolve(node).masks for node in self.call_nodes}
        self._uses = {spec: masks.resolve(as_float(y)) for spec, y in self.weights.between_layers.items()}

    def values(self) -> Iterator[Value]:
        """Yield every value that the records refer to."""
        for node, by_axis in self._masks.items():
            call = _call(node)
            yield from (node, *by_axis.values(), *call.losses, *(call.nested.values if call.nested else ()))
        for use in self._uses.values():
            yield from (use.value, *use.masks.values())

    def records(self, plain: Mapping[Value, Value]) -> tuple[LayerRecord, ...]:
        """Return the records of all calls, given the final form of each of `values`."""
        records = [
            each for nodes in self._nodes.values() for node in nodes for each in self._records_of(node)
        ]
        requests = [(None, spec.name.replace("/", ".")) for spec in self._uses]
        names = unique_names("layers", requests, self._taken)
        for name, (spec, use) in zip(names, self._uses.items(), strict=True):  # A record lets it be frozen.
            records.append(LayerRecord(name, "Weight", use.value, (spec,), masks=tuple(use.masks.items())))
        if any(call.hides_masks for call in self._nested.values()):  # All layers record their masks, or none.
            records = [replace(record, masks=()) for record in records]
        return tuple(record.replaced(plain) for record in records)

    def _records_of(self, node: Value) -> Iterator[LayerRecord]:
        call = _call(node)
        within = self.names.get(call.outer.key) if call.outer else None
        if call.nested:
            for part in call.nested.renamed(self._parts[call.key], within, call.losses):
                yield replace(part, weights=tuple(self.weights.spec_of(spec.value) for spec in part.weights))
        else:
            name, weights = self.names[call.key], self.weights.of_layer[call.key]
            own_masks = tuple(self._masks[node].items())
            record = LayerRecord(name, call.layer._kind, node, weights, within, own_masks, tuple(call.losses))
            yield replace(record, calls_add_loss=call.calls_add_loss)

    def untrainable(self) -> list[str]:
        return [self.names[key] for key, layer in self._layers.items() if not layer.trainable]

    def objects(self) -> tuple[tuple[Any, str], ...]:
        """Return the layer objects, and then the nested models and theirs, with their names."""
        own = [(layer, self.names[key]) for key, layer in self._layers.items() if key not in self._nested]
        for key, call in self._nested.items():
            own += [(each, self._parts[key][name]) for each, name in call.objects]
        return tuple(own)


def unique_names(
    what: str, requests: Sequence[tuple[str | None, str]], reserved: Set[str] = frozenset()
) -> list[str]:
    """Return a name for each pair of a chosen name, which may be None, and a default.

    Chosen names are kept, and must differ. Defaults get a number where needed: dense, dense_1, dense_2.
    They also avoid the `reserved` names. `what` is the plural of what is being named, for the error message.
    """
    taken: set[str] = set()
    for chosen in (chosen for chosen, _ in requests if chosen):
        if chosen in taken:
            raise AdamasError(f"Two {what} are named {chosen!r}. Names must differ.")
        taken.add(chosen)
    counts: Counter[str] = Counter()

    def numbered(default: str) -> str:
        while True:
            name = f"{default}_{counts[default]}" if counts[default] else default
            counts[default] += 1
            if name not in taken and name not in reserved:
                taken.add(name)
                return name

    return [chosen or numbered(default) for chosen, default in requests]


def _default_name(layer: Layer) -> str:
    """Return the class's name in snake case, as Keras does: dense, conv2d_transpose, simple_rnn."""
    kind = layer._kind
    if type(layer).__module__.startswith("adamas."):  # Checkpoints hold users' own classes without this rule.
        kind = re.sub("(?<=[A-Z])(?=[A-Z][a-z])", "_", kind)
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", kind).lower()


def _call(node: Value) -> LayerCall:
    """Return the record that a `call` node carries."""
    call: LayerCall = node.attrs["call"]
    return call


def _is_input(value: object) -> bool:
    return isinstance(value, Value) and value.op == "parameter" and "title" in value.attrs


def _keys_and_values(what: str, ports: Any) -> tuple[list[str | None], list[Value]]:
    """Return a model's inputs or outputs as a list, and their keys, which only a dictionary has."""
    if isinstance(ports, Mapping):
        keys, values = list(ports), list(ports.values())
    else:
        values = list(ports) if isinstance(ports, list | tuple) else [ports]
        keys = [None] * len(values)
    if not values or not all(map(is_batch, values)):
        raise AdamasError(
            f"A model's {what} must be a value from an Input or a layer, or a list or dictionary of them, "
            f"but are {repr(ports)[:80]}."
        )
    for key in keys:
        check_name(key)
    return keys, values


def _check_inputs(inputs: list[Value], order: list[Value]) -> None:
    """Raise unless `inputs` are exactly the Inputs that the graph in `order` reads."""

    def title(value: Value) -> str:
        return f"Input {value.attrs['title'] or ''} of shape {describe(value.shape)}".replace("  ", " ")

    used = list(filter(_is_input, order))
    for number, value in enumerate(inputs):
        if not _is_input(value):
            raise AdamasError(f"Input {number} of the model must come straight from Input(shape).")
        if value in inputs[:number]:
            raise AdamasError(f"The {title(value)} stands twice among the model's inputs.")
        if value not in used:
            raise AdamasError(f"No output depends on the {title(value)}. Use it, or leave it out.")
    for value in used:
        if value not in inputs:
            raise AdamasError(f"The outputs depend on an {title(value)}, which is not among the inputs.")


def _masked_output(value: Value) -> masks.Masked:
    """Return an output with its mask, which is along axis 1 unless it holds pairs of steps."""
    output = masks.resolve(as_result(value))
    if axes := output.masks.keys() - {1}:
        are_pairs = len(output.masks) > 1
        if are_pairs or any(source.op == "attention_weights" for source in topological([output.value])):
            return output.as_output()
        raise AdamasError(
            f"The output of shape {describe(value.shape)} is padded along axis {min(axes)}, but a loss can "
            f"leave padding out only along axis 1. Transpose the time axis there. {masks.OWN_MASK_HINT}"
        )
    return output


def _calls_in_keras_order(order: list[Value], outputs: list[Value]) -> list[Value]:
    """Return one node of each call, in the order in which Keras lists layers and so their weights.

    Layers that are furthest from the outputs come first. Ties go to the layer that a depth-first walk from
    the outputs meets first. A layer that another's `build` calls comes straight after that one.
    """

    def top_level_inputs(value: Value) -> tuple[Value, ...]:
        return value.inputs[: value.attrs["input_count"]] if value.op == "call" else value.inputs

    def layer_or_op(value: Value) -> object:
        return _call(value).key if value.op == "call" else value

    visit_index: dict[Value, int] = {}
    pending = outputs[::-1]
    while pending:
        value = pending.pop()
        if value not in visit_index:
            visit_index[value] = len(visit_index)
            pending += top_level_inputs(value)[::-1]

    # A layer that is called several times has the greatest depth of its calls.
    depths: dict[object, int] = defaultdict(int)
    for value in reversed(order):
        if value in visit_index:
            depth = depths[layer_or_op(value)] = max(depths[value], depths[layer_or_op(value)])
            for source in top_level_inputs(value):
                depths[source] = max(depths[source], depth + 1)

    top_level = [value for value in visit_index if value.op == "call"]
    top_level.sort(key=lambda node: (-depths[layer_or_op(node)], visit_index[node]))
    nodes: dict[LayerCall, Value] = {}
    seen = set(visit_index)
    for node in top_level:
        nodes.setdefault(_call(node), node)
        inside = [value for value in topological(node.inputs, stop=seen.__contains__) if value not in seen]
        seen.update(inside)
        for inner in inside:
            if inner.op == "call":
                nodes.setdefault(_call(inner), inner)
    return list(nodes.values())


def _strip_wrappers(
    values: list[Value], final_parameter: Callable[[Value], Value], call_nodes: list[Value]
) -> dict[Value, Value]:
    """Map each value to its final form: no wrapper nodes, and parameters and streams numbered in order."""
    call_numbers = dict.fromkeys(_call(node).number for node in call_nodes)
    positions = {number: position for position, number in enumerate(call_numbers, 1)}

    def strip(value: Value) -> Value:
        if value.op == "call":
            result: Value = value.inputs[value.attrs["input_count"]]
            return result
        if value.op == "masked":
            return value.inputs[0]
        if value.op == "parameter":
            return final_parameter(value)
        if value.op == "reshape":  # Two reshapes that a wrapper kept apart can merge.
            return primitives.reshape(value.inputs[0], value.shape)
        if value.attrs.get("stream", -1) >= 0:
            call_number, index = divmod(value.attrs["stream"], STREAMS_PER_CALL)
            return with_stream(value, positions[call_number] + index * STREAM_STRIDE)
        return value

    return dict(zip(values, draws.numbered(rewrite(values, strip), len(positions) + 1), strict=True))


def with_stream(value: Value, stream: int) -> Value:
    """Return a copy of a random op that draws from another stream."""
    return Value(value.op, value.inputs, value.shape, value.dtype, **{**value.attrs, "stream": stream})
