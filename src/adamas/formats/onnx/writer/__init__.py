"""Exporting a model as ONNX.

`converter` visits the network's values, and applies to each the rule for its op from `arithmetic`,
`reshaping`, `convolution` or `recurrent`. The rules add nodes through the `builder`, and `pipeline` puts the
model's preprocessing around the network. A new op of the graph needs an entry in the `RULES` of one of those
families.
"""

import json
from pathlib import Path

import onnx
from onnx import helper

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
from adamas.formats.onnx.writer.arithmetic import keeping_nan, nan_unless_finite
from adamas.formats.onnx.writer.builder import FLOAT, INT64, ML, GraphBuilder, TensorInfo
from adamas.formats.onnx.writer.converter import GraphConverter
from adamas.formats.onnx.writer.pipeline import PipelineNodes
from adamas.formats.pipeline import exported_pipeline
from adamas.graph.value import ROWS
from adamas.graph.walk import topological
from adamas.nn.network import Network

IR_VERSION = 7
OPSETS = {"": 13, ML: 2}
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
    model = indexing.in_sufficient_opset(model)
    helper.set_model_props(model, metadata)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return [path]


def _input_ports(op: GraphBuilder, network: Network) -> list[TensorInfo]:
    """Declare the network's inputs. One that holds only an embedding's indices is int64."""
    indices = set(topological((node.inputs[1] for node in network.embeddings), lambda v: v.op == "slice"))
    return [
        TensorInfo(op.name(port.name), INT64 if port.value in indices else FLOAT, port.value.shape)
        for port in network.inputs
    ]


def _make_graph(op: GraphBuilder, contents: Contents, pipeline: PipelineNodes | None) -> onnx.GraphProto:
    network = contents.network
    # Inputs and outputs take their names first, so that no inner tensor can take one.
    inputs = pipeline.ports if pipeline else _input_ports(op, network)
    output_names = [op.name(port.name) for port in network.outputs]
    weights = {weight.value: op.constant(array, weight.name) for weight, array in contents.arrays.items()}
    values = [port.value for port in network.inputs]
    integer_inputs = {}
    if pipeline:
        tensors = pipeline.inputs()
    else:
        tensors = [port.name if port.kind == FLOAT else op("Cast", port.name, to=FLOAT) for port in inputs]
        integer_inputs = {v: port.name for v, port in zip(values, inputs, strict=True) if port.kind == INT64}
    converter = GraphConverter(op, RULES, weights, dict(zip(values, tensors, strict=True)))
    converter.integer_inputs = integer_inputs
    results = keeping_nan(port.value for port in network.outputs)
    converter.convert(results)

    unchecked = [] if pipeline and pipeline.checks_rows else [p.name for p in inputs if p.kind == FLOAT]
    nan_guard = nan_unless_finite(op, unchecked) if unchecked else None
    outputs = []
    for name, result in zip(output_names, results, strict=True):
        y = converter.tensor(result)
        element_type: int = FLOAT
        if pipeline:
            y, element_type = pipeline.output(y, result.shape)
        if nan_guard:
            guard = op("Reshape", nan_guard, [ROWS, *[1] * (result.ndim - 1)])
            if element_type != FLOAT:
                guard = op("Cast", guard, to=element_type)
            op.emit("Add", [y, guard], [name], doc_string=NAN_GUARD)
        else:
            op.emit("Identity", [y], [name])
        outputs.append(TensorInfo(name, element_type, result.shape))
    return op.graph(inputs, outputs)
