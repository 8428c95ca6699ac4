"""The whole file: its inputs, the network, its outputs and its metadata."""

import json
from pathlib import Path

import onnx
from onnx import helper

from adamas._version import __version__
from adamas.destinations import check_replaceable
from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats.foreign import output_labels
from adamas.formats.native.model_file import Contents
from adamas.formats.onnx.reader.file import NAN_GUARD, read_model
from adamas.formats.onnx.writer import arithmetic, moves, recurrent, scans, windows
from adamas.formats.onnx.writer.builder import FLOAT, INT64, ML, Builder, Port
from adamas.formats.onnx.writer.non_finite import keeping_nan, nan_unless_finite
from adamas.formats.onnx.writer.pipeline import Raw
from adamas.formats.onnx.writer.tensors import Tensors
from adamas.formats.pipeline.operations import preprocessing_of
from adamas.graph.value import ROWS, Value
from adamas.graph.walk import topological
from adamas.nn.network import Network

IR_VERSION = 7
OPSETS = {"": 13, ML: 2}
RULES = {**arithmetic.RULES, **moves.RULES, **windows.RULES, **recurrent.RULES, **scans.RULES}


def check_destination(path: Path, overwrite: bool) -> None:
    check_replaceable(path, "an ONNX model", _is_onnx, overwrite)


def _is_onnx(path: Path) -> bool:
    try:
        read_model(path)
    except AdamasError:
        return False
    return True


def write(path: Path, contents: Contents, with_pipeline: bool) -> list[Path]:
    model = _model(contents, with_pipeline)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return [path]


def _model(contents: Contents, with_pipeline: bool) -> onnx.ModelProto:
    op, preprocessing = Builder(), contents.preprocessing
    raw = Raw(op, preprocessing_of(contents)) if with_pipeline and preprocessing.record is not None else None
    metadata = {
        "preprocessing": "included" if raw else "none" if preprocessing.record is None else "left out"
    }
    metadata |= raw.metadata if raw else {}
    labels, negative = output_labels(contents)
    metadata |= {"labels": json.dumps(labels)} if labels else {}
    metadata |= {"negative_label": json.dumps(negative[0])} if negative else {}
    graph = _graph(op, contents, raw)
    domains = sorted({"", *(node.domain for node in graph.node)})
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
        producer_name="adamas",
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata)
    return model


def _wholly_indices(network: Network) -> set[Value]:
    """The values all of whose elements an embedding looks up."""
    indices = (embedding.inputs[1] for embedding in network.embeddings)
    return set(topological(indices, lambda value: value.op == "slice"))


def _graph(op: Builder, contents: Contents, raw: Raw | None) -> onnx.GraphProto:
    network, indices = contents.network, _wholly_indices(contents.network)
    values = [port.value for port in network.inputs]
    inputs = (
        raw.ports
        if raw
        else [
            Port(op.name(p.name), INT64 if p.value in indices else FLOAT, p.value.shape)
            for p in network.inputs
        ]
    )
    # The ports take their names first, so that no inner tensor displaces one.
    names = [op.name(port.name) for port in network.outputs]
    weights = {
        weight.value: op.constant(array, weight.name)
        for weight, array in zip(network.weights, contents.weights, strict=True)
    }
    given = (
        raw.inputs() if raw else [p.name if p.kind == FLOAT else op("Cast", p.name, to=FLOAT) for p in inputs]
    )
    tensors = Tensors(op, RULES, weights, dict(zip(values, given, strict=True)))
    if not raw:
        tensors.integers = {
            v: port.name for v, port in zip(values, inputs, strict=True) if port.kind == INT64
        }
    tensors.add(results := keeping_nan(port.value for port in network.outputs))
    floats = [] if raw and raw.checks_rows else [port.name for port in inputs if port.kind == FLOAT]
    poison, outputs = nan_unless_finite(op, floats) if floats else None, []
    for name, result in zip(names, results, strict=True):
        y, shape = tensors.last(result), result.shape
        y, kind = raw.output(y, shape) if raw else (y, FLOAT)
        if poison:
            own = op("Reshape", poison, [ROWS, *[1] * (len(shape) - 1)])
            own = own if kind == FLOAT else op("Cast", own, to=kind)
            op.emit("Add", [y, own], [name], doc_string=NAN_GUARD)
        else:
            op.emit("Identity", [y], [name])
        outputs.append(Port(name, kind, shape))
    return op.graph(inputs, outputs)
