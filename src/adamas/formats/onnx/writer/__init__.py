"""Exporting a model as ONNX.

`converter` visits the network's values, and applies to each the rule for its op, from one of the families
that `RULES` lists. The rules add nodes through the `builder`, and `pipeline` puts the model's preprocessing
around the network. A new op of the graph needs an entry in the `RULES` of its family.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, version_converter

from adamas._version import __version__
from adamas.destinations import check_replaceable
from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats.native.model_file import Contents
from adamas.formats.onnx import NAN_GUARD
from adamas.formats.onnx.reader.protobuf import read_model
from adamas.formats.onnx.writer import (
    arithmetic,
    attention,
    convolution,
    indexing,
    recurrent,
    reshaping,
    resize,
)
from adamas.formats.onnx.writer.arithmetic import blanked, keeping_nan, nan_unless_finite
from adamas.formats.onnx.writer.builder import DOUBLE, FLOAT, ML, GraphBuilder, TensorInfo, element_type
from adamas.formats.onnx.writer.converter import GraphConverter
from adamas.formats.onnx.writer.pipeline import PipelineNodes
from adamas.formats.pipeline import exported_pipeline
from adamas.graph.casts import declared_types, without_detours
from adamas.graph.row_checks import failed_rows, needs_error
from adamas.graph.value import ROWS, Value, as_float, name_of, parameter
from adamas.graph.walk import substitute, topological
from adamas.nn.network import Network

IR_VERSION = 7
OPSETS = {"": 13, ML: 2}
LATER_OPSET = 18
_LATER_OPERATORS = frozenset({"ScatterElements", "BitwiseAnd", "BitwiseOr", "BitwiseXor"})
RULES = {
    **arithmetic.RULES,
    **attention.RULES,
    **indexing.RULES,
    **reshaping.RULES,
    **convolution.RULES,
    **resize.RULES,
    **recurrent.RULES,
}


def check_destination(path: Path, overwrite: bool) -> None:
    """Raise if `path` holds anything but an ONNX model, unless `overwrite` is set."""
    check_replaceable(path, "an ONNX model", _is_onnx, overwrite)


def _is_onnx(path: Path) -> bool:
    try:
        read_model(path)
    except AdamasError:
        return False
    return True


def write(path: Path, contents: Contents, with_pipeline: bool) -> list[Path]:
    """Write the model, with its pipeline if it has one and `with_pipeline` is set, and return the path."""
    op = GraphBuilder()
    pipeline = None
    if contents.preprocessing.record is None:
        metadata = {"preprocessing": "none"}
    elif with_pipeline:
        pipeline = PipelineNodes(op, exported_pipeline(contents.preprocessing, contents.network))
        metadata = {"preprocessing": "included", **pipeline.metadata}
    else:
        metadata = {"preprocessing": "left out"}
    labels, negative = contents.output_labels()
    if labels:
        metadata["labels"] = json.dumps(labels)
    if negative:
        metadata["negative_label"] = json.dumps(negative[0])
    graph = _make_graph(op, contents, pipeline)
    domains = sorted({"", *(node.domain for node in graph.node)})
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
        producer_name="adamas",
        producer_version=__version__,
    )
    model = _in_sufficient_opset(model)
    helper.set_model_props(model, metadata)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return [path]


def _in_sufficient_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Raise the opset of a model that has one of `_LATER_OPERATORS`, which no other op needs."""
    later = {node.output[0]: node.op_type for node in model.graph.node if node.op_type in _LATER_OPERATORS}
    if not later:
        return model
    for node in model.graph.node:
        if node.op_type.startswith("Bitwise"):  # The converter knows only the operators of the first opset.
            node.op_type = "Add"
    model = version_converter.convert_version(model, LATER_OPSET)
    for node in model.graph.node:
        node.op_type = later.get(node.output[0], node.op_type)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    return model


def _typed_inputs(network: Network) -> list[Value]:
    """Return the file's inputs. One is an integer if the network reads it only as that, or as indices."""
    values = [port.value for port in network.inputs]
    indices = set(topological((node.inputs[1] for node in network.embeddings), lambda v: v.op == "slice"))
    dtypes = declared_types(values, (port.value for port in network.outputs))
    return [
        parameter(name_of(x), x.shape, "int64" if x in indices and dtype == "float32" else dtype)
        for x, dtype in zip(values, dtypes, strict=True)
    ]


def _nan_where(op: GraphBuilder, has_failed: str, results: list[Value]) -> str:
    """Return a column of NaN for failed rows, and else 0. If a result cannot show that, they stop the run."""
    numbers = np.array([0, np.nan][: 1 if needs_error(results) else 2], np.float32)
    return op("Gather", numbers, op("Reshape", op("Cast", has_failed, to=element_type("int64")), [ROWS, 1]))


def _make_graph(op: GraphBuilder, contents: Contents, pipeline: PipelineNodes | None) -> onnx.GraphProto:
    network = contents.network
    values = [port.value for port in network.inputs] if pipeline else _typed_inputs(network)
    pairs = list(zip(network.inputs, values, strict=True))
    # Inputs and outputs take their names first, so that no inner tensor can take one.
    if pipeline:
        inputs = pipeline.ports
    else:
        inputs = [TensorInfo(op.name(port.name), element_type(x.dtype), x.shape) for port, x in pairs]
    output_names = [op.name(port.name) for port in network.outputs]
    weights = {weight.value: op.constant(array, weight.name) for weight, array in contents.arrays.items()}
    tensors = pipeline.inputs() if pipeline else [port.name for port in inputs]
    converter = GraphConverter(op, RULES, weights, dict(zip(values, tensors, strict=True)))
    results = substitute(
        (port.value for port in network.outputs), {port.value: as_float(x) for port, x in pairs}
    )
    results = keeping_nan(without_detours(results))
    has_failed = failed_rows(results)
    flags = [] if has_failed is None else [has_failed]
    converter.convert([*results, *flags])

    unchecked = [] if pipeline and pipeline.checks_rows else [p.name for p in inputs if p.kind == FLOAT]
    unchecked += [_nan_where(op, converter.tensor(flag), results) for flag in flags]
    nan_guard = nan_unless_finite(op, unchecked) if unchecked else None
    outputs = []
    for name, result in zip(output_names, results, strict=True):
        y = converter.tensor(result)
        kind = element_type(result.dtype)
        if pipeline:
            y, kind = pipeline.output(y, result.shape, result.dtype)
        guard = nan_guard and op("Reshape", nan_guard, [ROWS, *[1] * (result.ndim - 1)])
        if guard and kind in (FLOAT, DOUBLE):
            op.emit(
                "Add",
                [y, guard if kind == FLOAT else op("Cast", guard, to=kind)],
                [name],
                doc_string="" if flags else NAN_GUARD,  # The reader drops a guard of the inputs alone.
            )
        else:
            op.emit("Identity", [blanked(op, op("IsNaN", guard), y, result.dtype) if guard else y], [name])
        outputs.append(TensorInfo(name, kind, result.shape))
    return op.graph(inputs, outputs)
