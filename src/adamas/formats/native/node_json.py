"""Converting one node of a graph to JSON and back. Files outlive the compiler, so these names never change.

Reading a node applies the same shape rules as building a network by hand, so a file cannot describe anything
that a program could not. A new op of the graph needs an entry in `OPS`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import composites, draws, indexing, open_lengths, ops, primitives, views
from adamas.graph.attention import nodes as attention
from adamas.graph.batch_norm import batch_norm
from adamas.graph.casts import is_implicit_cast
from adamas.graph.dtypes import DTYPES, INTEGERS
from adamas.graph.ops.shapes import checked_shape
from adamas.graph.products import batched_matmul
from adamas.graph.recurrence.cells import GATES, OPTIONAL, Recurrence, recurrent
from adamas.graph.row_checks import PROBLEMS, with_check
from adamas.graph.spatial import windows
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.spatial.windows import Window
from adamas.graph.value import (
    MAX_RANK,
    MAX_SIZE,
    ONLY_FOR_INTEGERS,
    ROWS,
    UNKNOWN,
    Shape,
    Value,
    array_constant,
    as_float,
    constant,
    elementwise,
    matmul,
)
from adamas.untrusted import field, list_of, optional

Node = dict[str, Any]


@dataclass(frozen=True)
class OpFormat:
    """How one op is stored. Its name in a file is its key in `OPS`."""

    graph_name: str
    inputs: int
    """The number of inputs that it needs."""
    read: Callable[..., Value]
    """Builds the op from its JSON node, followed by its inputs."""
    write: Callable[[Value], Node] = lambda _: {}
    """Returns the node's fields, other than "op" and "inputs"."""
    optional_inputs: int = 0


def write_shape(shape: Shape) -> list[int | None]:
    return [None if length is UNKNOWN else int(length) for length in shape]


def read_shape(record: object, *, least: int = 1) -> Shape:
    """Return the field "shape" of a record, in which null is an unknown length."""
    lengths = field(record, "shape", list)
    if len(lengths) > MAX_RANK:
        raise AdamasError(f"shape has {len(lengths):,} entries, past the limit of {MAX_RANK}.")
    if not all(n is None or (type(n) is int and least <= n < 2**31) for n in lengths):
        raise AdamasError(f"each length in a shape must be from 1 to {2**31 - 1:,}, but one is not.")
    return tuple(UNKNOWN if n is None else n for n in lengths)


def _without_fields(graph_name: str, inputs: int, function: Callable[..., Value] | None = None) -> OpFormat:
    build = function or partial(elementwise, graph_name)
    return OpFormat(graph_name, inputs, lambda _, *sources: build(*sources))


def _read_dtype(node: Node, allowed: tuple[str, ...]) -> str:
    return one_of("dtype", field(node, "dtype", str)[:60], {name: name for name in allowed})


def _read_cast(node: Node, x: Value) -> Value:
    return ops.cast(x, _read_dtype(node, DTYPES))


def _read_where(node: Node, condition: Value, x1: Value, x2: Value) -> Value:
    choice = elementwise("where", condition, x1, x2)
    if (axis := optional(node, "pads", int)) is not None:
        shape = tuple(length if n in (0, axis) else 1 for n, length in enumerate(x1.shape))
        if not 1 < axis < x1.ndim or not x1.has_rows or condition.shape != shape:
            raise AdamasError("pads must be a later axis than 1, and the condition a mask along it.")
        return Value("where", choice.inputs, choice.shape, choice.dtype, pads=axis)
    if (kind := optional(node, "checks", str)) is None:
        return choice
    one_of("checks", kind[:60], PROBLEMS)
    return with_check(kind, *choice.inputs[:2])


def _read_constant(node: Node) -> Value:
    if "dtype" in node:
        return constant(field(node, "value", int), _read_dtype(node, INTEGERS))
    is_special = node.get("value") in ("inf", "-inf", "nan")
    return constant(float(node["value"]) if is_special else field(node, "value", float))


def _write_constant(value: Value) -> Node:
    number = value.attrs["number"]
    if value.dtype in INTEGERS:
        return {"value": number, "dtype": value.dtype}
    return {"value": number if math.isfinite(number) else str(number)}


def _read_array(node: Node) -> Value:
    """`network_json` has put the tensor that the node names in its field "numbers"."""
    numbers = node.get("numbers")
    if not isinstance(numbers, np.ndarray) or numbers.shape != read_shape(node):
        raise AdamasError("the file has no tensor of this array's name and shape.")
    if field(node, "is_bool", bool):
        return array_constant(numbers > 0)
    return array_constant(numbers, numbers.dtype.name)


def _write_array(value: Value) -> Node:
    return {"name": array_name(value), "shape": write_shape(value.shape), "is_bool": value.dtype == "bool"}


def array_name(value: Value) -> str:
    """Return the name of the tensor with an `array` op's numbers. Unlike a weight's, it has no slash."""
    name = f"array {value.attrs['elements'].digest} {'x'.join(map(str, value.shape))}"
    return f"{name} {value.dtype}" if value.dtype in INTEGERS else name


def _read_shape_with_rows(node: Node) -> Shape:
    shape = read_shape(node, least=-1)
    return tuple(ROWS if length == ROWS and axis == 0 else length for axis, length in enumerate(shape))


def _random(op: str) -> OpFormat:
    def read(node: Node, like: Value | None = None) -> Value:
        if (stream := field(node, "stream", int)) < 0:
            raise AdamasError("stream must be at least 0.")
        return draws.draw(op, checked_shape(op, _read_shape_with_rows(node)), like, stream)

    return OpFormat(op, 0, read, lambda v: {"shape": write_shape(v.shape), **v.attrs}, optional_inputs=1)


_WINDOW_FIELDS = {
    "size": "size",
    "strides": "strides",
    "dilation": "dilation",
    "before": "pad_before",
    "after": "pad_after",
}


def _read_window(node: Node) -> Window:
    pairs: dict[str, Any] = {
        attribute: tuple(list_of(node, name, int, 3)) for attribute, name in _WINDOW_FIELDS.items()
    }
    return Window(**pairs, is_same=bool(optional(node, "pad_same", bool)))


def _write_window(value: Value) -> Node:
    window = value.attrs["window"]
    node: Node = {name: list(getattr(window, attribute)) for attribute, name in _WINDOW_FIELDS.items()}
    return node | {"pad_same": True} if window.is_same else node


def _pool(graph_name: str) -> OpFormat:
    return OpFormat(
        graph_name, 1, lambda node, x: windows.pool(graph_name, x, _read_window(node)), _write_window
    )


def _read_conv_transpose(node: Node, x: Value, kernel: Value) -> Value:
    extra = tuple(list_of(node, "output_padding", int, 3))
    return windows.conv_transpose(x, kernel, _read_window(node), extra, field(node, "groups", int))


def _write_conv_transpose(value: Value) -> Node:
    return _write_window(value) | {
        "output_padding": list(value.attrs["extra"]),
        "groups": value.attrs["groups"],
    }


def _read_resize(node: Node, x: Value, *rulers: Value) -> Value:
    sampling = Sampling(**{f.name: field(node, f.name, type(f.default)) for f in fields(Sampling)})  # type: ignore[arg-type]
    return resize(
        x,
        list_of(node, "axes", int, MAX_RANK),
        sampling,
        sizes=open_lengths.lengths_from(read_shape(node), rulers),
        scales=list_of(node, "scales", float, MAX_RANK),
        fit=field(node, "fit", str),
        fill=field(node, "fill", float),
    )


def _write_resize(value: Value) -> Node:
    attrs = value.attrs
    lengths = {
        "axes": list(attrs["resized"]),
        "shape": write_shape(attrs["sizes"]),
        "scales": list(attrs["scales"]),
    }
    return lengths | asdict(attrs["sampling"]) | {"fit": attrs["fit"], "fill": attrs["fill"]}


def _reduction(function: Callable[..., Value]) -> OpFormat:
    return OpFormat(
        function.__name__,
        1,
        lambda node, x: function(x, list_of(node, "axes", int, MAX_RANK), keepdims=True),
        lambda value: {"axes": list(range(value.attrs["start"], value.attrs["stop"]))},
    )


def _with_fields(graph_name: str, inputs: int, function: Callable[..., Value], **types: type) -> OpFormat:
    """Return the format of an op whose fields are its attributes, and keyword arguments of `function`."""
    return OpFormat(
        graph_name,
        inputs,
        lambda node, *sources: function(*sources, **{n: field(node, n, kind) for n, kind in types.items()}),
        lambda value: {name: value.attrs[name] for name in types},
    )


def _read_slice(node: Node, x: Value) -> Value:
    part = optional(node, "start", int), optional(node, "stop", int), field(node, "step", int)
    return views.sliced(x, field(node, "axis", int), part)


def _write_slice(value: Value) -> Node:
    return {
        "axis": value.attrs["axis"],
        **dict(zip(("start", "stop", "step"), value.attrs["part"], strict=True)),
    }


def _length(x: Value, axis: int) -> Value:
    return primitives.length(x, 0 if x.has_rows and axis == 0 else views.checked_axis(x, axis, "measure"))


def _read_positions(node: Node) -> Value:
    if not 0 < (count := field(node, "count", int)) <= MAX_SIZE:
        raise AdamasError(f"count must be from 1 to {MAX_SIZE:,}.")
    return primitives.positions(count)


def _with_rulers(function: Callable[..., Value]) -> OpFormat:
    return OpFormat(
        function.__name__,
        1,
        lambda node, x, *rulers: function(x, open_lengths.lengths_from(_read_shape_with_rows(node), rulers)),
        lambda value: {"shape": write_shape(value.shape)},
        MAX_RANK,
    )


def _read_argsort(node: Node, x: Value) -> Value:
    return indexing.argsort(x, field(node, "descending", bool), optional(node, "count", int))


def _read_batch_norm(node: Node, *inputs: Value) -> Value:
    momentum, epsilon = (field(node, name, float) for name in ("momentum", "epsilon"))
    warm_up = bool(optional(node, "warm_up", bool))
    return batch_norm(*inputs, momentum=momentum, epsilon=epsilon, warm_up=warm_up)


def _recurrent(cell: str) -> OpFormat:
    types = {"activation": str, "recurrent_activation": str, "reset_after": bool, "backwards": bool}

    def read(node: Node, *inputs: Value) -> Value:
        recurrence = Recurrence(cell, **{name: field(node, name, kind) for name, kind in types.items()})
        names = list_of(node, "given", str, len(OPTIONAL))
        if len(set(names) & set(OPTIONAL)) != len(names) or len(names) != len(inputs) - 3:
            raise AdamasError(f"given must name each input after the third, from {', '.join(OPTIONAL)}.")
        return recurrent(
            recurrence, field(node, "result", str), inputs[:3], dict(zip(names, inputs[3:], strict=True))
        )

    def write(value: Value) -> Node:
        settings = {name: getattr(value.attrs["how"], name) for name in types}
        return settings | {"result": value.attrs["result"], "given": list(value.attrs["given"])}

    return OpFormat(cell, 3, read, write, len(OPTIONAL))


def _attention(op: str, build: Callable[[attention.Attention[Value]], Value]) -> OpFormat:
    """After the query, the key and the value come any bias, the masks, and the seeds of any dropout."""

    def read(node: Node, query: Value, key: Value, value: Value, *others: Value) -> Value:
        masks, rate = list(others), field(node, "dropout", float)
        bias = masks.pop(0) if field(node, "has_bias", bool) and masks else None
        seeds = masks.pop() if rate and masks else None
        settings = field(node, "scale", float), field(node, "is_causal", bool), rate
        return build(attention.Attention(query, key, value, bias, tuple(masks), seeds, *settings))

    def write(value: Value) -> Node:
        settings = {name: value.attrs[name] for name in ("scale", "is_causal", "has_bias")}
        return settings | {"dropout": value.attrs["rate"]}

    return OpFormat(op, 3, read, write, attention.MAX_MASKS + 2)


OPS: Mapping[str, OpFormat] = {
    **{
        name: _without_fields(name, 2)
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    },
    **{name: _without_fields(name, 2) for name in ("less", "less_equal", "equal")},
    **{
        name: _without_fields(name, 1) for name in ("negative", "abs", "sqrt", "exp", "expm1", "log", "log1p")
    },
    **{
        name: _without_fields(name, 1)
        for name in ("relu", "elu", "tanh", "sigmoid", "softplus", "stop_gradient")
    },
    **{name: _without_fields(name, 1) for name in ("erf", "floor", "sin", "cos")},
    "arctan2": _without_fields("arctan2", 2),
    **{cell: _recurrent(cell) for cell in GATES},
    "where": OpFormat("where", 3, _read_where, lambda value: dict(value.attrs)),
    **{name: _without_fields(name, 2) for name in ("floor_divide", "mod", *sorted(ONLY_FOR_INTEGERS))},
    "to_float": _without_fields("cast", 1, as_float),
    "cast": OpFormat("cast", 1, _read_cast, lambda value: {"dtype": value.dtype}),
    "softmax": _without_fields("softmax", 1, ops.softmax),
    "matmul": _without_fields("matmul", 2, matmul),
    "batched_matmul": _without_fields("batched_matmul", 2, batched_matmul),
    "sum": _reduction(ops.sum),
    "max": _reduction(ops.max),
    **{f"{op}{rank}d": _pool(op) for op in ("max_pool", "average_pool") for rank in (2, 3)},
    **dict.fromkeys(
        ("conv2d", "conv3d"),
        OpFormat(
            "conv", 2, lambda node, x, kernel: windows.conv(x, kernel, _read_window(node)), _write_window
        ),
    ),
    "conv_transpose": OpFormat("conv_transpose", 2, _read_conv_transpose, _write_conv_transpose),
    "resize": OpFormat("resize", 1, _read_resize, _write_resize, MAX_RANK),
    "constant": OpFormat("constant", 0, _read_constant, _write_constant),
    "array": OpFormat("array", 0, _read_array, _write_array),
    **{op: _random(op) for op in sorted(draws.OPS)},
    "cumsum": _with_fields("cumsum", 1, ops.cumsum, axis=int),
    "cumprod": _with_fields("cumprod", 1, ops.cumprod, axis=int),
    "broadcast": OpFormat(
        "broadcast",
        1,
        lambda node, x: ops.broadcast_to(x, _read_shape_with_rows(node)),
        lambda value: {"shape": write_shape(value.shape)},
    ),
    "reshape": OpFormat(
        "reshape",
        1,
        lambda node, x: ops.reshape(x, read_shape(node, least=-1)),
        lambda value: {"shape": write_shape(value.shape)},
    ),
    "dropout": _with_fields("dropout", 1, composites.dropout, rate=float, stream=int),
    "uniform": OpFormat(
        "uniform",
        1,
        lambda node, like: composites.uniform(like, read_shape(node), field(node, "stream", int)),
        lambda value: {"shape": write_shape(value.shape[1:]), "stream": value.attrs["stream"]},
    ),
    "if_training": _without_fields("if_training", 2, composites.if_training),
    "positions": OpFormat("positions", 0, _read_positions, lambda value: {"count": value.shape[0]}),
    "length": _with_fields("length", 1, _length, axis=int),
    "positions_along": _with_fields("positions_along", 1, open_lengths.positions_along, axis=int),
    "positions_up_to": _without_fields("positions_up_to", 1, open_lengths.positions_up_to),
    "crop_to": _with_fields("crop_to", 2, open_lengths.crop_to, axis=int),
    "reshape_to": _with_rulers(open_lengths.reshape_to),
    "broadcast_to": _with_rulers(open_lengths.broadcast_to),
    "slice": OpFormat("slice", 1, _read_slice, _write_slice),
    "transpose": OpFormat(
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
    "attention": _attention("attention", attention.attention),
    "attention_weights": _attention("attention_weights", attention.weights),
    "scatter": _with_fields("scatter", 3, indexing.scatter, axis=int, reduction=str),
    "argsort": OpFormat("argsort", 1, _read_argsort, lambda value: dict(value.attrs)),
    "embedding": _without_fields("embedding", 2, composites.embedding),
    "batch_norm": OpFormat(
        "batch_norm", 6, _read_batch_norm, lambda value: dict(value.attrs), optional_inputs=1
    ),
}
_FILE_NAMES = {op.graph_name: name for name, op in OPS.items()}


def write_node(value: Value, inputs: list[int]) -> Node:
    """Return the JSON of `value`, whose inputs have these numbers."""
    if value.op in ("conv", "grouped_conv", "max_pool", "average_pool"):
        name = f"{value.op.removeprefix('grouped_')}{value.attrs['window'].rank}d"
    else:
        name = "to_float" if is_implicit_cast(value) else _FILE_NAMES[value.op]
    return {"op": name, "inputs": inputs, **OPS[name].write(value)}


def read_node(node: Node, inputs: list[Value]) -> Value:
    """Build the op that `node` describes on these inputs."""
    name = field(node, "op", str)
    if name not in OPS:
        raise AdamasError(f"there is no op {name[:60]!r}.")
    if not 0 <= len(inputs) - OPS[name].inputs <= OPS[name].optional_inputs:
        raise AdamasError(f"{name} takes {OPS[name].inputs} inputs, but has {len(inputs)}.")
    return OPS[name].read(node, *inputs)
