"""The walk over a file's nodes, which goes on past a fault so that one error can name them all."""

import inspect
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
from adamas.formats.native import network_json
from adamas.formats.onnx.reader import elementwise, moves, products, recurrent, resizing, sliding  # noqa: F401
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.file import array_of, opset_of, shown
from adamas.formats.onnx.reader.folding import folded, settled
from adamas.formats.onnx.reader.nodes import attributes_of, check, needed_nodes, title_of
from adamas.formats.onnx.reader.ports import input_flow, output_value
from adamas.formats.onnx.reader.registry import OPERATORS
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, known
from adamas.graph.value import MAX_RANK
from adamas.nn.network import Network, Port

_MOST_SHOWN = 100


class Walk:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.builder = Builder(opset_of(model))
        self.tensors: dict[str, Tensor] = {}
        self._model, self._folder = model, folder
        self._faults: dict[tuple[str, str], list[str]] = {}
        self._unchecked = 0

    def network(self) -> tuple[Network, list[Array]]:
        graph, builder = self._model.graph, self.builder
        stored = {tensor.name for tensor in graph.initializer}
        inputs: list[Port] = []
        outputs: list[Port] = []
        for info in (info for info in graph.input if info.name not in stored):
            with self._noting("input", info.name):
                flow = input_flow(info, len(inputs), builder.inputs[0].batch if inputs else None)
                self.tensors[info.name] = flow
                builder.inputs.append(flow)
                inputs.append(Port(shown(info.name), flow.value))
        self._visit(graph, {info.name for info in graph.input})
        for name in (info.name for info in graph.output if info.name in self.tensors):
            with self._noting("output", name):
                outputs.append(Port(shown(name), output_value(builder, shown(name), self.tensors[name])))
        if self._faults:
            raise AdamasError(self._report())
        network, weights = builder.finish(inputs, outputs)
        network_json.from_json(network_json.to_json(network))  # It must be within a model file's limits.
        return network, weights

    @contextmanager
    def _noting(self, what: str, name: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except AdamasError as error:
            self._note(what, name, str(error))
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            self._note(what, name, f"it is damaged: its inputs and attributes do not fit ({shown(error)}).")

    def _note(self, what: str, name: str, fault: str) -> None:
        self._faults.setdefault((what, fault), []).append(shown(name))

    def _report(self) -> str:
        lines = ["Adamas cannot take these parts of it."]
        for (what, fault), names in list(self._faults.items())[:_MOST_SHOWN]:
            more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            lines.append(f"- {what} {', '.join(map(repr, names[:3]))}{more}: {fault}")
        if len(self._faults) > _MOST_SHOWN:
            lines.append(f"- and {len(self._faults) - _MOST_SHOWN:,} more")
        if self._unchecked:
            lines.append(
                f"For {self._unchecked:,} later nodes, only the operator and attributes could be checked."
            )
        return "\n".join(lines)

    def _visit(self, graph: onnx.GraphProto, outer: Iterable[str]) -> None:
        nodes, needed = needed_nodes(graph, outer)
        for sparse in graph.sparse_initializer:
            self._note("initializer", sparse.values.name, "sparse tensors are not supported.")
        for tensor in (tensor for tensor in graph.initializer if tensor.name in needed):
            with self._noting("initializer", tensor.name):
                array = array_of(tensor, self._folder)
                self.builder.room += 4 * array.size
                self.tensors[tensor.name] = Known(array, shown(tensor.name), array.dtype.kind == "f")
        for node in nodes:
            with self._noting(title_of(node), node.name or node.output[0]):
                self._convert(node, needed)
            if any(isinstance(self.tensors.get(name), Flow) for name in node.input):
                for name in (name for name in node.output if name in needed and name not in self.tensors):
                    self._stand_in(name)

    def _convert(self, node: NodeProto, needed: set[str]) -> None:
        kind, builder = title_of(node), self.builder
        if kind not in OPERATORS and kind != "If":
            raise AdamasError("this operator is not supported.")
        check(node, builder.opset)
        attributes = attributes_of(node, self._folder)
        faults = [] if kind == "If" else list(OPERATORS[kind].faults(attributes))
        for fault in faults:
            self._note(kind, node.name or node.output[0], fault)
        if faults:
            return
        if not all(name in self.tensors for name in node.input if name):
            self._unchecked += 1
            return
        inputs = [self.tensors.get(name) if name else None for name in node.input]
        if kind == "Split":
            attributes.setdefault("num_outputs", len(node.output))
        results = (
            self._branch(inputs[0], attributes) if kind == "If" else self._apply(kind, inputs, attributes)
        )
        wanted = [(place, name) for place, name in enumerate(node.output) if name and name in needed]
        # Before opset 14, only its further outputs told that BatchNormalization was in training.
        last = len(node.output) - 1 if kind == "BatchNormalization" else wanted[-1][0]
        if last >= len(results):
            raise AdamasError(f"only its first output is supported, but it has {last + 1}.")
        for place, name in wanted:
            if (result := results[place]) is not None:
                if len(result.shape) > MAX_RANK:
                    raise AdamasError(f"its result is past the limit of {MAX_RANK} axes.")
                self.tensors[name] = settled(result)
        if isinstance(first := results[wanted[0][0]], Flow):
            builder.close_layer(shown(node.name), kind, first)

    def _apply(
        self, kind: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any]
    ) -> Sequence[Tensor | None]:
        operator = OPERATORS[kind]
        names = list(inspect.signature(operator.convert).parameters)[1:]

        def call(builder: Builder, tensors: Sequence[Tensor | None]) -> Any:
            if all(x is not None for x in tensors):
                return operator.convert(builder, *tensors, **attributes)
            given = {name: x for name, x in zip(names, tensors, strict=False) if x is not None}
            return operator.convert(builder, **given, **attributes)

        if not any(isinstance(x, Flow) for x in inputs):
            results = folded(self.builder, kind, inputs, call)
        elif inputs[0] is not None and inputs[0].kind not in operator.kinds:
            raise AdamasError(f"the type {inputs[0].kind} is not supported here. Cast it to float32 first.")
        else:
            results = call(self.builder, inputs)
        return results if isinstance(results, list) else [results]

    def _branch(self, condition: Tensor | None, attributes: dict[str, Any]) -> Sequence[Tensor | None]:
        graph = attributes["then_branch" if known(condition, "condition").array.item() else "else_branch"]
        self._visit(
            graph, [*self.tensors, *(name for node in self._model.graph.node for name in node.output)]
        )
        return [self.tensors.get(info.name) for info in graph.output]

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self._model.graph
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = onnx.shape_inference.infer_shapes(self._model).graph
        return {info.name: info for info in graph.value_info}

    def _stand_in(self, name: str) -> None:
        """For a faulty node's result, if its shape can be told, so that later nodes are checked in full."""
        if name in self._inferred:
            with suppress(AdamasError):
                self.tensors[name] = input_flow(self._inferred[name], 0, self.builder.inputs[0].batch)
