"""Looking inside models and their files, and editing the files."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from adamas.formats.lengths import with_shapes
from adamas.formats.native import model_file
from adamas.graph.casts import without_detours
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import as_float, name_of, parameter
from adamas.graph.walk import substitute

RELEASED = Path(__file__).parents[1] / "formats" / "released"
"""Files that earlier versions wrote. Beside a model is a JSON file with inputs and what it gave for them."""


def network_of(model):
    return model._state.network


def interpreted(contents, *inputs):
    """Return the outputs of a file's contents in float64, without compiling anything."""
    network = with_shapes(contents.network, tuple(np.shape(x)[1:] for x in inputs))
    names = [source.value.attrs["name"] for source in (*network.inputs, *network.weights)]
    arrays = dict(zip(names, [*map(np.asarray, inputs), *contents.weights], strict=True))
    values = expand([port.value for port in network.outputs], training=False)
    exact = {  # Even float64 would round an int64.
        port.value: as_float(parameter(name_of(port.value), port.value.shape, "int64"))
        for port in network.inputs
        if arrays[name_of(port.value)].dtype.kind in "iu"
    }
    return interpret(without_detours(substitute(values, exact)), arrays, len(inputs[0]))


def interpreted_model(model, *inputs):
    return interpreted(model._state.contents(), *inputs)


def opened(path):
    """Return a file's metadata and its tensors."""
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["adamas"]), safetensors.numpy.load_file(path)


def rewrite(path, change):
    """Apply `change(metadata, network, tensors)` to a file, and give it a checksum that matches."""
    metadata, tensors = opened(path)
    change(metadata, metadata["model"]["network"], tensors)
    metadata["sha256"] = model_file.checksum(metadata["model"], tensors)
    safetensors.numpy.save_file(tensors, path, {"adamas": json.dumps(metadata)})


def places(record):
    """Yield a container and a key for every entry of nested JSON."""
    if isinstance(record, dict | list):
        for key in list(record) if isinstance(record, dict) else range(len(record)):
            yield record, key
            yield from places(record[key])
