"""Building a `Network` from a Keras model, and checking that it gives what the model gives for a batch."""

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from keras.src import tree

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.native.network_json import round_trip
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.primitives import broadcast
from adamas.graph.value import Value, array_constant, cast, name_of
from adamas.graph.walk import dependents, topological
from adamas.nn.assembly import unique_names
from adamas.nn.network import LayerRecord, Network, Port, Role, WeightSpec, input_value, weight_value
from keras_adamas.src.conversion.batching import Batcher, with_rows
from keras_adamas.src.conversion.tracing import Inference, trace_inference

_ALONE = "An Adamas model computes each row alone."


def converted(model: Any, specs: Any) -> tuple[Network, list[Array]]:
    """Return the network that predicts as `model` does, and an array for each of its weights."""
    row = trace_inference(model, specs, rows=1)
    _refuse_mixed_rows(model, specs, row)
    network = round_trip(_network(model, specs, row))
    arrays = [_numbers(variable, value) for value, variable in row.variables.items() if _is_weight(value)]
    _compare_on_a_batch(trace_inference(model, specs, rows=2), network, arrays)
    return network, arrays


def _is_weight(value: Value) -> bool:
    """Weights are float32, so any other variable becomes a constant."""
    return value.dtype == "float32"


def _numbers(variable: Any, value: Value) -> Array:
    return np.array(variable.numpy(), value.dtype)


def _network(model: Any, specs: Any, row: Inference) -> Network:
    inputs = [
        Port(name, input_value(number, x.shape[1:]))
        for number, (name, x) in enumerate(zip(_input_names(specs), row.inputs, strict=True))
    ]
    parameters = {x: cast(port.value, x.dtype) for x, port in zip(row.inputs, inputs, strict=True)}
    for number, (value, variable) in enumerate(row.variables.items()):
        is_weight, numbers = _is_weight(value), _numbers(variable, value)
        parameters[value] = (
            weight_value(number, value.shape) if is_weight else array_constant(numbers, value.dtype)
        )
    batched = Batcher(parameters)

    calls = []
    for layer, output in row.calls:
        with _naming(layer):
            if batched(output).has_rows:
                calls.append((layer, batched(output)))
    values = [_output(y, batched(y)) for y in tree.flatten(row.outputs)]
    outputs = tuple(map(Port, _output_names(model, row.outputs), values))
    variables = {
        parameters[value]: variable for value, variable in row.variables.items() if _is_weight(value)
    }
    weights, layers = _weights_and_layers(variables, calls, (model, values[0]))
    return Network(tuple(inputs), outputs, weights, layers, name=model.name)


@contextmanager
def _naming(layer: Any) -> Iterator[None]:
    try:
        yield
    except AdamasError as error:
        raise AdamasError(f"In or before the layer {layer.name!r}: {error}") from None


def _output(old: Value, new: Value) -> Value:
    if old.shape[:1] != (1,):
        raise AdamasError(f"An output must have a row for each input row, but one row gives {old.shape}.")
    new = broadcast(new, with_rows(old.shape))
    return ops.cast(new, "bool") if new.dtype == "bool" else new


def _keys(structure: Any) -> list[str | None]:
    """Return, for each leaf, the keys that lead to it if any of them is a dictionary's."""
    paths = [path for path, _ in tree.flatten_with_path(structure)]
    return [".".join(map(str, p)) if any(isinstance(key, str) for key in p) else None for p in paths]


def _input_names(specs: Any) -> list[str]:
    """Keras numbers unnamed tensors across the whole process, so those names would not repeat."""
    names = [re.sub(r"^keras_tensor(_\d+)?$", "", spec.name or "") or "input" for spec in tree.flatten(specs)]
    return unique_names("inputs", list(zip(_keys(specs), names, strict=True)))


def _output_names(model: Any, outputs: Any) -> list[str]:
    keys = _keys(outputs)
    names = getattr(model, "output_names", None) or ["output"] * len(keys)
    return unique_names("outputs", list(zip(keys, names, strict=True)))


def _weights_and_layers(
    variables: dict[Value, Any], calls: list[tuple[Any, Value]], whole: tuple[Any, Value]
) -> tuple[tuple[WeightSpec, ...], tuple[LayerRecord, ...]]:
    """Give each variable to the first layer that has it. The `whole` model is a last layer, for the rest."""
    owners = {id(variable): layer for layer, _ in calls[::-1] for variable in layer.variables}
    if any(id(variable) not in owners for variable in variables.values()):
        calls = [*calls, whole]
    layers = {id(layer): layer for layer, _ in calls}
    names = dict(zip(layers, unique_names("layers", [(None, x.name) for x in layers.values()]), strict=True))

    owner_ids = [id(owners.get(id(variable), whole[0])) for variable in variables.values()]
    requests = [
        (None, f"{names[key]}/{variable.path.split(f'{layers[key].name}/')[-1].replace('/', '.')}")
        for key, variable in zip(owner_ids, variables.values(), strict=True)
    ]
    weights = tuple(
        WeightSpec(name, value, Role.TRAINED if variable.trainable else Role.FIXED)
        for name, (value, variable) in zip(unique_names("weights", requests), variables.items(), strict=True)
    )
    records = (
        LayerRecord(
            names[id(layer)],
            type(layer).__name__,
            output,
            tuple(weight for weight, key in zip(weights, owner_ids, strict=True) if key == id(layer)),
        )
        for layer, output in calls
    )
    return weights, tuple(records)


def _refuse_mixed_rows(model: Any, specs: Any, row: Inference) -> None:
    """Raise if an op reduces or pairs the rows of a batch, even where that seldom changes a result.

    The batch's length shares no factor with any other, so a value's size shows how often it has the rows.
    """
    sizes = {value.size for value in topological(tree.flatten(row.outputs))}
    rows = next(n for n in itertools.count(2) if all(math.gcd(n, size) == 1 for size in sizes))
    batch = trace_inference(model, specs, rows)
    order = topological(tree.flatten(batch.outputs))
    mixing = (v for v in dependents(order, batch.inputs) if v.size % rows or not v.size % rows**2)
    if mixed := dependents(order, mixing):
        where = next((f" in or before the layer {x.name!r}" for x, y in batch.calls if y in mixed), "")
        raise AdamasError(f"It mixes the rows of a batch{where}, as a sum over axis 0 does. {_ALONE}")


def _compare_on_a_batch(batch: Inference, network: Network, arrays: list[Array]) -> None:
    """Raise if a row's result depends on its place in the batch, on the batch's length or on other rows."""
    generator = np.random.default_rng(0)
    inputs = [generator.uniform(0, 2, x.shape).astype(x.dtype) for x in batch.inputs]  # Valid indices too.
    arguments = {name_of(value): _numbers(variable, value) for value, variable in batch.variables.items()}
    arguments |= zip(map(name_of, batch.inputs), inputs, strict=True)
    expected = interpret(expand(tree.flatten(batch.outputs), training=False), arguments)

    parameters = [*(port.value for port in network.inputs), *(weight.value for weight in network.weights)]
    arguments = dict(zip(map(name_of, parameters), [*inputs, *arrays], strict=True))
    results = interpret(expand((port.value for port in network.outputs), training=False), arguments, rows=2)
    for port, result, wanted in zip(network.outputs, results, expected, strict=True):
        margin = 1e-7 * np.abs(wanted[np.isfinite(wanted)], dtype=float).max(initial=0)
        if result.shape != wanted.shape or not np.allclose(result, wanted, 0, margin, equal_nan=True):
            raise AdamasError(f"Its output {port.name!r} is not the same for a row in a batch. {_ALONE}")
