"""The file and its tensors, which anyone may have written."""

import math
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.graph.value import MAX_RANK, MAX_SIZE

MAX_FILE_BYTES = 2**31 - 1
OPSETS = range(7, 30)
NAN_GUARD = "Adds NaN to the rows whose inputs are not finite, and 0 to the others."
"""The description of the node that ends each output of a file that Adamas exported."""
_KINDS = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    **{
        getattr(TensorProto, name.upper()): name
        for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}


def shown(name: object) -> str:
    """Text from the file, short and safe to print. Protobuf gives bytes for what is not UTF-8."""
    return "".join(c if c.isprintable() else "?" for c in str(name)[:100])


def kind_of(code: int) -> str:
    if code not in _KINDS:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise AdamasError(f"the type {name} is not supported. Export the model in float32.")
    return _KINDS[code]


def read_model(path: Path) -> onnx.ModelProto:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise AdamasError(f"its {size:,} bytes are past ONNX's limit of 2 GiB.")
    require_on_host(4 * size, "Reading this file", "Free some memory.")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except (DecodeError, UnicodeDecodeError):
        raise AdamasError("it is truncated or damaged, or is not an ONNX file.") from None
    if not model.graph.output or not model.opset_import:
        raise AdamasError("it is truncated, or is not an ONNX model: it has no outputs, or no opset.")
    for name in ("node", "initializer", "input", "output"):
        if (count := len(getattr(model.graph, name))) > MAX_ENTRIES:
            raise AdamasError(f"its {count:,} {name}s are past the limit of {MAX_ENTRIES:,}.")
    return model


def opset_of(model: onnx.ModelProto) -> int:
    newest = min(OPSETS[-1], onnx.defs.onnx_opset_version())
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), newest)
    if not OPSETS[0] <= opset <= newest:
        fix = ", or upgrade the onnx package" if opset in OPSETS else ""
        raise AdamasError(f"its opset is {opset}. Export it with one from {OPSETS[0]} to {newest}{fix}.")
    return int(opset)


def array_of(tensor: TensorProto, folder: Path) -> Array:
    kind, shape = np.dtype(kind_of(tensor.data_type)), tuple(tensor.dims)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > MAX_SIZE:
        raise AdamasError(
            f"its shape {shown(shape)} is past the limits of {MAX_RANK} axes and {MAX_SIZE:,} elements."
        )
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _external(tensor, folder, math.prod(shape) * kind.itemsize)
        return np.frombuffer(data, kind.newbyteorder("<")).astype(kind, copy=False).reshape(shape)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise AdamasError(f"it is damaged: its data does not fill its shape {shape}.") from None


def _external(tensor: TensorProto, folder: Path, size: int) -> bytes:
    fields = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    where, parts = f"its data file {shown(location)!r}", PureWindowsPath(location)
    if parts.anchor or ".." in parts.parts or not location.isprintable():
        raise AdamasError(f"{where} must be a plain path inside the model's folder.")
    try:
        path = (folder / location).resolve(strict=True)
    except (OSError, RuntimeError):
        raise AdamasError(f"{where} is missing. Keep it in the model's folder.") from None
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise AdamasError(f"{where} must be a regular file inside the model's folder, not a link out of it.")
    numbers = fields.get("offset", "0"), fields.get("length", str(size))
    if not all(text.isdecimal() and len(text) < 20 for text in numbers) or int(numbers[1]) != size:
        raise AdamasError(
            f"it is damaged: its offset and length {shown(numbers)} do not give {size:,} bytes."
        )
    if (end := int(numbers[0]) + size) > (held := path.stat().st_size):
        raise AdamasError(f"{where} is truncated: it has {held:,} bytes, but {end:,} are needed.")
    require_on_host(3 * size, "Reading it", "Free some memory.")
    with path.open("rb") as file:
        file.seek(end - size)
        return file.read(size)
