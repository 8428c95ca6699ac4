"""The ops of the model file. Files outlive the compiler, so these names and fields never change.

Reading a node applies the same shape rules as building a network by hand, so a file cannot describe
anything that a program could not.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.untrusted import field, list_of
from adamas.graph import composites, ops, windows
from adamas.graph.value import MAX_RANK, Value, as_float, constant, elementwise, matmul
from adamas.graph.windows import Window

Node = Mapping[str, Any]


@dataclass(frozen=True)
class Op:
    graph_name: str
    inputs: int
    read: Callable[..., Value]
    """From the node and its inputs."""
    write: Callable[[Value], Node] = lambda _: {}


def _plain(graph_name: str, inputs: int, function: Callable[..., Value] | None = None) -> Op:
    build = function or partial(elementwise, graph_name)
    return Op(graph_name, inputs, lambda _, *sources: build(*sources))


def _read_constant(node: Node) -> Value:
    is_special = node.get("value") in ("inf", "-inf", "nan")
    return constant(float(node["value"]) if is_special else field(node, "value", float))


def _write_constant(value: Value) -> Node:
    number = value.attrs["number"]
    return {"value": number if math.isfinite(number) else str(number)}


_WINDOW_FIELDS = {
    "size": "size",
    "strides": "strides",
    "dilation": "dilation",
    "before": "pad_before",
    "after": "pad_after",
}


def _read_window(node: Node) -> Window:
    pairs: dict[str, Any] = {own: tuple(list_of(node, name, int, 2)) for own, name in _WINDOW_FIELDS.items()}
    return Window(**pairs)


def _write_window(value: Value) -> Node:
    return {name: list(getattr(value.attrs["window"], own)) for own, name in _WINDOW_FIELDS.items()}


def _pool(graph_name: str) -> Op:
    return Op(graph_name, 1, lambda node, x: windows.pool(graph_name, x, _read_window(node)), _write_window)


def _reduction(function: Callable[..., Value]) -> Op:
    return Op(
        function.__name__,
        1,
        lambda node, x: function(x, list_of(node, "axes", int, MAX_RANK), keepdims=True),
        lambda value: {"axes": list(range(value.attrs["start"], value.attrs["stop"]))},
    )


OPS: Mapping[str, Op] = {
    **{name: _plain(name, 2) for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: _plain(name, 2) for name in ("less", "less_equal", "equal")},
    **{name: _plain(name, 1) for name in ("negative", "abs", "sqrt", "exp", "expm1", "log", "log1p")},
    **{name: _plain(name, 1) for name in ("relu", "elu", "tanh", "sigmoid", "softplus", "stop_gradient")},
    "where": _plain("where", 3),
    "to_float": _plain("cast", 1, as_float),
    "softmax": _plain("softmax", 1, ops.softmax),
    "matmul": _plain("matmul", 2, matmul),
    "sum": _reduction(ops.sum),
    "max": _reduction(ops.max),
    "max_pool2d": _pool("max_pool"),
    "average_pool2d": _pool("average_pool"),
    "conv2d": Op(
        "conv", 2, lambda node, x, kernel: windows.conv(x, kernel, _read_window(node)), _write_window
    ),
    "constant": Op("constant", 0, _read_constant, _write_constant),
    "reshape": Op(
        "reshape",
        1,
        lambda node, x: ops.reshape(x, list_of(node, "shape", int, MAX_RANK)),
        lambda value: {"shape": list(map(int, value.shape))},
    ),
    "dropout": Op(
        "dropout",
        1,
        lambda node, x: composites.dropout(x, field(node, "rate", float), field(node, "stream", int)),
        lambda value: {"rate": value.attrs["rate"], "stream": value.attrs["stream"]},
    ),
}
_FILE_NAMES = {op.graph_name: name for name, op in OPS.items()}


def write_node(value: Value, inputs: list[int]) -> Node:
    name = _FILE_NAMES[value.op]
    return {"op": name, "inputs": inputs, **OPS[name].write(value)}


def read_node(node: Node, inputs: list[Value]) -> Value:
    name = field(node, "op", str)
    if name not in OPS:
        raise AdamasError(f"there is no op {name[:60]!r}.")
    if len(inputs) != OPS[name].inputs:
        raise AdamasError(f"{name} takes {OPS[name].inputs} inputs, but has {len(inputs)}.")
    return OPS[name].read(node, *inputs)
