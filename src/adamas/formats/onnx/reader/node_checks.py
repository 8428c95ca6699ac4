"""Validating a graph's nodes, and reading their attributes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, SupportsInt, cast

import onnx
from onnx import AttributeProto, NodeProto

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.protobuf import dtype_name, printable, read_array


def operator_name(node: NodeProto) -> str:
    """Return a node's operator, with its domain if that is not ONNX's own."""
    return printable(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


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
        schema = onnx.defs.get_schema(node.op_type, opset)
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
