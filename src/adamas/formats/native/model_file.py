"""The model file: safetensors, with the network as checksummed JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from adamas import untrusted
from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path, check_writable
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing
from adamas.formats.native import network_json
from adamas.formats.native.settings_json import loss_specs_from_json, loss_specs_to_json
from adamas.nn.losses import LossSpec
from adamas.nn.network import Network
from adamas.untrusted import field, list_of

VERSION = 4
MAX_FILE_BYTES = 16 << 30
MAX_HEADER_BYTES = 64 << 20
_KEY = "adamas"
_TRAINING = "/"
"""What the names of a checkpoint's further tensors start with. No weight's does."""
_OTHER_FORMATS = (".c", ".h5", ".keras", ".onnx")


@dataclass(frozen=True)
class Training:
    """What a checkpoint adds. Whoever uses it checks it."""

    record: dict[str, Any]
    tensors: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Contents:
    network: Network
    weights: list[NDArray[Any]]
    seed: int
    loss_specs: tuple[LossSpec, ...]
    """The last fit's, for each output, or none."""
    preprocessing: Preprocessing
    training: Training | None = None
    monitored: Mapping[str, float] | None = None
    """The result for which `ModelCheckpoint` kept these weights, by its name. It is only written."""


def checksum(model: object, tensors: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode())
    for name in sorted(tensors):
        array = tensors[name]
        if name.startswith(_TRAINING):  # The network gives only the weights' names and shapes.
            digest.update(json.dumps([name, array.itemsize, array.shape], separators=(",", ":")).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def destination(given: object) -> Path:
    """Refuse, before any training, a path that `write` would refuse after it."""
    path = _path(given)
    check_writable(path, "model.safetensors")
    try:
        _check_suffix(path)
    except AdamasError as error:
        raise AdamasError(f"Cannot save to {path}: {error}") from None
    return path


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise AdamasError(f"a model is saved as safetensors, not as {path.suffix}. Name it .safetensors.")


def write(given: str | os.PathLike[str], contents: Contents) -> None:
    path = _path(given)
    model: dict[str, Any] = {
        "network": network_json.to_json(contents.network),
        "seed": contents.seed,
        "goals": loss_specs_to_json(contents.loss_specs),
        **contents.preprocessing.to_json(),
    }
    if contents.monitored:
        model["monitored"] = dict(contents.monitored)
    tensors = {
        weight.name: array for weight, array in zip(contents.network.weights, contents.weights, strict=True)
    }
    if contents.training:
        model["training"] = contents.training.record
        for name, array in contents.training.tensors.items():
            tensors[_TRAINING + name] = np.asarray(array, order="C")
    metadata = json.dumps(
        {"version": VERSION, "sha256": checksum(model, tensors), "model": model}, separators=(",", ":")
    )
    data = safetensors.numpy.save(tensors, {_KEY: metadata})
    try:
        # Never write what could not be read back.
        _check_sizes(len(data), int.from_bytes(data[:8], "little"))
        _contents(model, tensors)
        _check_suffix(path)
        if path.exists() and not path.is_file():
            raise AdamasError("it exists, and is not a file.")
        with replacing(path) as file:
            file.write(data)
    except (AdamasError, OSError) as error:
        raise AdamasError(
            f"Cannot save {path}: {_reason(error)} Any earlier file there is unchanged."
        ) from None


def read(given: str | os.PathLike[str], require: Callable[[int], None]) -> Contents:
    """`require` gets the bytes of memory that reading will take, and may refuse."""
    path = _path(given)
    with failing_to(f"load {path}"):
        if not path.is_file():
            raise AdamasError("it is not a file." if path.exists() else "there is no such file.")
        with path.open("rb") as file:
            metadata = _metadata(file)
            require(2 * file.seek(0, os.SEEK_END))
            file.seek(0)
            tensors = _tensors(file.read())
        if checksum(metadata.get("model"), tensors) != metadata.get("sha256"):
            raise AdamasError("it was altered or damaged after it was saved: its checksum does not match.")
        model = field(metadata, "model", dict)
        if (metadata["version"] >= 3) != ("pipeline" in model):
            raise AdamasError("it was altered: its fields are not those of its version.")
        return _contents(_from_version_1(model) if metadata["version"] == 1 else model, tensors)


def starts_as_one(path: Path) -> bool:
    """A model file may have been given any name. If it cannot be read, whoever reads it next says why."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                # The high half of the header's size, and its start.
                return file.read(10)[4:] == b'\0\0\0\0{"'
    return False


def _path(given: object) -> Path:
    return as_path(given, "a model file")


def _reason(error: Exception) -> str:
    return f"{error.strerror or error}." if isinstance(error, OSError) else str(error)


def _check_sizes(size: int, header_size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise AdamasError(f"its {size:,} bytes are past the limit of {MAX_FILE_BYTES >> 30} GiB.")
    if header_size > MAX_HEADER_BYTES:
        raise AdamasError(
            f"its header of {header_size:,} bytes is past the limit of {MAX_HEADER_BYTES >> 20} MiB."
        )


def _metadata(file: BinaryIO) -> dict[str, Any]:
    """Everything that can be refused before the weights are read."""
    size, start = os.fstat(file.fileno()).st_size, file.read(9)
    if len(start) == 9 and start[8:] != b"{":
        raise AdamasError("it is not a safetensors file, as Adamas's models are.")
    header_size = int.from_bytes(start[:8], "little") if len(start) == 9 else 1
    _check_sizes(size, header_size)
    if size < 8 + header_size:
        raise AdamasError(f"it is truncated: it ends in its header, after {size:,} bytes.")
    header = untrusted.parse(start[8:] + file.read(max(header_size - 1, 0)))
    extra = header.pop("__metadata__", None)
    if not isinstance(extra, dict) or not isinstance(extra.get(_KEY), str):
        raise AdamasError("it is a safetensors file, but holds no Adamas network.")
    metadata: dict[str, Any] = untrusted.parse(extra[_KEY].encode(errors="replace"))
    version = field(metadata, "version", int)
    if version > VERSION:
        raise AdamasError(
            f"it is newer than this Adamas: its format is version {version}, not {VERSION}. Upgrade Adamas."
        )
    if version < 1:
        raise AdamasError(f"it is damaged: there is no format version {version}.")
    ends = (max(list_of(tensor, "data_offsets", int, 2), default=0) for tensor in header.values())
    if size < (expected := 8 + header_size + max(ends, default=0)):
        raise AdamasError(f"it is truncated: it has {size:,} of its {expected:,} bytes.")
    if size > expected:
        raise AdamasError(f"it was altered or damaged: it has {size:,} bytes, but describes {expected:,}.")
    for name, tensor in header.items():
        if tensor.get("dtype") not in (("F32", "F64") if name.startswith(_TRAINING) else ("F32",)):
            raise AdamasError("it was altered: its tensors are not all float32.")
    return metadata


def _tensors(data: bytes) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, ValueError) as error:
        raise AdamasError(f"it was altered or damaged: {error}.") from None


def _from_version_1(model: dict[str, Any]) -> dict[str, Any]:
    """Its one output had a loss and metrics, with no weight and no smoothing."""
    loss_spec = {
        "loss": model.get("loss"),
        "weight": 1.0,
        "label_smoothing": 0.0,
        "metrics": field(model, "metrics", list),
    }
    loss_specs = [] if loss_spec["loss"] is None else [loss_spec]
    return {"network": model.get("network"), "seed": model.get("seed"), "goals": loss_specs}


def _contents(model: dict[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Contents:
    network = network_json.from_json(field(model, "network", dict))
    training = None
    if "training" in model:
        further = {name[1:]: array for name, array in tensors.items() if name.startswith(_TRAINING)}
        training = Training(field(model, "training", dict), further)
        tensors = {name: array for name, array in tensors.items() if not name.startswith(_TRAINING)}
    described = sorted((weight.name, weight.value.shape) for weight in network.weights)
    stored = sorted((name, array.shape) for name, array in tensors.items())
    if described != stored:
        differing = sorted(set(described) ^ set(stored))[:4] or "a name that is used twice"
        raise AdamasError(f"it was altered: its tensors and its network's weights differ in {differing}.")
    for name, array in tensors.items():
        if not np.isfinite([array.min(), array.max()]).all():
            raise AdamasError(f"its weight {name} holds a value that is not finite.")
    seed = field(model, "seed", int)
    if not 0 <= seed < 2**64:
        raise AdamasError("its seed is out of range.")
    weights = [tensors[weight.name] for weight in network.weights]
    loss_specs = loss_specs_from_json(model, len(network.outputs))
    return Contents(network, weights, seed, loss_specs, Preprocessing.from_json(model), training)
