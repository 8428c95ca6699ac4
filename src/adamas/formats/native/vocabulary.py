"""The ops of the model file. Files outlive the compiler, so these names and fields never change.

Reading a node applies the same shape rules as building a network by hand, so a file cannot describe
anything that a program could not.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.native.shapes_json import shape_of, shape_to_json
from adamas.graph import composites, ops, primitives, views, windows
from adamas.graph.batch_norm import batch_norm
from adamas.graph.recurrent import GATES, OPTIONAL, Recurrence, recurrent
from adamas.graph.value import MAX_RANK, MAX_SIZE, Value, as_float, constant, elementwise, matmul
from adamas.graph.windows import Window
from adamas.untrusted import field, list_of, optional

Node = dict[str, Any]


@dataclass(frozen=True)
class Op:
    graph_name: str
    inputs: int
    read: Callable[..., Value]
    """From the node and its inputs."""
    write: Callable[[Value], Node] = lambda _: {}
    optional_inputs: int = 0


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
    return Window(**pairs, is_same=bool(optional(node, "pad_same", bool)))


def _write_window(value: Value) -> Node:
    window = value.attrs["window"]
    node: Node = {name: list(getattr(window, own)) for own, name in _WINDOW_FIELDS.items()}
    return node | {"pad_same": True} if window.is_same else node


def _pool(graph_name: str) -> Op:
    return Op(graph_name, 1, lambda node, x: windows.pool(graph_name, x, _read_window(node)), _write_window)


def _reduction(function: Callable[..., Value]) -> Op:
    return Op(
        function.__name__,
        1,
        lambda node, x: function(x, list_of(node, "axes", int, MAX_RANK), keepdims=True),
        lambda value: {"axes": list(range(value.attrs["start"], value.attrs["stop"]))},
    )


def _with_fields(graph_name: str, inputs: int, function: Callable[..., Value], **kinds: type) -> Op:
    """An op whose fields are plain attributes, and keyword arguments of its `function`."""
    return Op(
        graph_name,
        inputs,
        lambda node, *sources: function(*sources, **{n: field(node, n, kind) for n, kind in kinds.items()}),
        lambda value: {name: value.attrs[name] for name in kinds},
    )


def _read_slice(node: Node, x: Value) -> Value:
    part = optional(node, "start", int), optional(node, "stop", int), field(node, "step", int)
    return views.sliced(x, field(node, "axis", int), part)


def _write_slice(value: Value) -> Node:
    return {
        "axis": value.attrs["axis"],
        **dict(zip(("start", "stop", "step"), value.attrs["part"], strict=True)),
    }


def _read_positions(node: Node) -> Value:
    if not 0 < (count := field(node, "count", int)) <= MAX_SIZE:
        raise AdamasError(f"count must be from 1 to {MAX_SIZE:,}.")
    return primitives.positions(count)


def _read_batch_norm(node: Node, *inputs: Value) -> Value:
    momentum, epsilon = (field(node, name, float) for name in ("momentum", "epsilon"))
    warm_up = bool(optional(node, "warm_up", bool))
    return batch_norm(*inputs, momentum=momentum, epsilon=epsilon, warm_up=warm_up)


def _recurrent(cell: str) -> Op:
    kinds = {"activation": str, "recurrent_activation": str, "reset_after": bool, "backwards": bool}

    def read(node: Node, *inputs: Value) -> Value:
        how = Recurrence(cell, **{name: field(node, name, kind) for name, kind in kinds.items()})
        names = list_of(node, "given", str, len(OPTIONAL))
        if len(set(names) & set(OPTIONAL)) != len(names) or len(names) != len(inputs) - 3:
            raise AdamasError(f"given must name each input after the third, from {', '.join(OPTIONAL)}.")
        return recurrent(
            how, field(node, "result", str), inputs[:3], dict(zip(names, inputs[3:], strict=True))
        )

    def write(value: Value) -> Node:
        settings = {name: getattr(value.attrs["how"], name) for name in kinds}
        return settings | {"result": value.attrs["result"], "given": list(value.attrs["given"])}

    return Op(cell, 3, read, write, len(OPTIONAL))


OPS: Mapping[str, Op] = {
    **{name: _plain(name, 2) for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: _plain(name, 2) for name in ("less", "less_equal", "equal")},
    **{name: _plain(name, 1) for name in ("negative", "abs", "sqrt", "exp", "expm1", "log", "log1p")},
    **{name: _plain(name, 1) for name in ("relu", "elu", "tanh", "sigmoid", "softplus", "stop_gradient")},
    **{name: _plain(name, 1) for name in ("erf", "floor")},
    **{cell: _recurrent(cell) for cell in GATES},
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
        lambda node, x: ops.reshape(x, shape_of(node, least=-1)),
        lambda value: {"shape": shape_to_json(value.shape)},
    ),
    "dropout": _with_fields("dropout", 1, composites.dropout, rate=float, stream=int),
    "uniform": Op(
        "uniform",
        1,
        lambda node, like: composites.uniform(like, shape_of(node), field(node, "stream", int)),
        lambda value: {"shape": shape_to_json(value.shape[1:]), "stream": value.attrs["stream"]},
    ),
    "if_training": _plain("if_training", 2, composites.if_training),
    "positions": Op("positions", 0, _read_positions, lambda value: {"count": value.shape[0]}),
    "length": _with_fields(
        "length", 1, lambda x, axis: primitives.length(x, views.own_axis(x, axis, "measure")), axis=int
    ),
    "slice": Op("slice", 1, _read_slice, _write_slice),
    "transpose": Op(
        "transpose",
        1,
        lambda node, x: views.transpose(x, list_of(node, "axes", int, MAX_RANK)),
        lambda value: {"axes": list(value.attrs["axes"])},
    ),
    "concatenate": replace(
        _with_fields("concatenate", 1, lambda *xs, axis: views.concatenate(xs, axis), axis=int),
        optional_inputs=MAX_RANK - 1,
    ),
    "pad": _with_fields("pad", 1, views.padded, axis=int, before=int, after=int),
    "take": _with_fields("take", 2, views.take, axis=int),
    "embedding": _plain("embedding", 2, composites.embedding),
    "batch_norm": Op("batch_norm", 6, _read_batch_norm, lambda value: dict(value.attrs), optional_inputs=1),
}
_FILE_NAMES = {op.graph_name: name for name, op in OPS.items()} | {"grouped_conv": "conv2d"}


def write_node(value: Value, inputs: list[int]) -> Node:
    name = _FILE_NAMES[value.op]
    return {"op": name, "inputs": inputs, **OPS[name].write(value)}


def read_node(node: Node, inputs: list[Value]) -> Value:
    name = field(node, "op", str)
    if name not in OPS:
        raise AdamasError(f"there is no op {name[:60]!r}.")
    if not 0 <= len(inputs) - OPS[name].inputs <= OPS[name].optional_inputs:
        raise AdamasError(f"{name} takes {OPS[name].inputs} inputs, but has {len(inputs)}.")
    return OPS[name].read(node, *inputs)
