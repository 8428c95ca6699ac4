"""Converting a graph node by node. It goes on past a problem, so that one error can name them all."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader import (
    operators,  # noqa: F401 - Importing it fills `OPERATORS`.
    ports,
    protobuf,
    row_numbers,
)
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.constant_folding import fold_node, simplify_lengths
from adamas.formats.onnx.reader.protobuf import operator_name, printable
from adamas.formats.onnx.reader.registry import OPERATORS
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, require_constant
from adamas.graph.value import MAX_RANK
from adamas.nn.network import Network, Port

_MAX_PROBLEMS_SHOWN = 100


class GraphConverter:
    """Converts one model. `folder` is where its external data files lie."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.builder = NetworkBuilder(protobuf.read_opset(model))
        self.tensors: dict[str, Tensor] = {}
        self._model = model
        self._folder = folder
        self._problems: dict[tuple[str, str], list[str]] = {}
        """For each operator and message, the names of the nodes that have that problem."""
        self._unchecked_count = 0
        """The number of nodes that could not be converted because an input of theirs could not."""

    def convert(self) -> tuple[Network, list[Array]]:
        """Return the network and its weights' arrays, or raise one error that lists every problem."""
        graph = self._model.graph
        builder = self.builder
        stored = {tensor.name for tensor in graph.initializer}
        inputs: list[Port] = []
        outputs: list[Port] = []
        infos = [info for info in graph.input if info.name not in stored]
        for info, axis in zip(infos, ports.batch_axes(infos, ports.time_major_names(graph)), strict=True):
            with self._recording_errors("input", info.name):
                port, tensor = ports.convert_input(builder, info, axis)
                self.tensors[info.name] = tensor
                builder.inputs.append(tensor)
                inputs.append(port)
        self._convert_graph(graph, {info.name for info in graph.input})
        for name in (info.name for info in graph.output if info.name in self.tensors):
            with self._recording_errors("output", name):
                outputs.append(ports.convert_output(builder, printable(name), self.tensors[name]))
        with self._recording_errors("Range", "over the batch"):
            row_numbers.refuse_if_used(port.value for port in outputs)
        if self._problems:
            raise AdamasError(self._error_message())
        if any(x.dtype == "float64" for x in self.tensors.values() if isinstance(x, Dynamic)):
            builder.notes.append("Its float64 tensors are computed in float32.")
        return builder.finish(inputs, outputs)

    @contextmanager
    def _recording_errors(self, what: str, name: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except AdamasError as error:
            self._record(what, name, str(error))
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            problem = f"it is damaged: its inputs and attributes do not fit ({printable(error)})."
            self._record(what, name, problem)

    def _record(self, what: str, name: str, problem: str) -> None:
        self._problems.setdefault((what, problem), []).append(printable(name))

    def _error_message(self) -> str:
        lines = ["Adamas cannot take these parts of it."]
        for (what, problem), names in list(self._problems.items())[:_MAX_PROBLEMS_SHOWN]:
            more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            lines.append(f"- {what} {', '.join(map(repr, names[:3]))}{more}: {problem}")
        if len(self._problems) > _MAX_PROBLEMS_SHOWN:
            lines.append(f"- and {len(self._problems) - _MAX_PROBLEMS_SHOWN:,} more")
        if self._unchecked_count:
            lines.append(
                f"For {self._unchecked_count:,} later nodes, only the operator and attributes could be "
                "checked."
            )
        return "\n".join(lines)

    def _convert_graph(self, graph: onnx.GraphProto, outer_names: Iterable[str]) -> None:
        nodes, needed = protobuf.needed_nodes(graph, outer_names)
        for sparse in graph.sparse_initializer:
            self._record("initializer", sparse.values.name, "sparse tensors are not supported.")
        for tensor in (tensor for tensor in graph.initializer if tensor.name in needed):
            with self._recording_errors("initializer", tensor.name):
                array = protobuf.read_array(tensor, self._folder)
                self.builder.budget += 4 * array.size
                self.tensors[tensor.name] = Constant(array, printable(tensor.name), array.dtype.kind == "f")
        for node in nodes:
            with self._recording_errors(operator_name(node), node.name or node.output[0]):
                self._convert_node(node, needed)
            if any(isinstance(self.tensors.get(name), Dynamic) for name in node.input):
                for name in (name for name in node.output if name in needed and name not in self.tensors):
                    self._add_placeholder(name)

    def _convert_node(self, node: NodeProto, needed: set[str]) -> None:
        op_type = operator_name(node)
        builder = self.builder
        if op_type not in OPERATORS and op_type != "If":
            raise AdamasError("this operator is not supported.")
        protobuf.check_node(node, builder.opset)
        attributes = protobuf.read_attributes(node, self._folder)
        problems = [] if op_type == "If" else list(OPERATORS[op_type].unsupported_attributes(attributes))
        for problem in problems:
            self._record(op_type, node.name or node.output[0], problem)
        if problems:
            return
        if not all(name in self.tensors for name in node.input if name):
            self._unchecked_count += 1
            return
        inputs = [self.tensors.get(name) if name else None for name in node.input]
        if op_type == "Split":
            attributes.setdefault("num_outputs", len(node.output))
        if op_type == "If":
            results = self._convert_if(inputs[0], attributes)
        else:
            results = self._apply(op_type, inputs, attributes)
        wanted = [(index, name) for index, name in enumerate(node.output) if name and name in needed]
        # Before opset 14, extra outputs are the only sign that a BatchNormalization is in training mode.
        last = len(node.output) - 1 if op_type == "BatchNormalization" else wanted[-1][0]
        if last >= len(results):
            raise AdamasError(f"only its first output is supported, but it has {last + 1}.")
        for index, name in wanted:
            if (result := results[index]) is not None:
                if result.ndim > MAX_RANK:
                    raise AdamasError(f"its result is past the limit of {MAX_RANK} axes.")
                self.tensors[name] = simplify_lengths(result)
                if isinstance(result, Dynamic) and result not in inputs:
                    builder.origins.setdefault(result, (op_type, inputs, attributes))
        if isinstance(first := results[wanted[0][0]], Dynamic):
            builder.end_layer(printable(node.name), op_type, first)

    def _apply(self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Sequence[Tensor]:
        """Run an operator's function, or fold the node if all its inputs are constant."""
        operator = OPERATORS[op_type]
        if not any(isinstance(x, Dynamic) for x in inputs):
            results = fold_node(self.builder, op_type, inputs, attributes)
        elif inputs[0] is not None and inputs[0].dtype not in operator.dtypes:
            raise AdamasError(f"the type {inputs[0].dtype} is not supported here. Cast it to another first.")
        else:
            results = operator.apply(self.builder, inputs, attributes)
        return results if isinstance(results, list) else [results]

    def _convert_if(self, condition: Tensor | None, attributes: dict[str, Any]) -> Sequence[Tensor | None]:
        """Convert the branch that a constant condition chooses."""
        is_true = require_constant(condition, "condition").array.item()
        graph = attributes["then_branch" if is_true else "else_branch"]
        outer_names = [*self.tensors, *(name for node in self._model.graph.node for name in node.output)]
        self._convert_graph(graph, outer_names)
        return [self.tensors.get(info.name) for info in graph.output]

    @cached_property
    def _inferred_shapes(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self._model.graph
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = onnx.shape_inference.infer_shapes(self._model).graph
        return {info.name: info for info in graph.value_info}

    def _add_placeholder(self, name: str) -> None:
        """Stand in for a failed node's output, if its shape is known, so that later nodes are checked too."""
        if info := self._inferred_shapes.get(name):
            with suppress(AdamasError):
                if None not in ports.declared_lengths(info)[1:]:
                    self.tensors[name] = ports.convert_input(self.builder, info)[1]
