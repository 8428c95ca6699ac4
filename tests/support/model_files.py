"""Looking inside model files, and editing them."""

import json
import tempfile
from pathlib import Path

import safetensors.numpy

from adamas.formats.native import model_file

RELEASED = Path(__file__).parents[1] / "formats" / "released"
"""Files that earlier versions wrote. Beside a model is a JSON file with inputs and what it gave for them."""


def network_of(model):
    """Return a model's network as it would be saved."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.safetensors")
        return model_file.read(path, lambda size: None).network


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
