"""What the operators add to: the network's weights and layers."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.tensors import Flow, Known
from adamas.graph import ops
from adamas.graph.value import Value, constant
from adamas.graph.walk import substitute, topological
from adamas.nn.layer import STREAMS_PER_CALL
from adamas.nn.network import LayerRecord, Network, Port, Role, WeightSpec, weight_value

MAX_FOLDED = 2**27
"""The elements that all computed constants may have, beyond four for each that the file stores."""
_MOST_EXACT = 2**24


class Builder:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.inputs: list[Flow] = []
        self.arrays: dict[Value, Array] = {}
        self.notes: list[str] = []
        self.untruncated: dict[Value, Value] = {}
        """What each cast to whole numbers was made from."""
        self.room = MAX_FOLDED
        self._layers: list[LayerRecord] = []
        self._weights: dict[Value, WeightSpec] = {}
        self._own: list[Value] = []
        self._stems: list[str] = []
        self._sources: dict[tuple[str, str], Value] = {}
        self._matrices: dict[tuple[tuple[int, ...], float, float], Value] = {}
        self._names: Counter[str] = Counter()

    @property
    def stream(self) -> int:
        return len(self._layers) * STREAMS_PER_CALL

    def spend(self, shape: Sequence[int]) -> None:
        """Before a constant of this shape is computed."""
        if (size := math.prod(n or 1 for n in shape)) > self.room or min(shape, default=0) < 0:
            raise AdamasError(
                f"a constant of shape {tuple(shape)[:9]} is past the limit of {MAX_FOLDED:,} computed "
                "elements."
            )
        self.room -= size

    def weight(self, slot: str, source: Known, array: Array | None = None, role: Role | None = None) -> Value:
        """`array` is `source` in our layout. Nodes that train the same initializer share its weight."""
        array = source.array if array is None else array
        if not array.size:
            raise AdamasError(f"its {slot} is empty.")
        if array.dtype.kind != "f" and np.abs(array.astype(float)).max() > _MOST_EXACT:
            raise AdamasError(
                f"its {slot} has a whole number past {_MOST_EXACT:,}, which float32 would round."
            )
        self.spend([array.size // 16])  # Even finding that it is shared takes time.
        require_on_host(8 * array.size, f"Its {slot}", "Free some memory.")
        array = np.array(array, np.float32, order="C")
        if not np.isfinite(array).all():
            raise AdamasError(f"its {slot} holds a value that is not finite.")
        role = role or (Role.TRAINED if source.is_learned else Role.FIXED)
        # Exporters store equal arrays once, and those of fresh layers are equal without being tied.
        extremes = float(array.min()), float(array.max())
        may_be_tied = role is Role.TRAINED and source.name and extremes[0] != extremes[1]
        self._stems += re.findall(r"^(.+)\.(?:weight|bias)$", source.name)
        key = source.name, slot if slot.startswith("backward") else ""
        if may_be_tied and (earlier := self._sources.get(key)) is not None:
            for is_flipped, layout in enumerate([array, array.T]):
                if np.array_equal(self.arrays[earlier], layout):
                    self._own.append(earlier)
                    return ops.transpose(earlier) if is_flipped else earlier
            # A Conv and a ConvTranspose that share a kernel, as in a tied autoencoder.
            if array.ndim == 4 and np.array_equal(self.arrays[earlier], array[::-1, ::-1].swapaxes(2, 3)):
                self._own.append(earlier)
                return ops.transpose(earlier[::-1, ::-1], (0, 1, 3, 2))
            self.notes.append(
                f"{source.name} is used in several layouts, whose copies will be trained apart."
            )
        # Exporters store a tied matrix again, transposed and under a new name. Symmetry may be by chance.
        is_matrix = role is Role.TRAINED and array.ndim == 2 and extremes[0] != extremes[1]
        twin = self._matrices.get((array.T.shape, *extremes)) if is_matrix else None
        if (
            twin is not None
            and np.array_equal(self.arrays[twin], array.T)
            and not np.array_equal(array, array.T)
        ):
            self._own.append(twin)
            return ops.transpose(twin)
        self.spend(array.shape)
        value = weight_value(len(self.arrays), array.shape)
        self.arrays[value], self._weights[value] = array, WeightSpec(slot, value, role)
        self._own.append(value)
        if may_be_tied:
            self._sources.setdefault(key, value)
        if is_matrix:
            self._matrices.setdefault((array.shape, *extremes), value)
        return value

    def operand(self, slot: str, source: Known, array: Array, may_learn: bool) -> Value:
        """For an elementwise op, where it may as well be a constant, or a mask with infinities."""
        is_finite = array.dtype.kind != "f" or bool(np.isfinite(array).all())
        if may_learn and source.is_learned and is_finite:
            return self.weight(slot, source, array)
        if array.size == 1 and (array.dtype.kind == "f" or abs(array.item()) <= _MOST_EXACT):
            return constant(array.item())
        if is_finite:
            return self.weight(slot, source, array, Role.FIXED)
        value = self.weight(slot, source, np.where(np.isfinite(array), array, 0), Role.FIXED)
        for special in (-math.inf, math.inf, math.nan):
            if (places := np.isclose(array, special, equal_nan=True)).any():
                value = ops.where(self.weight("mask", source, places, Role.HIDDEN) > 0, special, value)
        return value

    def close_layer(self, node_name: str, kind: str, output: Flow) -> None:
        """A layer's output is as it lies in memory, so that our own layers can follow it."""
        tidy = replace(output, groups=tuple(tuple(sorted(group)) for group in output.groups))
        try:
            value = tidy.arranged(tidy.order).value
        except AdamasError:  # An open length was merged with another.
            value = output.value
        if not self._own and self._layers and value == self._layers[-1].output:
            return
        if kind == "Add" and self._is_bias(output.value):
            kind = self._reopen()
        name = self._unique(self._stems[0] if self._stems else _layer_name(node_name, kind, bool(self._own)))
        own = list(dict.fromkeys(self._own))
        for weight in map(self._weights.__getitem__, own):
            if "/" not in weight.name:
                self._weights[weight.value] = replace(weight, name=self._unique(weight.name, f"{name}/"))
        self._layers.append(LayerRecord(name, kind, value, tuple(map(self._weights.__getitem__, own))))
        self._own, self._stems = [], []

    def _is_bias(self, total: Value) -> bool:
        """Whether it adds a vector to the product just before it, as a dense layer on a sequence does."""
        if not self._layers or (last := self._layers[-1]).kind != "MatMul" or not last.weights:
            return False
        return [weight.ndim for weight in self._own] == [1] and last.output in total.inputs

    def _reopen(self) -> str:
        """Take back the last layer, to make it part of the next. Gives its kind."""
        layer = self._layers.pop()
        del self._names[layer.name]
        for weight in layer.weights:
            if weight.name.startswith(f"{layer.name}/"):
                del self._names[weight.name]
                self._weights[weight.value] = replace(weight, name=weight.name.partition("/")[2])
        self._own[:0] = [weight.value for weight in layer.weights]
        self._stems.append(layer.name)
        return layer.kind

    def _unique(self, wanted: str, prefix: str = "") -> str:
        name = stem = prefix + (re.sub(r"[^\w.-]+", ".", wanted, flags=re.ASCII).strip(".")[-80:] or "layer")
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 0
        return name

    def finish(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> tuple[Network, list[Array]]:
        """Without what only gave its shape to the rest."""
        live = set(topological(port.value for port in outputs))

        def is_live(layer: LayerRecord) -> bool:
            source = layer.output.inputs[0] if layer.output.op == "reshape" else layer.output
            return source in live or any(weight.value in live for weight in layer.weights)

        layers = list(filter(is_live, self._layers))
        ends = [*(port.value for port in outputs), *(layer.output for layer in layers)]
        used = set(topological(ends))
        kept = [weight for weight in self._weights.values() if weight.value in used]
        weights = {w.value: replace(w, value=weight_value(n, w.value.shape)) for n, w in enumerate(kept)}
        new = dict(zip(ends, substitute(ends, {old: w.value for old, w in weights.items()}), strict=True))
        records = (
            replace(
                layer,
                output=new[layer.output],
                weights=tuple(weights[w.value] for w in layer.weights if w.value in weights),
            )
            for layer in layers
        )
        ports = tuple(replace(port, value=new[port.value]) for port in outputs)
        network = Network(tuple(inputs), ports, tuple(weights.values()), tuple(records))
        return network, [self.arrays[weight.value] for weight in kept]


def _layer_name(node_name: str, kind: str, has_weights: bool) -> str:
    """PyTorch's `/layer1/layer1.0/conv1/Conv` is the module `layer1.0.conv1`."""
    if not node_name.startswith("/"):
        return node_name.removeprefix("node_") or kind.lower()
    *scopes, last = node_name[1:].split("/")
    scopes = [s for s, after in zip(scopes, [*scopes[1:], ""], strict=False) if not after.startswith(f"{s}.")]
    is_module = scopes and (
        has_weights or "pool" in kind.lower() or scopes[-1].lower().startswith(kind.lower())
    )
    return ".".join(scopes if is_module else [*scopes, last.lower()])
