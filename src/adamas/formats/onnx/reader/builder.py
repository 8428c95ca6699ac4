"""Collecting the weights and the layers of an imported network.

ONNX has nodes and initializers, but no layers. Each node that computes something becomes a layer, which is
named after PyTorch's module where the file's names show one. An initializer becomes a weight when an operator
asks for it, in Adamas's layout.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.native import network_json
from adamas.formats.onnx.reader.element_types import HELD_AS, scalar
from adamas.formats.onnx.reader.open_shapes import OpenShapes
from adamas.formats.onnx.reader.symbolic_lengths import Length
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor
from adamas.graph import ops
from adamas.graph.casts import as_result
from adamas.graph.value import Value, array_constant, constant
from adamas.graph.walk import topological
from adamas.nn.network import LayerRecord, Network, Port, Role, WeightSpec, weight_value
from adamas.nn.scope import STREAMS_PER_CALL

MAX_FOLDED = 2**27
"""The most elements that all computed constants may have, beyond four for each that the file stores."""

Origin = tuple[str, Sequence[Any], Mapping[str, Any]]
"""A node's operator, inputs and attributes."""


class NetworkBuilder:
    """The state that the operators' functions share while one file is converted."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.inputs: list[Dynamic] = []
        self.batch: Length = 1
        """The file's batch size."""
        self.shapes = OpenShapes()
        self.origins: dict[Tensor, Origin] = {}
        self.arrays: dict[Value, Array] = {}
        """The initial value of each weight."""
        self.notes: list[str] = []
        """Warnings for the user."""
        self.budget = MAX_FOLDED
        """The elements that constants may still take, which bounds the time and memory of an import."""
        self._layers: list[LayerRecord] = []
        self._weights: dict[Value, WeightSpec] = {}
        self._pending_weights: list[Value] = []
        """The weights that the current layer uses."""
        self._module_names: list[str] = []
        """Names for the current layer, from initializers such as `fc1.weight`."""
        self._by_initializer: dict[tuple[str, str], Value] = {}
        self._matrices: dict[tuple[tuple[int, ...], float, float], Value] = {}
        """The trained matrices, by shape, minimum and maximum."""
        self._name_counts: Counter[str] = Counter()

    @property
    def random_stream(self) -> int:
        """The stream number for a random op in the current layer."""
        return len(self._layers) * STREAMS_PER_CALL

    def charge(self, shape: Sequence[int]) -> None:
        """Charge the budget for a constant of this shape before it is computed, or raise."""
        size = math.prod(n or 1 for n in shape)
        if size > self.budget or min(shape, default=0) < 0:
            raise AdamasError(
                f"a constant of shape {tuple(shape)[:9]} is past the limit of {MAX_FOLDED:,} computed "
                "elements."
            )
        self.budget -= size

    def origin(self, x: Tensor) -> Origin:
        """Return the node that made a dynamic tensor, by which a later node can recognize a pattern."""
        return self.origins.get(x, ("", [], {}))

    def weight(
        self, name: str, source: Constant, array: Array | None = None, role: Role | None = None
    ) -> Value:
        """Return a weight of the current layer. `array` is `source` in Adamas's layout, if that differs.

        A weight that the original model tied to an earlier one is tied here too.
        """
        array = self._checked_float32(name, source.array if array is None else array)
        role = role or (Role.TRAINED if source.is_learned else Role.FIXED)
        self._module_names += re.findall(r"^(.+)\.(?:weight|bias)$", source.name)
        extremes = float(array.min()), float(array.max())
        # Exporters store equal arrays once, and new layers' constant arrays are equal without being tied.
        may_be_tied = role is Role.TRAINED and extremes[0] != extremes[1]
        initializer_key = source.name, name if name.startswith("backward") else ""
        if may_be_tied and initializer_key in self._by_initializer:
            tied = self._reuse(self._by_initializer[initializer_key], array)
            if tied is not None:
                return tied
            self.notes.append(
                f"{source.name} is used in several layouts, whose copies will be trained apart."
            )
        if may_be_tied and array.ndim == 2:
            # Exporters store a tied matrix again, transposed and under a new name. A symmetric one may
            # match by chance.
            earlier = self._matrices.get((array.T.shape, *extremes))
            is_transpose = earlier is not None and np.array_equal(self.arrays[earlier], array.T)
            if earlier is not None and is_transpose and not np.array_equal(array, array.T):
                self._pending_weights.append(earlier)
                return ops.transpose(earlier)
        self.charge(array.shape)
        value = weight_value(len(self.arrays), array.shape)
        self.arrays[value] = array
        self._weights[value] = WeightSpec(name, value, role)
        self._pending_weights.append(value)
        if may_be_tied and source.name:
            self._by_initializer.setdefault(initializer_key, value)
        if may_be_tied and array.ndim == 2:
            self._matrices.setdefault((array.shape, *extremes), value)
        return value

    def _checked_float32(self, name: str, array: Array) -> Array:
        if not array.size:
            raise AdamasError(f"its {name} is empty.")
        self.charge([array.size // 16])  # Even finding that a weight is tied takes time.
        require_on_host(8 * array.size, f"Its {name}", "Free some memory.")
        array = np.array(array, np.float32, order="C")
        if not np.isfinite(array).all():
            raise AdamasError(f"its {name} holds a value that is not finite.")
        return array

    def _reuse(self, weight: Value, array: Array) -> Value | None:
        """Return a view of an earlier weight that equals `array`, or None if there is none."""
        stored = self.arrays[weight]
        if np.array_equal(stored.squeeze(), array.squeeze()):
            view = ops.reshape(weight, array.shape)
        elif np.array_equal(stored, array.T):
            view = ops.transpose(weight)
        elif array.ndim == 4 and np.array_equal(stored, array[::-1, ::-1].swapaxes(2, 3)):
            # A Conv and a ConvTranspose share a kernel, as in a tied autoencoder.
            view = ops.transpose(weight[::-1, ::-1], (0, 1, 3, 2))
        else:
            return None
        self._pending_weights.append(weight)
        return view

    def operand(self, name: str, source: Constant, array: Array, may_learn: bool) -> Value:
        """Return a constant operand of an elementwise op as a weight, or as a plain number if it is one.

        Weights are finite floats, so the infinities of an attention mask are put in by `where`.
        """
        if array.dtype.kind != "f":
            return self._whole_numbers(name, array)
        is_finite = bool(np.isfinite(array.astype(np.float32)).all())
        if may_learn and source.is_learned and is_finite:
            return self.weight(name, source, array)
        if array.size == 1:
            return constant(array.item())
        if is_finite:
            return self.weight(name, source, array, Role.FIXED)
        array = array.astype(np.float32)
        value = self.weight(name, source, np.where(np.isfinite(array), array, 0), Role.FIXED)
        for special in (-math.inf, math.inf, math.nan):
            if (is_special := np.isclose(array, special, equal_nan=True)).any():
                value = ops.where(self.weight("mask", source, is_special, Role.HIDDEN) > 0, special, value)
        return value

    def _whole_numbers(self, name: str, array: Array) -> Value:
        """Return integers or booleans as a constant of the graph."""
        dtype = HELD_AS[array.dtype.name]
        if not array.size:
            raise AdamasError(f"its {name} is empty.")
        if array.max() > np.iinfo(np.int64).max:
            raise AdamasError(f"the type uint64 is not supported for its {name}, which reaches 2**63.")
        self.charge(array.shape)
        return scalar(array.item(), dtype) if array.size == 1 else array_constant(array, dtype)

    def end_layer(self, node_name: str, op_type: str, output: Dynamic) -> None:
        """Record the node that was just converted as a layer, unless it computed nothing new.

        The layer's output is in memory order, such as channels-last, so that `with_head` can follow it.
        """
        ascending = replace(output, axis_map=tuple(tuple(sorted(axes)) for axes in output.axis_map))
        value = as_result(ascending.rearranged(ascending.memory_order).with_rows().value)
        is_new = output.value.has_rows and not (self._layers and value == self._layers[-1].output)
        if not self._pending_weights and not is_new:
            return
        if op_type == "Add" and self._is_bias(output.value):
            op_type = self._reopen_last_layer()
        if self._module_names:
            name = self._unique_name(self._module_names[0])
        else:
            name = self._unique_name(_layer_name(node_name, op_type, bool(self._pending_weights)))
        weights = []
        for key in dict.fromkeys(self._pending_weights):
            weight = self._weights[key]
            if "/" not in weight.name:  # A tied weight is named after the first layer that uses it.
                weight = self._weights[key] = replace(weight, name=self._unique_name(weight.name, f"{name}/"))
            weights.append(weight)
        self._layers.append(LayerRecord(name, op_type, value, tuple(weights)))
        self._pending_weights = []
        self._module_names = []

    def _is_bias(self, total: Value) -> bool:
        """Return whether an Add puts a bias on the product just before it, as in a dense layer."""
        if not self._layers or (last := self._layers[-1]).kind != "MatMul" or not last.weights:
            return False
        return [weight.ndim for weight in self._pending_weights] == [1] and last.output in total.inputs

    def _reopen_last_layer(self) -> str:
        """Make the last layer part of the current one, and return its operator."""
        layer = self._layers.pop()
        del self._name_counts[layer.name]
        for weight in layer.weights:
            if weight.name.startswith(f"{layer.name}/"):
                del self._name_counts[weight.name]
                self._weights[weight.value] = replace(weight, name=weight.name.partition("/")[2])
        self._pending_weights[:0] = [weight.value for weight in layer.weights]
        self._module_names.append(layer.name)
        return layer.kind

    def _unique_name(self, preferred: str, prefix: str = "") -> str:
        cleaned = re.sub(r"[^\w.-]+", ".", preferred, flags=re.ASCII).strip(".")[-80:]
        name = stem = prefix + (cleaned or "layer")
        while name in self._name_counts:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
        self._name_counts[name] = 0
        return name

    def finish(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> tuple[Network, list[Array]]:
        """Return the network and its weights' arrays, without layers of which only the shape was used."""
        live = set(topological(port.value for port in outputs))

        def is_live(layer: LayerRecord) -> bool:
            source = layer.output
            if source.inputs and as_result(source.inputs[0]) == source:  # A condition is recorded as numbers.
                source = source.inputs[0]
            return (source.inputs[0] if source.op in ("reshape", "reshape_to") else source) in live

        # A layer whose output was taken in another layout is known by a weight that no other accounts for.
        unclaimed = live - {w.value for layer in filter(is_live, self._layers) for w in layer.weights}
        layers = [x for x in self._layers if is_live(x) or any(w.value in unclaimed for w in x.weights)]
        used = live.union(topological(layer.output for layer in layers))
        layers = [
            replace(layer, weights=tuple(w for w in layer.weights if w.value in used)) for layer in layers
        ]
        weights = tuple(weight for weight in self._weights.values() if weight.value in used)
        network = network_json.round_trip(Network(tuple(inputs), tuple(outputs), weights, tuple(layers)))
        return network, [self.arrays[weight.value] for weight in weights]


def _layer_name(node_name: str, op_type: str, has_weights: bool) -> str:
    """Name a layer after its node.

    PyTorch's node `/layer1/layer1.0/conv1/Conv` is the module `layer1.0.conv1`.
    """
    if not node_name.startswith("/"):
        return node_name.removeprefix("node_") or op_type.lower()
    *scopes, last = node_name[1:].split("/")
    scopes = [s for s, after in zip(scopes, [*scopes[1:], ""], strict=False) if not after.startswith(f"{s}.")]
    is_module = scopes and (
        has_weights or "pool" in op_type.lower() or scopes[-1].lower().startswith(op_type.lower())
    )
    return ".".join(scopes if is_module else [*scopes, last.lower()])
