"""Collecting ONNX nodes and constants. Whatever no output needs is left out at the end."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from adamas.errors import AdamasError
from adamas.graph.value import ROWS, UNKNOWN, Shape

Array = NDArray[Any]
Operand = str | float | Sequence[int] | Array | np.generic
"""A tensor's name, or a constant: a Python number is float32, and a list is int64. "" omits an input."""

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
INT32, INT64, STRING = onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.STRING
ML = "ai.onnx.ml"
MAX_BYTES = 2_000_000_000
"""Of constants and nodes. It leaves room for names and metadata within protobuf's 2 GiB."""
_SHARED_BYTES = 256


@dataclass(frozen=True)
class Port:
    name: str
    kind: int
    shape: Shape

    def described(self, time: str | None = None) -> onnx.ValueInfoProto:
        lengths = ["rows" if n == ROWS else time if n is UNKNOWN else n for n in self.shape]
        return helper.make_tensor_value_info(self.name, self.kind, lengths)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._taken: set[str] = {""}
        self._counts: Counter[str] = Counter()
        self._small: dict[tuple[Any, ...], str] = {}

    def name(self, wanted: str) -> str:
        """It, or else it with a number, so that no two tensors share a name."""
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted] + 1}"
        self._taken.add(name)
        return name

    def constant(self, array: Array, wanted: str = "constant") -> str:
        self.constants[name := self.name(wanted)] = array
        return name

    def named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        is_typed = isinstance(operand, np.ndarray | np.generic)
        array = np.asarray(operand, None if is_typed else "i8" if isinstance(operand, Sequence) else "f4")
        if array.nbytes > _SHARED_BYTES:
            return self.constant(array)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._small:
            self._small[key] = self.constant(array)
        return self._small[key]

    def emit(self, kind: str, inputs: Iterable[Operand], outputs: Sequence[str], **attributes: Any) -> None:
        names = [self.named(operand) for operand in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))

    def several(self, count: int, kind: str, *inputs: Operand, **attributes: Any) -> list[str]:
        self.emit(kind, inputs, outputs := [self.name(kind) for _ in range(count)], **attributes)
        return outputs

    def __call__(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node, and give its output."""
        return self.several(1, kind, *inputs, **attributes)[0]

    def length(self, x: str, axis: int) -> str:
        """As a vector of one element."""
        return self("Gather", self("Shape", x), [axis])

    def transposed(self, x: str, axes: Sequence[int]) -> str:
        if list(axes) == sorted(axes):
            return x
        if x in self.constants:
            return self.constant(self.constants[x].transpose(axes), f"{x}.transposed")
        return self("Transpose", x, perm=list(axes))

    def joined(self, parts: Sequence[Operand], axis: int) -> str:
        return self.named(parts[0]) if len(parts) == 1 else self("Concat", *parts, axis=axis)

    def graph(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.GraphProto:
        needed, nodes = {port.name for port in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                inner = (each for attribute in node.attribute for each in attribute.g.node)
                needed.update(node.input, *(each.input for each in inner))
        constants = {name: array for name, array in self.constants.items() if name in needed}
        size = sum(array.nbytes for array in constants.values()) + sum(node.ByteSize() for node in nodes)
        if size > MAX_BYTES:
            raise AdamasError(f"its {size:,} bytes are past the limit of {MAX_BYTES:,} for an ONNX file.")
        return helper.make_graph(
            nodes[::-1],
            "adamas",
            [port.described(f"{port.name}_time") for port in inputs],
            [port.described() for port in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
