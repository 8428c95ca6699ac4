"""Importing ONNX files.

- `protobuf` reads the file and its arrays, and validates its nodes against ONNX's definitions.
- `classifiers` gives scikit-learn's classifiers the outputs of Adamas's, and `ports` finds the batch axis of
  each input and output.
- `converter` visits the nodes in order. It hands a node whose inputs are all constant to `constant_folding`,
  and any other to its function in `operators/`, which `registry` lists.
- Those functions work on the `tensors` of this package, which keep ONNX's order of axes without moving any
  data. Their shapes may hold `symbolic_lengths`, which `open_shapes` follows through the graph.
  `element_types` says how their types are held, and `broadcasting` brings several into one layout.
- `row_numbers` lets a graph index each row by its own number.
- `builder` collects the weights and the layers that they create.
"""

import warnings
from pathlib import Path

import onnx

from adamas import untrusted
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError, DataWarning
from adamas.formats.native.model_file import Contents
from adamas.formats.onnx import NAN_GUARD
from adamas.formats.onnx.reader.classifiers import simplify_classifier
from adamas.formats.onnx.reader.converter import GraphConverter
from adamas.formats.onnx.reader.protobuf import read_model


def read(path: Path) -> Contents:
    """Import an ONNX file."""
    model = read_model(path)
    _remove_nan_guards(model)
    classes = simplify_classifier(model, path.parent)
    converter = GraphConverter(model, path.parent)
    network, weights = converter.convert()
    preprocessing = Preprocessing()
    try:
        preprocessing = Preprocessing.from_json({"labels": classes}) if classes else _read_labels(model)
    except AdamasError:  # Other tools use the same key in their own ways.
        converter.builder.notes.append(
            "Its labels are left out, since they are not a JSON list of distinct names."
        )
    for note in dict.fromkeys(converter.builder.notes):
        warnings.warn(f"{path}: {note}", DataWarning, stacklevel=2)
    return Contents(network, weights, 0, (), preprocessing)


def _remove_nan_guards(model: onnx.ModelProto) -> None:
    """Undo the exporter's guards.

    `predict` has its own, and these would hide a final softmax from the loss.
    """
    for node in model.graph.node:
        if node.doc_string == NAN_GUARD and node.op_type == "Add":
            node.op_type = "Identity"
            del node.input[1:]


def _read_labels(model: onnx.ModelProto) -> Preprocessing:
    metadata = {
        entry.key: untrusted.parse(str(entry.value).encode())
        for entry in model.metadata_props
        if entry.key in ("labels", "negative_label")
    }
    if isinstance(labels := metadata.get("labels"), list) and "negative_label" in metadata:
        labels = [metadata["negative_label"], *labels]
    return Preprocessing.from_json({"labels": labels})
