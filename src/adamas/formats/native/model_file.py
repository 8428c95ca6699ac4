"""Reading and writing the model file: safetensors, with the network as checksummed JSON in its metadata.

A file may come from anyone, so reading runs no code from it and checks every field and size.
"""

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
from adamas.nn.network import Network, WeightSpec
from adamas.nn.optimization.losses import LossSpec
from adamas.untrusted import field, list_of

VERSION = 4
OLDEST_VERSION = 3
"""The first version that a release wrote."""
MAX_FILE_BYTES = 16 << 30
MAX_HEADER_BYTES = 64 << 20
_METADATA_KEY = "adamas"
_TRAINING = "/"
"""The names of a checkpoint's extra tensors start with this. No weight's name does."""
_OTHER_SUFFIXES = (".c", ".h5", ".keras", ".onnx")


@dataclass(frozen=True)
class Training:
    """What a checkpoint adds to a model file. The code that resumes a fit checks its contents."""

    record: dict[str, Any]
    tensors: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Contents:
    """A model as a file holds it. Every format's reader returns this, and every writer takes it."""

    network: Network
    weights: list[NDArray[Any]]
    """An array for each of `network.weights`."""
    seed: int
    loss_specs: tuple[LossSpec, ...]
    """The loss and metrics of each output in the last fit, or nothing."""
    preprocessing: Preprocessing
    training: Training | None = None
    monitored: Mapping[str, float] | None = None
    """The metric for which `ModelCheckpoint` kept these weights. It is written, but not read back."""

    @property
    def arrays(self) -> dict[WeightSpec, NDArray[Any]]:
        return dict(zip(self.network.weights, self.weights, strict=True))

    def output_labels(self) -> tuple[list[Any], list[Any]]:
        """Return the label of each output, and the label left over when one output scores two classes."""
        labels = list(self.preprocessing.labels or ())
        extra = max(len(labels) - self.network.outputs[0].value.size, 0)
        return labels[extra:], labels[:extra]


def checksum(model: object, tensors: Mapping[str, NDArray[Any]]) -> str:
    """Return the SHA-256 of a file's JSON and tensors."""
    digest = hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode())
    for name in sorted(tensors):
        array = tensors[name]
        if name.startswith(_TRAINING):  # The JSON has the names and shapes of weights only.
            digest.update(json.dumps([name, array.itemsize, array.shape], separators=(",", ":")).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def destination(target: object) -> Path:
    """Return the path to save to, or raise if `write` would refuse it. Call this before a long fit."""
    path = as_path(target, "a model file")
    check_writable(path, "model.safetensors")
    try:
        _check_suffix(path)
    except AdamasError as error:
        raise AdamasError(f"Cannot save to {path}: {error}") from None
    return path


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise AdamasError(f"a model is saved as safetensors, not as {path.suffix}. Name it .safetensors.")


def write(target: str | os.PathLike[str], contents: Contents) -> None:
    """Write a model file atomically. If anything fails, an existing file is left unchanged."""
    path = as_path(target, "a model file")
    model: dict[str, Any] = {
        "network": network_json.to_json(contents.network),
        "seed": contents.seed,
        "goals": loss_specs_to_json(contents.loss_specs),
        **contents.preprocessing.to_json(),
    }
    if contents.monitored:
        model["monitored"] = dict(contents.monitored)
    tensors = {weight.name: array for weight, array in contents.arrays.items()}
    tensors |= network_json.constant_arrays(contents.network)
    if contents.training:
        model["training"] = contents.training.record
        for name, array in contents.training.tensors.items():
            tensors[_TRAINING + name] = np.asarray(array, order="C")
    metadata = json.dumps(
        {"version": VERSION, "sha256": checksum(model, tensors), "model": model}, separators=(",", ":")
    )
    data = safetensors.numpy.save(tensors, {_METADATA_KEY: metadata})
    try:
        # Never write what could not be read back.
        _check_sizes(len(data), int.from_bytes(data[:8], "little"))
        _checked_contents(model, tensors)
        _check_suffix(path)
        if path.exists() and not path.is_file():
            raise AdamasError("it exists, and is not a file.")
        with replacing(path) as file:
            file.write(data)
    except (AdamasError, OSError) as error:
        reason = f"{error.strerror or error}." if isinstance(error, OSError) else str(error)
        raise AdamasError(f"Cannot save {path}: {reason} Any earlier file there is unchanged.") from None


def read(source: str | os.PathLike[str], require_memory: Callable[[int], None]) -> Contents:
    """Read and check a model file. `require_memory` gets the bytes that reading will take, and may raise."""
    path = as_path(source, "a model file")
    with failing_to(f"load {path}"):
        if not path.is_file():
            raise AdamasError("it is not a file." if path.exists() else "there is no such file.")
        with path.open("rb") as file:
            metadata = _read_metadata(file)
            require_memory(2 * file.seek(0, os.SEEK_END))
            file.seek(0)
            try:
                tensors = safetensors.numpy.load(file.read())
            except (safetensors.SafetensorError, ValueError) as error:
                raise AdamasError(f"it was altered or damaged: {error}.") from None
        if checksum(metadata.get("model"), tensors) != metadata.get("sha256"):
            raise AdamasError("it was altered or damaged after it was saved: its checksum does not match.")
        model = field(metadata, "model", dict)
        if "pipeline" not in model:
            raise AdamasError("it was altered: its fields are not those of its version.")
        return _checked_contents(model, tensors)


def has_model_header(path: Path) -> bool:
    """Return whether a file starts as a model file does, whatever its name. An unreadable file does not."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                # The high half of the header's size is zero, and the header is a JSON object.
                return file.read(10)[4:] == b'\0\0\0\0{"'
    return False


def _check_sizes(size: int, header_size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise AdamasError(f"its {size:,} bytes are past the limit of {MAX_FILE_BYTES >> 30} GiB.")
    if header_size > MAX_HEADER_BYTES:
        raise AdamasError(
            f"its header of {header_size:,} bytes is past the limit of {MAX_HEADER_BYTES >> 20} MiB."
        )


def _check_version(version: int) -> None:
    if version > VERSION:
        raise AdamasError(
            f"it is newer than this Adamas: its format is version {version}, not {VERSION}. Upgrade Adamas."
        )
    if version < 1:
        raise AdamasError(f"it is damaged: there is no format version {version}.")
    if version < OLDEST_VERSION:
        raise AdamasError(
            f"its format is version {version}, from before the first release. This Adamas reads versions "
            f"{OLDEST_VERSION} to {VERSION}. Train and save the model again."
        )


def _read_metadata(file: BinaryIO) -> dict[str, Any]:
    """Return Adamas's metadata, after every check that can be made without reading the tensors."""
    size = os.fstat(file.fileno()).st_size
    start = file.read(9)  # The header's size, and its first character.
    if len(start) == 9 and start[8:] != b"{":
        raise AdamasError("it is not a safetensors file, as Adamas's models are.")
    header_size = int.from_bytes(start[:8], "little") if len(start) == 9 else 1
    _check_sizes(size, header_size)
    if size < 8 + header_size:
        raise AdamasError(f"it is truncated: it ends in its header, after {size:,} bytes.")
    header = untrusted.parse(start[8:] + file.read(max(header_size - 1, 0)))
    extra = header.pop("__metadata__", None)
    if not isinstance(extra, dict) or not isinstance(extra.get(_METADATA_KEY), str):
        raise AdamasError("it is a safetensors file, but holds no Adamas network.")
    metadata: dict[str, Any] = untrusted.parse(extra[_METADATA_KEY].encode(errors="replace"))
    _check_version(field(metadata, "version", int))
    ends = (max(list_of(tensor, "data_offsets", int, 2), default=0) for tensor in header.values())
    expected = 8 + header_size + max(ends, default=0)
    if size < expected:
        raise AdamasError(f"it is truncated: it has {size:,} of its {expected:,} bytes.")
    if size > expected:
        raise AdamasError(f"it was altered or damaged: it has {size:,} bytes, but describes {expected:,}.")
    for name, tensor in header.items():
        others = ("F64",) if name.startswith(_TRAINING) else ("U8", "I32", "I64") if "/" not in name else ()
        if tensor.get("dtype") not in ("F32", *others):
            raise AdamasError("it was altered: its tensors are not all float32.")
    return metadata


def _checked_contents(model: dict[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Contents:
    """Build the contents from a file's JSON and tensors, and check that the two agree."""
    network = network_json.from_json(field(model, "network", dict), tensors)
    constants = network_json.constant_arrays(network)
    tensors = {name: array for name, array in tensors.items() if name not in constants}
    training = None
    if "training" in model:
        extra = {name[1:]: array for name, array in tensors.items() if name.startswith(_TRAINING)}
        training = Training(field(model, "training", dict), extra)
        tensors = {name: array for name, array in tensors.items() if not name.startswith(_TRAINING)}
    described = sorted((weight.name, weight.value.shape) for weight in network.weights)
    stored = sorted((name, array.shape) for name, array in tensors.items())
    if described != stored:
        differing = sorted(set(described) ^ set(stored))[:4] or "a name that is used twice"
        raise AdamasError(f"it was altered: its tensors and its network's weights differ in {differing}.")
    for name, array in tensors.items():
        if array.dtype != np.float32:
            raise AdamasError(f"it was altered: its weight {name} is not float32.")
        if not np.isfinite([array.min(), array.max()]).all():
            raise AdamasError(f"its weight {name} holds a value that is not finite.")
    seed = field(model, "seed", int)
    if not 0 <= seed < 2**64:
        raise AdamasError("its seed is out of range.")
    weights = [tensors[weight.name] for weight in network.weights]
    loss_specs = loss_specs_from_json(model, len(network.outputs))
    return Contents(network, weights, seed, loss_specs, Preprocessing.from_json(model), training)
