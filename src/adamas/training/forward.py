"""Tracing a model's network on its weights: over a batch of data, or on a traced function's values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.formats.lengths import with_shapes
from adamas.graph import draws, ops, primitives
from adamas.graph.casts import is_implicit_cast
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY, expand, expand_for_training
from adamas.graph.ops.attention import ONLY_ZEROS
from adamas.graph.row_checks import PROBLEMS, checks_in, without_failed_rows
from adamas.graph.rows import with_row_count
from adamas.graph.value import ANY, ROWS, Shape, Value, as_float, cast, constant, name_of, parameter
from adamas.graph.walk import rewrite, substitute, topological
from adamas.nn.nested import MODEL
from adamas.nn.network import Network
from adamas.nn.user_code import outside_user_code
from adamas.nn.weights import weight_behind
from adamas.tracing.recorder import Recorder, active_recorder
from adamas.tracing.step import CompiledStep
from adamas.tracing.trace import Trace
from adamas.training.inputs.array_checks import row_shape_of
from adamas.training.inputs.indices import mask_inputs
from adamas.training.inputs.ports import arrays_per_port, check_row_counts, port_title
from adamas.training.inputs.spec import InputSpec, input_name
from adamas.training.losses.user_scores import PLACES
from adamas.training.model_state import ModelState

ORDER = parameter("order", (ROWS,), "int64")
"""In training, the index of each of a step's rows in the data's arrays."""


def trace_inference(
    trace: Trace, state: ModelState, network: Network, spec: InputSpec, outputs: Sequence[Value]
) -> list[Value]:
    """Return `outputs`, which are values of `network`, computed on consecutive rows of the data.

    A step that has random ops also needs the arrays of `InferenceNoise`.
    """
    if draws.found_in(outputs):
        trace.declare(RANDOM_KEY, FIRST_ROW, per_step=True)
    return _bind_parameters(trace, state, network, spec, expand(outputs, training=False), random_key=None)


class InferenceNoise:
    """The random numbers of one pass over some rows. They do not depend on how the rows are batched."""

    def __init__(self, state: ModelState, step: CompiledStep) -> None:
        self._batch = step.batch
        self._key = state.inference_keys.take() if name_of(RANDOM_KEY) in step.per_step else None

    def arrays(self, run: slice, first_row: int = 0) -> dict[str, Array]:
        """Return what the step needs for a run of the rows, which are numbered from `first_row`."""
        if self._key is None:
            return {}
        first_rows = (first_row + np.arange(run.start, run.stop, self._batch)).astype(np.uint32)
        return {name_of(RANDOM_KEY): self._key.repeat(len(first_rows)), name_of(FIRST_ROW): first_rows}


def trace_training(
    trace: Trace,
    state: ModelState,
    network: Network,
    spec: InputSpec,
    outputs: Sequence[Value],
    random_key: Value,
) -> tuple[list[Value], dict[Value, Value]]:
    """Return `outputs` as training computes them on the rows in `ORDER`, and the new running statistics."""
    values, statistics = _expanded_for_training(network, outputs)
    trace.declare(ORDER)
    trace.declare(FIRST_ROW, per_step=True)
    bound = _bind_parameters(trace, state, network, spec, [*values, *statistics.values()], random_key)
    return bound[: len(values)], dict(zip(statistics, bound[len(values) :], strict=True))


def _expanded_for_training(
    network: Network, outputs: Sequence[Value]
) -> tuple[list[Value], dict[Value, Value]]:
    # A model that is called several times updates its running statistics in the order of its calls.
    calls = [layer.output for layer in network.layers if layer.kind == MODEL]
    calls = list(filter(set(topological(outputs)).__contains__, calls)) if calls else []
    values, statistics = expand_for_training([*calls, *outputs], {w.value for w in network.frozen_weights})
    return values[len(calls) :], statistics


def _bind_parameters(
    trace: Trace,
    state: ModelState,
    network: Network,
    spec: InputSpec,
    outputs: Sequence[Value],
    random_key: Value | None,
) -> list[Value]:
    """Replace the graph's parameters with the model's weights, and with arrays of the user's own types."""
    bindings = {value: trace.read(weight) for value, weight in state.weight_of.items()}
    if random_key is not None:
        bindings[RANDOM_KEY] = random_key
    inputs = {
        port.value: (input_name(number), dtype)
        for number, (port, (_, dtype)) in enumerate(zip(network.inputs, spec.inputs, strict=True))
    }

    def rule(value: Value) -> Value:
        if value.op != "parameter" or not value.has_rows:
            weight = weight_behind(value)  # A loss may use any weight, or call another model.
            return bindings.get(value, value) if weight is None else trace.read(weight)
        name, dtype = inputs.get(value, (name_of(value), value.dtype))  # The others are targets and weights.
        if random_key is None or value == PLACES:
            return cast(trace.input(name, value.shape, dtype), value.dtype)
        table = trace.input(name, (ANY, *value.shape[1:]), dtype)
        return cast(primitives.gather(table, ORDER), value.dtype)

    return rewrite(without_failed_rows(outputs), rule)


def trace_call(
    trace: Trace, state: ModelState, x: Any, training: bool, network: Network | None = None
) -> list[Value]:
    """Return the outputs of `model(x)` in a traced function, where the number of rows is known.

    `network` may be a bucket, to run in place of the model's own.
    """
    network = network or state.network
    ports = network.inputs
    is_wrapped = isinstance(x, list | tuple) and len(x) == len(ports) == 1 and isinstance(x[0], Value)
    given = x if is_wrapped else arrays_per_port("x", x, ports)
    recorder = active_recorder()
    assert recorder is not None
    recorder.default_keys = recorder.default_keys or state.provenance.function_keys
    return _call(recorder, state, network, [as_float(each) for each in given], training)


@outside_user_code
def _call(
    recorder: Recorder, state: ModelState, network: Network, x: list[Value], training: bool
) -> list[Value]:
    trace, ports = recorder.trace, network.inputs
    rows: list[Shape] = []
    lacks_batch_axis = True
    for port, value in zip(ports, x, strict=True):
        row, is_one_row = row_shape_of(port_title("x", port, ports), value.shape, port.value.shape)
        rows.append(row)
        lacks_batch_axis &= is_one_row
    counts = [value.size // math.prod(row) for value, row in zip(x, rows, strict=True)]
    check_row_counts(ports, counts)
    network, count = with_shapes(network, tuple(rows)), counts[0]

    outputs = [port.value for port in network.outputs]
    wanted = [*outputs, *(_valid_indices(embedding) for embedding in network.embeddings)]
    first_loss = len(wanted)
    wanted += [ops.mean(loss) for loss in network.added_losses]
    # The model's random ops draw as the function's own do, so they count as no training step.
    found = draws.found_in(wanted, training=training)
    wanted = substitute(wanted, {value: recorder.draw(value.op, value.shape) for value in found})
    if training:
        values, statistics = _expanded_for_training(network, wanted)
    else:
        values, statistics = expand(wanted, training=False), {}
    checks = checks_in([*values, *statistics.values()])
    values += [*statistics.values(), *(check.inputs[0] for check in checks)]

    bindings = {value: trace.read(weight) for value, weight in state.weight_of.items()}
    masks = mask_inputs(network)
    for port, value, row in zip(network.inputs, x, rows, strict=True):
        bindings[port.value] = primitives.reshape(value, (count, *row))
        if port.value in masks and not is_implicit_cast(value):
            trace.require(~ops.equal(value, 0).all(), f"The mask {port.name!r} {ONLY_ZEROS}")
    if RANDOM_KEY in topological(values):
        (bindings[RANDOM_KEY],) = trace.tick(state.random_keys)
        bindings[FIRST_ROW] = constant(0, "uint32")
    values = with_row_count(values, bindings, count)

    for embedding, is_valid in zip(network.embeddings, values[len(outputs) :], strict=False):
        trace.require(is_valid, _index_error(state, embedding.inputs[0]))
    for check, is_valid in zip(checks, values[len(wanted) + len(statistics) :], strict=True):
        trace.require(is_valid, PROBLEMS[check.attrs["checks"]])
    for statistic, new in zip(statistics, values[len(wanted) :], strict=False):
        trace.assign(state.weight_of[statistic], new)
    outputs, recorder.added_losses[state] = values[: len(outputs)], values[first_loss : len(wanted)]
    return [primitives.reshape(value, value.shape[1:]) for value in outputs] if lacks_batch_axis else outputs


def _valid_indices(embedding: Value) -> Value:
    table, indices = embedding.inputs
    return (indices >= 0) & (indices < table.shape[0]) & ops.equal(indices, ops.floor(indices))


def _index_error(state: ModelState, table: Value) -> str:
    name = state.weight_of[table].name if table in state.weight_of else "the table"
    return (
        f"The model's input has an index that {name} lacks. It has {table.shape[0]} entries, for the whole "
        f"numbers 0 to {table.shape[0] - 1}. Is its input_dim one more than the largest index?"
    )
