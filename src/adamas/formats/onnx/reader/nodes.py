"""Checking a graph's nodes, and reading their attributes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, SupportsInt, cast

import onnx
from onnx import AttributeProto, NodeProto

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.file import array_of, kind_of, shown


def title_of(node: NodeProto) -> str:
    return shown(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def _reads(node: NodeProto) -> Iterator[str]:
    """With what its branches read."""
    yield from node.input
    for attribute in node.attribute:
        yield from (info.name for info in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def needed_nodes(graph: onnx.GraphProto, outer: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """Those that the outputs depend on, and the names that they read."""
    stored = [
        *(tensor.name for tensor in graph.initializer),
        *(t.values.name for t in graph.sparse_initializer),
    ]
    made, own = {"", *outer, *stored}, {*stored, *(info.name for info in graph.input)}
    for node in graph.node:
        if missing := [name for name in node.input if name not in made]:
            raise AdamasError(
                f"it is damaged, or has a cycle: a {title_of(node)} reads {shown(missing[0])!r}, "
                "which nothing before it makes."
            )
        for name in filter(None, node.output):
            if name in own:
                raise AdamasError(f"it is damaged: {shown(name)!r} is made twice.")
            own.add(name)
            made.add(name)
    needed, nodes = {info.name for info in graph.output}, []
    if missing := [name for name in needed if not name or name not in made]:
        raise AdamasError(f"it is damaged: nothing makes its output {shown(missing[0])!r}.")
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(filter(None, _reads(node)))
    return nodes[::-1], needed


def check(node: NodeProto, opset: int) -> None:
    """Against ONNX's own definition. Its checker would look at the files that a tensor names."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise AdamasError(f"opset {opset} has no such operator.") from None
    given = {attribute.name: attribute.type for attribute in node.attribute}
    types = {name: int(cast(SupportsInt, wanted.type)) for name, wanted in schema.attributes.items()}
    for name, kind in given.items():
        if types.get(name) != kind:
            raise AdamasError(f"in opset {opset} it has no attribute {shown(name)} of that type.")
    if missing := [
        name for name, wanted in schema.attributes.items() if wanted.required and name not in given
    ]:
        raise AdamasError(f"it is damaged: it lacks the attribute {missing[0]}.")
    is_variadic = schema.max_input > len(schema.inputs)
    required = node.input if is_variadic else node.input[: schema.min_input]
    if not schema.min_input <= len(node.input) <= schema.max_input or not all(required):
        raise AdamasError(f"it is damaged: it cannot have {sum(map(bool, node.input))} inputs.")


def attributes_of(node: NodeProto, folder: Path) -> dict[str, Any]:
    def read(attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return array_of(attribute.t, folder)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        if node.op_type == "Cast" and attribute.name == "to":
            kind_of(attribute.i)
        return onnx.helper.get_attribute_value(attribute)

    return {attribute.name: read(attribute) for attribute in node.attribute}
