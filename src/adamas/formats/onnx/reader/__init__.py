"""Reading ONNX files. A walk over the nodes folds what is constant, and writes the rest in our own ops."""

import warnings
from pathlib import Path

import onnx

from adamas import untrusted
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError, DataWarning
from adamas.formats.native.model_file import Contents
from adamas.formats.onnx.reader.file import NAN_GUARD, read_model
from adamas.formats.onnx.reader.walk import Walk


def read(path: Path) -> Contents:
    model = read_model(path)
    _remove_nan_guards(model)
    walk = Walk(model, path.parent)
    network, weights = walk.network()
    preprocessing = Preprocessing()
    try:
        preprocessing = _labels(model)
    except AdamasError:  # Other tools use the same key in their own ways.
        walk.builder.notes.append(
            "Its labels are left out, since they are not a JSON list of distinct names."
        )
    for note in dict.fromkeys(walk.builder.notes):
        warnings.warn(f"{path}: {note}", DataWarning, stacklevel=2)
    return Contents(network, weights, 0, (), preprocessing)


def _remove_nan_guards(model: onnx.ModelProto) -> None:
    """`predict` has its own guard, and one in the network would hide a final softmax from the loss."""
    for node in model.graph.node:
        if node.doc_string == NAN_GUARD and node.op_type == "Add":
            node.op_type = "Identity"
            del node.input[1:]


def _labels(model: onnx.ModelProto) -> Preprocessing:
    found = {
        entry.key: untrusted.parse(str(entry.value).encode())
        for entry in model.metadata_props
        if entry.key in ("labels", "negative_label")
    }
    if isinstance(labels := found.get("labels"), list) and "negative_label" in found:
        labels = [found["negative_label"], *labels]
    return Preprocessing.from_json({"labels": labels})
