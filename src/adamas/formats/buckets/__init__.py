"""Serving many lengths of sequences with one compiled network.

A *bucket* is the network rebuilt for sequences that are padded to a power of two, with one more input that
has each row's real lengths. `rules` rewrites each op so that the padding changes no result and no gradient.
Where no rule proves that, there is no bucket, and the exact length is compiled instead.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.formats.buckets.padded import CannotPadError, Padded, Rewriting
from adamas.formats.buckets.rules import padded_op
from adamas.graph import ops
from adamas.graph.interpreter import interpret
from adamas.graph.value import UNKNOWN, Shape, Value, name_of
from adamas.graph.walk import dependents, topological
from adamas.nn import probabilities
from adamas.nn.network import LayerRecord, Network, Port, input_value

Array = NDArray[Any]
Gradients = Literal["weights", "inputs"] | None
"""What a bucket's outputs may be differentiated by. Keeping the padding out of gradients takes more ops."""

_SMALLEST = 16
_SMALLEST_COARSE = 32
_LARGEST = 2**20  # Lengths are computed in float32.
_EXACT_LENGTHS = 2
_MAX_CACHED_LENGTHS = 4096
_SLACK = 5e-7
_READ_ONLY_SHAPES = ("length", "positions_along")


class FirstLengths:
    """The first few lengths that each use of a model meets, which are compiled exactly.

    So a model that is only ever given one or two lengths computes no padding.
    """

    def __init__(self) -> None:
        self._seen: dict[str, list[list[Shape]]] = {}

    def includes(self, use: str, network: Network, shapes: list[Shape]) -> bool:
        """Return whether inputs with these shapes of a row are to be compiled as they are."""
        is_padded = len(shapes) > len(network.inputs)  # A bucket has one more input.
        if is_padded or not sequence_inputs(network):
            return True
        seen = self._seen.setdefault(use, [])
        if shapes not in seen and len(seen) < _EXACT_LENGTHS:
            seen.append(shapes)
        return shapes in seen


def sequence_inputs(network: Network) -> list[int]:
    """Return the numbers of the inputs whose only open axis is axis 1."""
    shapes = (port.value.shape for port in network.inputs)
    return [n for n, shape in enumerate(shapes) if shape[1:2] == (UNKNOWN,) and UNKNOWN not in shape[2:]]


def size_for(length: int) -> int:
    """Return the length that a sequence is padded to."""
    return max(_SMALLEST, 1 << (length - 1).bit_length())


def coarse_size_for(length: int, anchor: int = _SMALLEST_COARSE) -> int:
    """Return a size from among every second one, of which that of the length `anchor` is one.

    So half as many programs are compiled, and a sequence is padded to at most four times its length.
    """
    size, anchor = size_for(length), size_for(anchor)
    size = max(size, min(anchor, _SMALLEST_COARSE))
    return size * 2 if (size.bit_length() - anchor.bit_length()) % 2 else size


def bucket_for(network: Network, longest: int, gradients: Gradients = None) -> "Bucket | None":
    """Return the bucket for sequences of up to this length, if the network can be padded.

    Only one for the gradients of the weights has the added losses.
    """
    key = size_for(longest), gradients
    if key not in network.buckets:
        try:
            network.buckets[key] = Bucket(network, *key) if longest <= _LARGEST else None
        except AdamasError:
            network.buckets[key] = None
    bucket: Bucket | None = network.buckets[key]
    return bucket


def padded_to(array: Array, size: int) -> Array:
    """Return the array with zeros added to axis 1, or its end cut off, so that it has this size."""
    if array.shape[1] == size:
        return array
    result = np.zeros((len(array), size, *array.shape[2:]), array.dtype)
    result[:, : array.shape[1]] = array[:, :size]
    return result


class Bucket:
    """A network for sequences that are all padded to `size`.

    Attributes:
        network: Its last input has a column for each of `inputs`, with the real lengths. An output's mask is
            false at the padding of axis 1.
        inputs: The numbers of the inputs that are padded.
        open_axes: For each output, the axes that are padded.
    """

    def __init__(self, original: Network, size: int, gradients: Gradients) -> None:
        self.size, self.inputs = size, sequence_inputs(original)
        if len(self.inputs) != sum(UNKNOWN in port.value.shape for port in original.inputs):
            raise CannotPadError("Only an input's first length is padded.")
        self._lengths = input_value(len(original.inputs), (len(self.inputs),))
        new = {port.value: Padded(port.value) for port in original.inputs}
        for column, number in enumerate(self.inputs):
            old = original.inputs[number].value
            value = Value(old.op, (), (old.shape[0], size, *old.shape[2:]), old.dtype, **old.attrs)
            new[old] = Padded(value, {1: self._lengths[:, column]})

        trains = gradients == "weights"
        wanted = [v for port in original.outputs for v in (port.value, port.mask) if v is not None]
        order = topological([*wanted, *(original.added_losses if trains else ())])
        rewriting = Rewriting(gradients is not None, _differentiated(original, order, gradients))
        for old in order:
            if old not in new:
                new[old] = padded_op(rewriting, old, [new[source] for source in old.inputs])

        inputs = [replace(port, value=new[port.value].value) for port in original.inputs]
        outputs = tuple(_padded_port(port, new) for port in original.outputs)
        layers = tuple(_padded_layer(layer, new, outputs[0].value, trains) for layer in original.layers)
        self.network = replace(
            original, inputs=(*inputs, Port("lengths", self._lengths)), outputs=outputs, layers=layers
        )
        self.open_axes = [sorted(new[port.value].lengths) for port in original.outputs]
        self._conditions = list(rewriting.conditions)
        self._output_lengths = [
            new[port.value].lengths[axis]
            for port, axes in zip(original.outputs, self.open_axes, strict=True)
            for axis in axes
        ]
        self._known: dict[tuple[int, ...], list[dict[int, int]] | None] = {}

    def output_lengths(self, lengths: Sequence[int]) -> list[dict[int, int]] | None:
        """Return the real length of each output's open axes, for inputs of these lengths.

        It is None if padding cannot stand in for them, as when they are too short for a window.
        """
        key = tuple(lengths)
        with suppress(KeyError):  # Another thread may clear the cache at any time.
            return self._known[key]
        results = interpret([*self._output_lengths, *self._conditions], {name_of(self._lengths): [key]})
        numbers = (int(result[0]) for result in results)
        by_output = [{axis: next(numbers) for axis in axes} for axes in self.open_axes]
        known = by_output if all(numbers) else None  # The rest of them are the conditions.
        if len(self._known) >= _MAX_CACHED_LENGTHS:
            self._known.clear()
        self._known[key] = known
        return known


def _differentiated(network: Network, order: list[Value], gradients: Gradients) -> set[Value]:
    """Return the values that a gradient may flow through."""
    if gradients is None:
        return set()
    sources = [each.value for each in (network.weights if gradients == "weights" else network.inputs)]
    carriers = (value for value in order if value.dtype == "float32" and value.op not in _READ_ONLY_SHAPES)
    return dependents(carriers, sources)


def _padded_port(port: Port, new: dict[Value, Padded]) -> Port:
    output = new[port.value]
    value, mask = output.value, None if port.mask is None else new[port.mask].value
    if 1 in output.lengths:
        mask = output.is_real(1) if mask is None else mask & output.is_real(1)
    if (
        probabilities.bounds(port.value).are_probabilities
        and not probabilities.bounds(value).are_probabilities
    ):
        value = ops.clip(value, -_SLACK, 1 + _SLACK)  # It changes nothing, but a loss can see the range.
    return Port(port.name, value, mask)


def _padded_layer(layer: LayerRecord, new: dict[Value, Padded], unused: Value, trains: bool) -> LayerRecord:
    """Return a layer's record. A loss of the whole batch that reads the length is averaged over the rows."""
    losses = [new[loss] for loss in layer.losses] if trains else []
    return replace(
        layer,
        output=new[layer.output].value if layer.output in new else unused,
        masks=(),
        losses=tuple(ops.mean(loss.value) if loss.is_lifted else loss.value for loss in losses),
    )
