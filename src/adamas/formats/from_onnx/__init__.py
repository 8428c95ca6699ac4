"""Reading ONNX files. A walk over the nodes folds what is constant, and writes the rest in our own ops."""

import warnings
from pathlib import Path

from adamas import untrusted
from adamas.data.legend import Legend
from adamas.errors import AdamasError, DataWarning
from adamas.formats.from_onnx.file import read_model
from adamas.formats.from_onnx.walk import Walk
from adamas.formats.model_file import Contents


def read(path: Path) -> Contents:
    model = read_model(path)
    walk = Walk(model, path.parent)
    network, weights = walk.network()
    labels = next((entry.value for entry in model.metadata_props if entry.key == "labels"), None)
    legend = Legend()
    try:
        if labels is not None:
            legend = Legend.from_json({"labels": untrusted.parse(str(labels).encode())})
    except AdamasError:  # Other tools use the same key in their own ways.
        walk.builder.notes.append(
            "Its labels are left out, since they are not a JSON list of distinct names."
        )
    for note in dict.fromkeys(walk.builder.notes):
        warnings.warn(f"{path}: {note}", DataWarning, stacklevel=2)
    return Contents(network, weights, 0, (), legend)
