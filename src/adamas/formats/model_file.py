"""The model file: safetensors, with the network as checksummed JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats import network_json, untrusted
from adamas.formats.untrusted import field, list_of
from adamas.nn import losses, metrics
from adamas.nn.network import Network

VERSION = 1
MAX_FILE_BYTES = 16 << 30
MAX_HEADER_BYTES = 8 << 20
_KEY = "adamas"
_OTHER_FORMATS = (".c", ".h5", ".keras", ".onnx")


@dataclass(frozen=True)
class Contents:
    network: Network
    weights: list[NDArray[Any]]
    seed: int
    loss: str | None
    metrics: tuple[str, ...]


def checksum(model: object, tensors: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()


def write(given: str | os.PathLike[str], contents: Contents) -> None:
    path = _path(given)
    model = {
        "network": network_json.to_json(contents.network),
        "seed": contents.seed,
        "loss": contents.loss,
        "metrics": list(contents.metrics),
    }
    tensors = {
        weight.name: array for weight, array in zip(contents.network.weights, contents.weights, strict=True)
    }
    metadata = json.dumps(
        {"version": VERSION, "sha256": checksum(model, tensors), "model": model}, separators=(",", ":")
    )
    data = safetensors.numpy.save(tensors, {_KEY: metadata})
    try:
        # Never write what could not be read back.
        _check_sizes(len(data), int.from_bytes(data[:8], "little"))
        _contents(model, tensors)
        if path.suffix.lower() in _OTHER_FORMATS:
            raise AdamasError(f"a model is saved as safetensors, not as {path.suffix}. Name it .safetensors.")
        if path.exists() and not path.is_file():
            raise AdamasError("it exists, and is not a file.")
        with replacing(path) as file:
            file.write(data)
    except (AdamasError, OSError) as error:
        raise AdamasError(
            f"Cannot save {path}: {_reason(error)} Any earlier file there is unchanged."
        ) from None


def read(given: str | os.PathLike[str]) -> Contents:
    path = _path(given)
    try:
        if not path.is_file():
            raise AdamasError("it is not a file." if path.exists() else "there is no such file.")
        with path.open("rb") as file:
            metadata = _metadata(file)
            file.seek(0)
            tensors = _tensors(file.read())
        if checksum(metadata.get("model"), tensors) != metadata.get("sha256"):
            raise AdamasError("it was altered or damaged after it was saved: its checksum does not match.")
        return _contents(metadata.get("model"), tensors)
    except (AdamasError, OSError) as error:
        raise AdamasError(f"Cannot load {path}: {_reason(error)}") from None


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise AdamasError(f"Expected the path of a model file, but got {given!r}.")
    return Path(os.path.expanduser(os.fsdecode(given)))  # noqa: PTH111 - Path.expanduser can raise.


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
    if any(tensor.get("dtype") != "F32" for tensor in header.values()):
        raise AdamasError("it was altered: its tensors are not all float32.")
    return metadata


def _tensors(data: bytes) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, ValueError) as error:
        raise AdamasError(f"it was altered or damaged: {error}.") from None


def _contents(model: Any, tensors: Mapping[str, NDArray[Any]]) -> Contents:
    network = network_json.from_json(field(model, "network", dict))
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
    loss = model.get("loss")
    if loss not in (None, losses.CUSTOM):
        loss = losses.resolve(field(model, "loss", str)).name
    names = tuple(metrics.resolve(list_of(model, "metrics", str, 100)))
    return Contents(network, [tensors[weight.name] for weight in network.weights], seed, loss, names)
