"""A plain NumPy interpreter in float64. It defines what each op means, and devices are tested against it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph import counter, gelu, indexing
from adamas.graph.attention import nodes as attention_nodes, reference as attention_reference
from adamas.graph.dtypes import converted
from adamas.graph.recurrence.scans import Body
from adamas.graph.spatial import bands
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, Shape, Value
from adamas.graph.walk import topological

Array = NDArray[Any]

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "less_equal", "equal"),
            *("where", "negative", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "floor"),
            *("sin", "cos", "arctan2"),
            *("floor_divide", "mod", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
        )
    },
    # A negative power is a fraction, which is truncated to 0, unless the base is 1 or -1.
    "integer_power": lambda x, n: np.where(n < 0, x ** (n & 1) * (abs(x) == 1), x ** np.maximum(n, 0)),
    "stop_gradient": np.asarray,
    "erf": np.vectorize(math.erf, otypes=[float]),
    **gelu.DEFINITIONS,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def interpret(outputs: Sequence[Value], arguments: Mapping[str, Any], rows: int = 1) -> list[Array]:
    """Compute `outputs` for one batch of `rows` rows, given an array for each parameter's name."""
    results: dict[Value, Any] = {}
    with np.errstate(all="ignore"):
        for value in topological(outputs):
            if value.op == "parameter":
                result = arguments[value.attrs["name"]]
            elif value.op == "scan":
                scan_rows = rows if value.has_rows else value.shape[0]
                results[value] = _scan(value, [results[source] for source in value.inputs], scan_rows)
                continue
            else:
                shape = tuple(rows if length == ROWS else length for length in value.shape)
                result = _compute(value, shape, [results[source] for source in value.inputs])
            results[value] = np.asarray(result, "float64" if value.dtype == "float32" else value.dtype)
    return [results[value] for value in outputs]


def interpret_in_float32(outputs: Sequence[Value], arguments: Mapping[str, Any]) -> list[Array]:
    """Interpret a graph without `ROWS`, rounding each op's result and keeping it only while it is needed."""
    order = topological(outputs)
    readers = Counter([*outputs, *(source for value in order for source in value.inputs)])
    results: dict[Value, Any] = {}
    with np.errstate(all="ignore"):
        for value in order:
            inputs = [results[source] for source in value.inputs]
            if value.op in ("sum", "cumsum") and value.dtype == "float32":  # NumPy's own would drift.
                inputs = [inputs[0].astype("float64")]
            if value.op == "parameter":
                results[value] = arguments[value.attrs["name"]]
            elif value.op == "scan":
                results[value] = _scan(value, inputs, value.shape[0])
            else:
                results[value] = np.asarray(_compute(value, value.shape, inputs), value.dtype)
            for source in value.inputs:
                readers[source] -= 1
                if not readers[source]:
                    del results[source]
    return [results[value] for value in outputs]


def _scan(value: Value, inputs: list[Array], rows: int) -> tuple[list[Array], list[Mapping[str, Array]]]:
    """Return the final states, and the body's arguments at each time."""
    body: Body = value.attrs["body"]
    outer = dict(zip(body.parameters, inputs, strict=True))
    states, direction = inputs[: len(body.states)], -1 if value.attrs["backwards"] else 1
    steps: list[Mapping[str, Array]] = []
    for time in range(value.attrs["length"])[::direction]:
        arguments = (
            outer | dict(zip(body.states, states, strict=True)) | {v: outer[v][:, time] for v in body.items}
        )
        steps.append({parameter.attrs["name"]: array for parameter, array in arguments.items()})
        states = interpret(body.following, steps[-1], rows)
    return states, steps[::direction]


def _compute(value: Value, shape: Shape, inputs: list[Any]) -> Any:
    attrs = value.attrs
    if value.op == "floor" and value.dtype != "float32":
        return inputs[0]
    if value.op in _ELEMENTWISE:
        return _ELEMENTWISE[value.op](*inputs)
    if value.op.startswith("grouped_"):
        return _grouped(value.op, attrs["window"], shape, *inputs)
    if "window" in attrs:
        return _slide(value.op, attrs["window"], shape, inputs)
    match value.op:
        case "constant":
            return attrs["number"]
        case "cast":
            return inputs[0] if value.dtype == "float32" else converted(inputs[0], value.dtype)
        case "array":
            return attrs["elements"].array
        case "positions":
            return np.arange(shape[0])
        case "reshape":
            return inputs[0].reshape(shape)
        case "broadcast":
            return np.broadcast_to(inputs[0], shape)
        case "sum" | "max":
            return getattr(np, value.op)(
                inputs[0], tuple(range(attrs["start"], attrs["stop"])), keepdims=True
            )
        case "resample":
            return bands.computed(inputs[0], attrs["axis"], attrs["band"])
        case "cumsum":
            return np.cumsum(inputs[0], attrs["axis"])
        case "matmul":
            return inputs[0] @ (inputs[1].T if attrs["transposed"] else inputs[1])
        case "batched_matmul":
            return inputs[0] @ inputs[1]
        case "outer_sum":
            return inputs[0].reshape(-1, shape[0]).T @ inputs[1].reshape(-1, shape[1])
        case "gather":
            return inputs[0][inputs[1]]
        case "random":
            key, first_row = (array.reshape(1, 1) for array in inputs)
            rows = np.arange(shape[0], dtype=np.uint32)[:, None] + first_row
            elements = np.arange(math.prod(shape[1:]), dtype=np.uint32)
            bits = counter.uniform_bits(counter.row_key(key, attrs["stream"], rows), elements)
            return bits.reshape(shape) / counter.RESOLUTION
        case "seeded_random":
            return attention_reference.seeded_bits(*inputs) / counter.RESOLUTION
        case op if op in attention_nodes.FUSED:
            return attention_reference.compute(value, inputs)
        case "final":
            return inputs[0][0][attrs["state"]]
        case "history":
            return np.stack([interpret([attrs["of"].value], now, shape[0])[0] for now in inputs[0][1]], 1)
    return _move(value.op, attrs, shape, inputs)


def _move(op: str, attrs: Mapping[str, Any], shape: Shape, inputs: list[Array]) -> Any:
    leading = (slice(None),) * attrs.get("axis", 0)
    match op, inputs:
        case "slice", [x]:
            return x[*leading, slice(*attrs["part"])]
        case "transpose", [x]:
            return x.transpose(attrs["axes"])
        case "concatenate", _:
            return np.concatenate(inputs, attrs["axis"])
        case "pad", [x]:
            result = np.zeros(shape, x.dtype)
            result[*leading, attrs["before"] : shape[attrs["axis"]] - attrs["after"] : attrs["step"]] = x
            return result
        case "take", [x, indices]:
            return indexing.taken(x, indices, attrs["axis"])
        case "scatter", _:
            return indexing.scattered(inputs, shape, attrs["axis"], attrs["reduction"])
        case "argsort", [x]:
            return indexing.sorting_order(x, **attrs)
        case "scatter_add", [indices, rows]:
            result = np.zeros(shape)
            np.add.at(result, indexing.clamped(indices, shape[0]), rows)
            return result
        case "put", [table, indices, rows]:
            result = table.copy()
            result[indexing.clamped(indices, shape[0])] = rows
            return result
    raise NotImplementedError(f"{op} has no meaning here: expand composites first")


def _grouped(op: str, window: Window, shape: Shape, first: Array, second: Array) -> Array:
    """Compute a grouped convolution or one of its gradients, with each group as a separate convolution."""
    groups = first.shape[3] // (shape[3] if op == "grouped_kernel_grad" else second.shape[2])
    group_shape, parts = (*shape[:-1], shape[-1] // groups), []
    for a, b in zip(np.split(first, groups, 3), np.split(second, groups, 3), strict=True):
        if op == "grouped_conv":
            parts.append(_slide("conv", window, group_shape, [a, b]))
        elif op == "grouped_input_grad":
            parts.append(_slide("conv_input_grad", window, group_shape, [a, b.swapaxes(2, 3)]))
        else:
            rows = zip(a[:, None], b[:, None], strict=True)
            parts.append([_slide("conv_kernel_grad", window, group_shape[1:], list(row)) for row in rows])
    return np.concatenate(parts, -1)


def _slide(op: str, window: Window, shape: Shape, inputs: list[Array]) -> Any:
    first, last = inputs[0], inputs[-1]
    match op:
        case "conv":
            matrices = last.reshape(window.taps, *last.shape[2:])
            return sum(tap @ matrix for tap, matrix in zip(_taps(first, window, 0), matrices, strict=True))
        case "conv_kernel_grad":
            axes = (0, 1, 2)
            return np.reshape(
                [np.tensordot(tap, last, (axes, axes)) for tap in _taps(first, window, 0)], shape
            )
        case "conv_input_grad":
            return _spread([first @ matrix.T for matrix in last.reshape(-1, *last.shape[2:])], window, shape)
        case "max_pool":
            return np.max(_taps(first, window, -np.inf), axis=0)
        case "max_pool_choice":
            return np.argmax(_taps(first, window, -np.inf), axis=0)
        case "max_pool_grad":
            return _spread([np.where(last == tap, first, 0) for tap in range(window.taps)], window, shape)
        case "max_pool_take":
            return np.take_along_axis(np.stack(_taps(first, window, 0)), last[None], 0)[0]
        case "average_pool":
            return sum(_taps(first, window, 0)) / sum(_taps(np.ones(first.shape), window, 0))
        case "average_pool_grad":
            return _spread([first / sum(_taps(np.ones(shape), window, 0))] * window.taps, window, shape)
    raise NotImplementedError(op)


def _pad(images: Array, window: Window, fill: float) -> Array:
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    return np.pad(images, widths, constant_values=fill)


def _views(padded: Array, window: Window, image: Shape) -> Iterator[Array]:
    """Yield, for each tap, a view of the pixel under it at every position of the window."""
    height, width = window.output((image[1], image[2]))
    for row, column in np.ndindex(window.size):
        moved = padded[:, row * window.dilation[0] :, column * window.dilation[1] :]
        yield moved[:, :: window.strides[0], :: window.strides[1]][:, :height, :width]


def _taps(images: Array, window: Window, fill: float) -> list[Array]:
    return list(_views(_pad(images, window, fill), window, images.shape))


def _spread(parts: list[Array], window: Window, shape: Shape) -> Array:
    """Add each tap's part to the pixels that it came from, which is the transpose of `_taps`."""
    padded = _pad(np.zeros(shape), window, 0)
    for view, part in zip(_views(padded, window, shape), parts, strict=True):
        view += part
    top, left = window.before
    return padded[:, top : top + shape[1], left : left + shape[2]]
