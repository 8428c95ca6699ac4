"""Making a network of the layer calls between some inputs and outputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.value import Value, as_float, describe
from adamas.graph.walk import rewrite, topological
from adamas.nn import masks
from adamas.nn.initializers import Initializer
from adamas.nn.layer import STREAMS_PER_CALL, Declared, Layer, Scope, check_name
from adamas.nn.network import LayerRecord, Network, Port, WeightSpec, input_value, weight_value

Ports = Value | Sequence[Value] | Mapping[str, Value]

_MOST_CALLS = 1 << 20  # A call's streams are this far apart.


@dataclass(frozen=True)
class Built:
    network: Network
    initializers: list[Initializer]
    """For each weight."""
    names: Mapping[int, str]
    """Of each layer, by the `id` of its object."""
    layers: tuple[Layer, ...]
    """Whoever keeps `names` must keep these, or their ids could be used again."""


def stack(layers: Sequence[Value | Layer]) -> Built:
    """The network that applies `layers` in turn."""
    if not isinstance(layers, Sequence) or not layers or not _is_input(x := layers[0]):
        raise AdamasError("A Sequential model takes a list of layers that starts with Input(shape).")
    assert isinstance(x, Value)
    source = x
    for number, layer in enumerate(layers[1:], 1):
        if not isinstance(layer, Layer):
            raise AdamasError(f"Item {number} of the list is not one of Adamas's layers, but {layer!r}.")
        try:
            x = layer(x)
        except AdamasError as error:
            raise AdamasError(f"Layer {number} of the list: {error}") from error.__cause__
        if not isinstance(x, Value):
            raise AdamasError(f"Layer {number} of the list gives several values. Use Model for that.")
    return assemble(source, x)


def assemble(inputs: Ports, outputs: Ports) -> Built:
    sources, results = _listed("inputs", inputs), _listed("outputs", outputs)
    ends = [value for _, value in results]
    order = topological(ends)
    _check_inputs([value for _, value in sources], order)

    calls: dict[str, list[Value]] = {}
    for call in _in_keras_order(order, ends):
        calls.setdefault(call.attrs["scope"]._key, []).append(call)
    scopes: list[Scope] = [own[0].attrs["scope"] for own in calls.values()]
    names = dict(
        zip(calls, _distinct("layers", [(s._layer.name, _stem(s._layer)) for s in scopes]), strict=True)
    )

    final = {value: input_value(number, value.shape[1:]) for number, (_, value) in enumerate(sources)}
    initializers: list[Initializer] = []
    weights: dict[str, list[WeightSpec]] = {key: [] for key in calls}
    for key, own in calls.items():
        for declared in _weights_of(own, names[key]).values():
            final[declared.value] = weight_value(len(initializers), declared.value.shape)
            weights[key].append(
                WeightSpec(f"{names[key]}/{declared.name}", final[declared.value], declared.role)
            )
            initializers.append(declared.start)

    uses = list(dict.fromkeys(call for call in order if call.op == "call"))
    resolved = {value: _output(value) for value in ends}
    wanted = [*(v for each in resolved.values() for v in (each.value, *each.masks.values())), *uses]
    wanted += [mask for call in uses for mask in masks.resolve(call).masks.values()]
    plain = dict(zip(wanted, _unwrapped(wanted, final, uses), strict=True))

    def stem(value: Value) -> str:
        return names[value.attrs["scope"]._key] if value.op == "call" else "output"

    def record(call: Value) -> LayerRecord:
        scope: Scope = call.attrs["scope"]
        name, within = names[scope._key], names.get(scope._outer._key) if scope._outer else None
        kind, own = type(scope._layer).__name__, tuple(weights[scope._key])
        padded = tuple((axis, plain[mask]) for axis, mask in masks.resolve(call).masks.items())
        return LayerRecord(name, kind, plain[call], own, within, padded)

    def port(name: str, value: Value) -> Port:
        output = resolved[value]
        return Port(name, plain[output.value], plain[output.masks[1]] if output.masks else None)

    input_names = _distinct("inputs", [(key or value.attrs["title"], "input") for key, value in sources])
    output_names = _distinct("outputs", [(key, stem(value)) for key, value in results])
    network = Network(
        tuple(Port(name, final[value]) for name, (_, value) in zip(input_names, sources, strict=True)),
        tuple(map(port, output_names, ends)),
        tuple(weight for own in weights.values() for weight in own),
        tuple(record(call) for own in calls.values() for call in own),
    )
    frozen = network.with_parts(names[scope._key] for scope in scopes if not scope._layer.trainable)
    network = replace(network, frozen=frozen)
    layers = tuple(scope._layer for scope in scopes)
    return Built(network, initializers, dict(zip(map(id, layers), names.values(), strict=True)), layers)


def _output(value: Value) -> masks.Masked:
    output = masks.resolve(as_float(value))
    if axes := output.masks.keys() - {1}:
        raise AdamasError(
            f"The output of shape {describe(value.shape)} is padded along axis {min(axes)}, but a loss can "
            f"leave padding out only along axis 1. Transpose the time axis there. {masks.WAY_OUT}"
        )
    return output


def _is_input(value: object) -> bool:
    return isinstance(value, Value) and value.op == "parameter" and "title" in value.attrs


def _listed(what: str, ports: object) -> list[tuple[str | None, Value]]:
    values = ports if isinstance(ports, list | tuple) else [ports]
    listed: list[Any] = (
        list(ports.items()) if isinstance(ports, Mapping) else [(None, value) for value in values]
    )
    if not listed or not all(isinstance(value, Value) and value.has_rows for _, value in listed):
        raise AdamasError(
            f"A model's {what} must be a value from an Input or a layer, or a list or dictionary of them, "
            f"but are {repr(ports)[:80]}."
        )
    for key, _ in listed:
        check_name(key)
    return listed


def _check_inputs(inputs: list[Value], order: list[Value]) -> None:
    def title(value: Value) -> str:
        return f"Input {value.attrs['title'] or ''} of shape {describe(value.shape)}".replace("  ", " ")

    for number, value in enumerate(inputs):
        if not _is_input(value):
            raise AdamasError(f"Input {number} of the model must come straight from Input(shape).")
        if value in inputs[:number]:
            raise AdamasError(f"The {title(value)} stands twice among the model's inputs.")
        if value not in order:
            raise AdamasError(f"No output depends on the {title(value)}. Use it, or leave it out.")
    for value in filter(_is_input, order):
        if value not in inputs:
            raise AdamasError(f"The outputs depend on an {title(value)}, which is not among the inputs.")


def _in_keras_order(order: list[Value], outputs: list[Value]) -> list[Value]:
    """One node of each call: the furthest from the outputs first, and else as a walk from them meets them.

    A layer that another one calls comes after it. That is the order of Keras's weights.
    """

    def sources(value: Value) -> tuple[Value, ...]:
        return value.inputs[: value.attrs["sources"]] if value.op == "call" else value.inputs

    def owner(value: Value) -> object:
        return value.attrs["scope"]._key if value.op == "call" else value

    met: dict[Value, int] = {}
    pending = outputs[::-1]
    while pending:
        if (value := pending.pop()) not in met:
            met[value] = len(met)
            pending += sources(value)[::-1]
    depths: dict[object, int] = {}
    for value in filter(met.__contains__, reversed(order)):
        depth = depths[owner(value)] = max(depths.get(value, 0), depths.get(owner(value), 0))
        for source in sources(value):
            depths[source] = max(depths.get(source, 0), depth + 1)

    calls: dict[Scope, Value] = {}
    for call in sorted((v for v in met if v.op == "call"), key=lambda v: (-depths[owner(v)], met[v])):
        within = topological(call.inputs, stop=met.__contains__)
        for each in (call, *(v for v in within if v.op == "call" and v not in met)):
            calls.setdefault(each.attrs["scope"], each)
    return list(calls.values())


def _weights_of(calls: list[Value], layer: str) -> dict[str, Declared]:
    weights: dict[str, Declared] = {}
    for call in calls:
        for name, declared in call.attrs["scope"]._weights.items():
            if (shape := weights.setdefault(name, declared).value.shape) != declared.value.shape:
                given = (describe(each.inputs[0].shape) for each in (calls[0], call))
                raise AdamasError(
                    f"The layer {layer!r} is shared by inputs of shapes {' and '.join(given)}, for which its "
                    f"{name} would have shapes {shape} and {declared.value.shape}. Use two layers."
                )
    return weights


def _unwrapped(values: list[Value], final: Mapping[Value, Value], uses: list[Value]) -> list[Value]:
    """With no trace of how the graph was made, so that equal networks are equal."""
    numbers = {serial: n for n, serial in enumerate(dict.fromkeys(v.attrs["scope"]._serial for v in uses), 1)}

    def rule(value: Value) -> Value:
        if value.op == "call":
            return value.inputs[value.attrs["sources"]]  # type: ignore[no-any-return]
        if value.op == "masked":
            return value.inputs[0]
        if value.op == "parameter":
            return final[value]
        if value.op == "reshape":
            return primitives.reshape(value.inputs[0], value.shape)
        if "stream" in value.attrs:
            serial, own = divmod(value.attrs["stream"], STREAMS_PER_CALL)
            attrs = {**value.attrs, "stream": numbers[serial] + own * _MOST_CALLS}
            return Value(value.op, value.inputs, value.shape, value.dtype, **attrs)
        return value

    return rewrite(values, rule)


def _stem(layer: Layer) -> str:
    """Like Keras's: dense, max_pooling2d, simple_rnn."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__).lower()


def _distinct(what: str, wishes: Iterable[tuple[str | None, str]]) -> list[str]:
    """For each, its own name, or else its stem with a number if need be: dense, dense_1."""
    wishes = list(wishes)
    taken: set[str] = set()
    for name in (own for own, _ in wishes if own):
        if name in taken:
            raise AdamasError(f"Two {what} are named {name!r}. Names must differ.")
        taken.add(name)
    counts: dict[str, int] = {}
    names = []
    for own, stem in wishes:
        name = own or ""
        while not name:
            counts[stem] = counts.get(stem, -1) + 1
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            name = "" if name in taken else name
        taken.add(name)
        names.append(name)
    return names
