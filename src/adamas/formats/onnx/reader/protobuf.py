"""Reading an ONNX file's arrays, nodes and attributes, with checks, since anyone may have written it."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, SupportsInt, cast

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.graph.value import MAX_RANK, MAX_SIZE

MAX_FILE_BYTES = 2**31 - 1
OPSETS = range(7, 30)
ML_DOMAIN = "ai.onnx.ml"
"""The domain of the operators for classical machine learning, of which scikit-learn's exporter uses some."""
_DTYPE_NAMES = {
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.DOUBLE: "float64",
    **{
        getattr(TensorProto, name.upper()): name
        for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}


def printable(name: object) -> str:
    """Return text from the file in a form that is short and safe to print. Invalid UTF-8 comes as bytes."""
    return "".join(c if c.isprintable() else "?" for c in str(name)[:100])


def dtype_name(code: int) -> str:
    """Return NumPy's name for one of ONNX's element types, or raise if it is not supported."""
    if code not in _DTYPE_NAMES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise AdamasError(f"the type {name} is not supported. Export the model in float32.")
    return _DTYPE_NAMES[code]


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


def read_opset(model: onnx.ModelProto) -> int:
    """Return the version of ONNX's own operators that the model uses, or raise if it is not supported."""
    newest = min(OPSETS[-1], onnx.defs.onnx_opset_version())
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), newest)
    if not OPSETS[0] <= opset <= newest:
        fix = ", or upgrade the onnx package" if opset in OPSETS else ""
        raise AdamasError(f"its opset is {opset}. Export it with one from {OPSETS[0]} to {newest}{fix}.")
    return int(opset)


def read_array(tensor: TensorProto, folder: Path) -> Array:
    """Return a tensor's data. `folder` is the model's, where external data files must lie."""
    dtype = np.dtype(dtype_name(tensor.data_type))
    shape = tuple(tensor.dims)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > MAX_SIZE:
        raise AdamasError(
            f"its shape {printable(shape)} is past the limits of {MAX_RANK} axes and {MAX_SIZE:,} elements."
        )
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _read_external_data(tensor, folder, math.prod(shape) * dtype.itemsize)
        return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise AdamasError(f"it is damaged: its data does not fill its shape {shape}.") from None


def _read_external_data(tensor: TensorProto, folder: Path, size: int) -> bytes:
    fields = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    where = f"its data file {printable(location)!r}"
    parts = PureWindowsPath(location)  # This understands the separators and the roots of every system.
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
            f"it is damaged: its offset and length {printable(numbers)} do not give {size:,} bytes."
        )
    offset = int(numbers[0])
    file_size = path.stat().st_size
    if offset + size > file_size:
        raise AdamasError(
            f"{where} is truncated: it has {file_size:,} bytes, but {offset + size:,} are needed."
        )
    require_on_host(3 * size, "Reading it", "Free some memory.")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def operator_name(node: NodeProto) -> str:
    """Return a node's operator, with its domain if that is not one of ONNX's own."""
    is_standard = node.domain in ("", "ai.onnx", ML_DOMAIN)
    return printable(node.op_type if is_standard else f"{node.domain}.{node.op_type}")


def _names_read(node: NodeProto) -> Iterator[str]:
    """Yield the names that a node reads, including those that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        yield from (info.name for info in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)


def needed_nodes(graph: onnx.GraphProto, outer_names: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """Check that the graph is in order, and return the nodes that its outputs need and the names they read.

    `outer_names` are the values that are defined outside this graph.
    """
    stored = [
        *(tensor.name for tensor in graph.initializer),
        *(t.values.name for t in graph.sparse_initializer),
    ]
    available = {"", *outer_names, *stored}
    defined_here = {*stored, *(info.name for info in graph.input)}
    for node in graph.node:
        if missing := [name for name in node.input if name not in available]:
            raise AdamasError(
                f"it is damaged, or has a cycle: a {operator_name(node)} reads {printable(missing[0])!r}, "
                "which nothing before it makes."
            )
        for name in filter(None, node.output):
            if name in defined_here:
                raise AdamasError(f"it is damaged: {printable(name)!r} is made twice.")
            defined_here.add(name)
            available.add(name)
    needed = {info.name for info in graph.output}
    nodes = []
    if missing := [name for name in needed if not name or name not in available]:
        raise AdamasError(f"it is damaged: nothing makes its output {printable(missing[0])!r}.")
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(filter(None, _names_read(node)))
    return nodes[::-1], needed


def check_node(node: NodeProto, opset: int) -> None:
    """Check a node against ONNX's schema. ONNX's own checker would open the files that a tensor names."""
    try:
        is_ml = node.domain == ML_DOMAIN  # None of those that are supported has had a second version.
        schema = onnx.defs.get_schema(node.op_type, 1 if is_ml else opset, ML_DOMAIN if is_ml else "")
    except onnx.defs.SchemaError:
        raise AdamasError(f"opset {opset} has no such operator.") from None
    given = {attribute.name: attribute.type for attribute in node.attribute}
    types = {name: int(cast(SupportsInt, wanted.type)) for name, wanted in schema.attributes.items()}
    for name, attribute_type in given.items():
        if types.get(name) != attribute_type:
            raise AdamasError(f"in opset {opset} it has no attribute {printable(name)} of that type.")
    missing = [name for name, wanted in schema.attributes.items() if wanted.required and name not in given]
    if missing:
        raise AdamasError(f"it is damaged: it lacks the attribute {missing[0]}.")
    is_variadic = schema.max_input > len(schema.inputs)
    required = node.input if is_variadic else node.input[: schema.min_input]
    if not schema.min_input <= len(node.input) <= schema.max_input or not all(required):
        raise AdamasError(f"it is damaged: it cannot have {sum(map(bool, node.input))} inputs.")


def read_attributes(node: NodeProto, folder: Path) -> dict[str, Any]:
    def read(attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return read_array(attribute.t, folder)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        if node.op_type == "Cast" and attribute.name == "to":
            dtype_name(attribute.i)  # Report a bad type even if the node's input could not be converted.
        return onnx.helper.get_attribute_value(attribute)

    return {attribute.name: read(attribute) for attribute in node.attribute}
