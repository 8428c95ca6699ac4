"""Collecting the nodes and the constants of an ONNX graph. Whatever no output needs is dropped at the end."""

from __future__ import annotations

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
"""The limit for constants and nodes, which leaves room for names and metadata within protobuf's 2 GiB."""
_MAX_SHARED_BYTES = 256


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(frozen=True)
class TensorInfo:
    """The name, the element type and the shape of a graph's input or output."""

    name: str
    kind: int
    shape: Shape

    def value_info(self, time: str | None = None) -> onnx.ValueInfoProto:
        """Return ONNX's declaration, with `time` as the name of an unknown length. Several are numbered."""
        is_numbered = time and self.shape.count(UNKNOWN) > 1
        lengths = [
            {ROWS: "rows", UNKNOWN: f"{time}_{axis}" if is_numbered else time}.get(n, n)
            for axis, n in enumerate(self.shape)
        ]
        return helper.make_tensor_value_info(self.name, self.kind, lengths)


class GraphBuilder:
    """An ONNX graph under construction. It is called to add a node, as in `y = op("Add", x, 1)`."""

    def __init__(self, shared: GraphBuilder | None = None) -> None:
        """Start an empty graph, or add to that of `shared`."""
        self.nodes: list[onnx.NodeProto] = shared.nodes if shared else []
        self.constants: dict[str, Array] = shared.constants if shared else {}
        self._taken: set[str] = shared._taken if shared else {""}
        self._counts: Counter[str] = shared._counts if shared else Counter()
        self._small: dict[tuple[Any, ...], str] = shared._small if shared else {}

    def name(self, preferred: str) -> str:
        """Reserve and return a name that no other tensor has, with a number after `preferred` if need be."""
        name = preferred
        while name in self._taken:
            self._counts[preferred] += 1
            name = f"{preferred}_{self._counts[preferred] + 1}"
        self._taken.add(name)
        return name

    def constant(self, array: Array, preferred: str = "constant") -> str:
        """Add an initializer, and return its name."""
        name = self.name(preferred)
        self.constants[name] = array
        return name

    def named(self, operand: Operand) -> str:
        """Return the name of an operand, and add it if it is a constant. Equal small constants are shared."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            array = np.asarray(operand)
        else:
            array = np.asarray(operand, np.int64 if isinstance(operand, Sequence) else np.float32)
        if array.nbytes > _MAX_SHARED_BYTES:
            return self.constant(array)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._small:
            self._small[key] = self.constant(array)
        return self._small[key]

    def emit(
        self, op_type: str, inputs: Iterable[Operand], outputs: Sequence[str], **attributes: Any
    ) -> None:
        """Add a node whose outputs' names are already reserved."""
        names = [self.named(operand) for operand in inputs]
        self.nodes.append(helper.make_node(op_type, names, outputs, outputs[0], **attributes))

    def multi_output(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs, and return their names."""
        outputs = [self.name(op_type) for _ in range(count)]
        self.emit(op_type, inputs, outputs, **attributes)
        return outputs

    def __call__(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.multi_output(1, op_type, *inputs, **attributes)[0]

    def length(self, x: str, axis: int) -> str:
        """Return the length of an axis at run time, as a vector of one element."""
        return self("Gather", self("Shape", x), [axis])

    def transposed(self, x: str, axes: Sequence[int]) -> str:
        """Permute the axes of a tensor. A constant is permuted here, and not at run time."""
        if list(axes) == sorted(axes):
            return x
        if x in self.constants:
            return self.constant(self.constants[x].transpose(axes), f"{x}.transposed")
        return self("Transpose", x, perm=list(axes))

    def joined(self, parts: Sequence[Operand], axis: int) -> str:
        """Concatenate tensors along an axis."""
        return self.named(parts[0]) if len(parts) == 1 else self("Concat", *parts, axis=axis)

    def graph(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> onnx.GraphProto:
        """Return the graph of the nodes and the constants that these outputs need."""
        needed = {port.name for port in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                inner = (inner_node for attribute in node.attribute for inner_node in attribute.g.node)
                needed.update(node.input, *(inner_node.input for inner_node in inner))
        constants = {name: array for name, array in self.constants.items() if name in needed}
        size = sum(array.nbytes for array in constants.values()) + sum(node.ByteSize() for node in nodes)
        if size > MAX_BYTES:
            raise AdamasError(f"its {size:,} bytes are past the limit of {MAX_BYTES:,} for an ONNX file.")
        return helper.make_graph(
            nodes[::-1],
            "adamas",
            [port.value_info(f"{port.name}_time") for port in inputs],
            [port.value_info() for port in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
