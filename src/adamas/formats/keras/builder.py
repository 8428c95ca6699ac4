"""Building a network by calling the layers of a parsed model in turn.

Masks travel by the rules of the version of Keras that wrote the file, since versions differ.
"""

import graphlib
import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import integers, result_types
from adamas.formats.keras.call_order import in_keras_order
from adamas.formats.keras.calls import KerasCall, KerasTensor, LayerWeights, MaskHandling
from adamas.formats.keras.compatibility import CompatibilityReport, printable
from adamas.formats.keras.connections import TensorReference, flatten, map_leaves
from adamas.formats.keras.container import Version
from adamas.formats.keras.layer_tree import KerasLayer
from adamas.formats.keras.layers import attention, merging, recurrent
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.graph import ops
from adamas.graph.batch_norm import with_running_statistics
from adamas.graph.value import Value, as_float, describe
from adamas.graph.walk import topological
from adamas.nn.assembly import unique_names
from adamas.nn.layer import Input
from adamas.nn.layers.time_distributed import unrolled_steps
from adamas.nn.masks import covers
from adamas.nn.network import LayerRecord, Network, Port, input_value

Outputs = list[KerasTensor] | None
"""A call's outputs, or None after a refused layer. Other branches are still built, to report theirs too."""


class NetworkBuilder:
    """Builds one network. `time_axes` always counts the TimeDistributed layers around a call."""

    def __init__(self, version: Version, report: CompatibilityReport) -> None:
        self._version = version
        self._report = report
        self._weights: dict[KerasLayer, LayerWeights] = {}
        self._results: dict[KerasLayer, list[tuple[Value, list[Value]]]] = defaultdict(list)
        """The first output, and the added losses, of each call of a layer."""
        self._call_numbers = itertools.count(1)
        self._is_inference = False
        """Whether the current call is inside one with `training=False`."""
        self._erased: set[object] = set()
        """The identities of the tensors whose masks an attention layer has taken off."""

    def build(self, model: KerasLayer) -> tuple[Network, dict[KerasLayer, LayerWeights]]:
        """Return the network, and the weights of each layer in the network's order."""
        declared = _declared_inputs(model)
        tensors = [self._input(number, *declaration) for number, declaration in enumerate(declared)]
        inputs = [tensor for tensor in tensors if tensor]
        outputs = self._call_children(model, inputs, 0) if len(inputs) == len(tensors) else None
        self._report.raise_if_refused()
        assert outputs is not None
        outputs = list(map(self._without_erased_mask, outputs))
        layers = list(model.walk())[1:]
        weights = {layer: self._weights[layer] for layer in layers if layer in self._weights}
        parents = {child: layer.name for layer in layers for child in layer.children}
        records = []
        for layer in layers:
            layer_weights = weights.get(layer.original or layer)
            specs = tuple(layer_weights.weights.values()) if layer_weights else ()
            for output, losses in self._results[layer]:
                record = LayerRecord(layer.name, layer.class_name, output, specs, parents.get(layer))
                records.append(replace(record, losses=tuple(losses)))
        named_outputs = zip(_output_names(model, len(outputs)), outputs, strict=True)
        network = Network(
            tuple(Port(name, tensor.value) for (name, *_), tensor in zip(declared, inputs, strict=True)),
            tuple(Port(name, result_types.as_output(tensor), tensor.mask) for name, tensor in named_outputs),
            tuple(spec for layer_weights in weights.values() for spec in layer_weights.weights.values()),
            tuple(records),
            frozenset(layer.name for layer in layers if _is_wholly_frozen(layer)),
        )
        return network, weights

    def _input(self, number: int, name: str, shape: Any, dtype: str) -> KerasTensor | None:
        with self._report.refusing("InputLayer", name):
            if shape is None:
                raise AdamasError("the model was saved before it was built, so its input has no shape.")
            row_shape = Input(shape[1:]).shape[1:]
            return KerasTensor(input_value(number, row_shape), None, integers.type_named(dtype))
        return None

    def _call_children(self, model: KerasLayer, inputs: list[KerasTensor], time_axes: int) -> Outputs:
        """Call a layer that contains others: a TimeDistributed, a Sequential or a functional model."""
        if model.class_name == "TimeDistributed":
            (x,) = inputs
            outputs = self._call_on_steps(model, replace(x, mask=None), time_axes)
            mask = None if _drops_mask(model.class_name, self._version) else x.mask
            return outputs and [_masked_tensor(y.value, mask, y.integer_type) for y in outputs]
        if model.class_name != "Sequential":
            return self._call_functional(model, inputs, time_axes)
        outputs = inputs
        for layer in model.children:
            if layer.class_name == "InputLayer":
                _check_rank(layer, inputs[0], time_axes)
            elif outputs:
                outputs = self._call(layer, [outputs], {}, time_axes)
        return outputs

    def _call_on_steps(self, wrapper: KerasLayer, x: KerasTensor, time_axes: int) -> Outputs:
        """Call a TimeDistributed's layer on all the steps at once if it can be, and else on each."""
        (layer,) = wrapper.children
        if all(inner.takes_all_steps for inner in layer.walk()):
            return self._call(layer, [x], {}, time_axes + 1)
        steps = range(0)
        with self._report.refusing(wrapper.class_name, wrapper.name):
            steps = unrolled_steps(x.value)
        results = [self._call(layer, [replace(x, value=x.value[:, step])], {}, 0) for step in steps]
        if not results or not all(results):
            return None
        return [
            replace(ys[0], value=ops.stack([y.value for y in ys], 1)) for ys in zip(*results, strict=True)
        ]

    def _call_functional(self, model: KerasLayer, inputs: list[KerasTensor], time_axes: int) -> Outputs:
        layers = {layer.key: layer for layer in model.children}
        calls = {(layer.key, n): call for layer in model.children for n, call in enumerate(layer.calls)}
        # For some kinds of nested model, Keras 2 counts the model's own inputs as its first call. Then the
        # references to it start at 1.
        first_calls: dict[str, int] = {}
        for reference in (*flatten(model.outputs), *(r for call in calls.values() for r in call.references)):
            if layers[reference.layer].first_call is None:
                first_calls[reference.layer] = min(reference.call, first_calls.get(reference.layer, 1))

        def call_key(reference: TensorReference) -> tuple[str, int]:
            return reference.layer, reference.call - first_calls.get(reference.layer, 0)

        outputs: dict[tuple[str, int], Outputs] = {}
        for reference, tensor in zip(flatten(model.inputs), inputs, strict=True):
            _check_rank(layers[reference.layer], tensor, time_axes)
            outputs[call_key(reference)] = [tensor]

        def look_up(argument: Any) -> Any:
            if isinstance(argument, TensorReference):
                return (outputs[call_key(argument)] or [])[argument.output]
            return argument

        dependencies = {key: list(map(call_key, call.references)) for key, call in calls.items()}
        order = list(graphlib.TopologicalSorter(dependencies).static_order())
        ends = [
            TensorReference(end.layer, end.call - (layers[end.layer].first_call or 0), end.output)
            for end in flatten(model.outputs)
        ]
        if any(attention.erases_masks(layer.class_name, self._version) for layer in model.walk()):
            order = [*in_keras_order(dependencies, list(map(call_key, ends))), *order]
        for key in order:
            if key in outputs:
                continue
            call = calls[key]
            outputs[key] = None
            if all(outputs[dependency] for dependency in dependencies[key]):
                args, kwargs = map_leaves(look_up, call.args), map_leaves(look_up, call.kwargs)
                outputs[key] = self._call(layers[key[0]], args, kwargs, time_axes)
        return list(map(look_up, ends)) if all(outputs[call_key(end)] for end in ends) else None

    def _call(self, layer: KerasLayer, args: list[Any], kwargs: dict[str, Any], time_axes: int) -> Outputs:
        """Call any layer on arguments whose tensors have been looked up."""
        number = next(self._call_numbers)
        if number > MAX_ENTRIES:
            raise AdamasError(f"it calls its layers more often than the limit of {MAX_ENTRIES:,} times.")
        if not layer.is_supported:
            return None
        args, kwargs = map_leaves(self._without_erased_mask, [args, kwargs])
        was_inference = self._is_inference
        # Keras 3 writes `training=False` by default, and overrides it in training.
        self._is_inference |= self._version[0] == 2 and kwargs.get("training") is False
        outputs = None
        owner = layer.original or layer
        weights = LayerWeights(owner.name, {}, {})
        weights = self._weights.setdefault(owner, weights) if layer.function else weights
        call = KerasCall(weights, number, args, kwargs, time_axes, self._version, layer.functions)
        if layer.function is None:
            inputs = _with_mask_argument(flatten(args), kwargs.get("mask"))
            outputs = self._call_children(layer, inputs, time_axes)
        else:
            with self._report.refusing(layer.class_name, layer.name):
                outputs = self._call_function(layer, call)
        self._is_inference = was_inference
        if outputs:
            call.penalize([y.value for y in outputs])
            self._results[layer].append((as_float(outputs[0].value), call.losses))
        return outputs

    def _without_erased_mask(self, argument: Any) -> Any:
        is_erased = isinstance(argument, KerasTensor) and argument.identity in self._erased
        return replace(argument, mask=None) if is_erased else argument

    def _call_function(self, layer: KerasLayer, call: KerasCall) -> list[KerasTensor]:
        """Build a plain layer's ops, and work out the mask and the type of its outputs."""
        assert layer.function is not None
        mask = None
        if layer.masks is not MaskHandling.IGNORES:
            mask = _with_mask_argument(call.tensors, call.kwargs.get("mask"))[0].mask
            call.mask = mask if layer.masks is MaskHandling.USES else None
        dtype, call.is_exact = result_types.typing_of_call(layer, call)
        typed = [result_types.narrowed(y, dtype, layer, call) for y in flatten(layer.function(call))]
        values, types = [value for value, _ in typed], [each for _, each in typed]
        if not all(value.has_rows for value in values):
            raise AdamasError("its result does not have a row for each row.")
        if _drops_mask(layer.class_name, self._version):
            mask = None
        elif layer.masks is MaskHandling.IGNORES:
            mask = call.mask
        elif (3, 0) <= self._version < (3, 11):  # It passes on the input's mask, and not the argument.
            mask = call.tensors[0].mask
        if self._is_inference:
            values = _as_in_inference(values, call)
        if attention.erases_masks(layer.class_name, self._version):
            self._erased.update(tensor.identity for tensor in call.tensors)
        outputs = [_masked_tensor(value, mask, each) for value, each in zip(values, types, strict=True)]
        if layer.class_name in attention.CONVERTERS:  # The scores have no mask.
            outputs[1:] = [replace(scores, mask=None) for scores in outputs[1:]]
        if _passes_input_on(layer):
            outputs[0] = replace(outputs[0], identity=call.tensors[0].identity)
        return outputs


def _as_in_inference(values: list[Value], call: KerasCall) -> list[Value]:
    """Rewrite a call's results so that training computes them as inference does. Its weights still learn."""
    inputs = {tensor.value for tensor in call.tensors} | {tensor.mask for tensor in call.tensors}
    new: dict[Value, Value] = {}
    for old in topological(values, stop=inputs.__contains__):
        if old in inputs:
            new[old] = old
            continue
        value = old.with_inputs(new[source] for source in old.inputs)
        if value.op == "batch_norm":
            value = with_running_statistics(value)
        elif value.op in ("dropout", "if_training"):
            plain = value.inputs[-1]
            # A scalar is broadcast to the shape that the op had.
            value = plain if plain.shape else ops.where(value.inputs[0] > 0, plain, plain)
        new[old] = value
    return [new[value] for value in values]


def _passes_input_on(layer: KerasLayer) -> bool:
    """Return whether Keras returns the very tensor that this layer was given, at least in inference."""
    if layer.class_name == "Activation":
        return layer.record["config"]["activation"] in ("linear", None)
    return (
        layer.class_name in ("Identity", "GaussianNoise", "ActivityRegularization")
        or "Dropout" in layer.class_name
    )


def _is_wholly_frozen(layer: KerasLayer) -> bool:
    leaves = (inner for inner in layer.walk() if not inner.children and inner.class_name != "InputLayer")
    return all(leaf.is_frozen for leaf in leaves)


def _check_rank(input_layer: KerasLayer, tensor: KerasTensor, time_axes: int) -> None:
    """Refuse a tensor of another rank than declared, to which Keras would add or drop a last axis of 1."""
    shape = input_layer.input_shape
    if shape and len(shape) + time_axes != tensor.value.ndim:
        raise AdamasError(
            f"its input {input_layer.name!r} has {len(shape)} axes, but is given "
            f"{describe(tensor.value.shape)}."
        )


def _port_names(model: KerasLayer, references: Any) -> list[str]:
    """Name a functional model's inputs or outputs by their keys in a dictionary, or else by their layers."""
    if isinstance(references, dict) and all(isinstance(r, TensorReference) for r in references.values()):
        return [printable(key) for key in sorted(references)]
    names = {layer.key: layer.name for layer in model.children}
    return [names[reference.layer] for reference in flatten(references)]


def _declared_inputs(model: KerasLayer) -> list[tuple[str, Any, str]]:
    """Return the name, the shape and the dtype of each input."""
    if model.class_name == "Sequential":
        first = model.children[0]
        name = first.name if first.class_name == "InputLayer" else "input"
        return [(name, model.input_shape, first.input_dtype)]
    layers = {layer.key: layer for layer in model.children}
    return [
        (name, layers[reference.layer].input_shape, layers[reference.layer].input_dtype)
        for name, reference in zip(_port_names(model, model.inputs), flatten(model.inputs), strict=True)
    ]


def _output_names(model: KerasLayer, count: int) -> list[str]:
    """Return `count` names. Several outputs of one layer are numbered, as in lstm, lstm_1."""
    is_sequential = model.class_name == "Sequential"
    names = [model.children[-1].name] if is_sequential else _port_names(model, model.outputs)
    return unique_names("outputs", [(None, name) for name in (names * count)[:count]])


def _drops_mask(class_name: str, version: Version) -> bool:
    if version[0] == 2:
        return class_name in ("Identity", "Normalization", "Rescaling")
    if version < (3, 4):  # It looks for no mask on a list of inputs.
        return class_name in merging.CONVERTERS
    return version >= (3, 16) and class_name in (*recurrent.CONVERTERS, "TimeDistributed")


def _masked_tensor(value: Value, mask: Value | None, dtype: str | None) -> KerasTensor:
    """Return a tensor with this mask, or with none if the value is not a sequence of the mask's length."""
    return KerasTensor(value, mask if mask is not None and covers(mask, value.shape) else None, dtype)


def _with_mask_argument(tensors: list[KerasTensor], argument: Any) -> list[KerasTensor]:
    """Return the tensors with the masks from a call's `mask=` argument in place of their own."""
    if isinstance(argument, dict):
        argument = [argument[key] for key in sorted(argument)]
    masks = argument if isinstance(argument, list) else [argument]
    masked = list(tensors)
    for index, (tensor, mask) in enumerate(zip(tensors, masks, strict=False)):
        if mask is None:
            continue
        steps = mask.value
        if steps.ndim != 2 or not covers(steps, tensor.value.shape):
            raise AdamasError(
                f"a mask must be (rows, time), but is {describe(steps.shape)} for "
                f"{describe(tensor.value.shape)}."
            )
        masked[index] = replace(tensor, mask=steps if steps.dtype == "bool" else abs(steps) > 0)
    return masked
