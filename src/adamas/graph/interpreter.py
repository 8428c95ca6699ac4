"""A plain NumPy interpreter in float64. It defines what each op means, and devices are tested against it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph import counter
from adamas.graph.value import ROWS, Shape, Value
from adamas.graph.walk import topological
from adamas.graph.windows import Window

Array = NDArray[Any]

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "less_equal", "equal"),
            *("where", "negative", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh"),
        )
    },
    "cast": np.asarray,
    "stop_gradient": np.asarray,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def interpret(outputs: Sequence[Value], arguments: Mapping[str, Any], rows: int = 1) -> list[Array]:
    """Compute `outputs` for one batch of `rows` rows, given an array for each parameter's name."""
    results: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for value in topological(outputs):
            if value.op == "parameter":
                result = arguments[value.attrs["name"]]
            else:
                shape = tuple(rows if length == ROWS else length for length in value.shape)
                result = _compute(value, shape, [results[source] for source in value.inputs])
            results[value] = np.asarray(result, "float64" if value.dtype == "float32" else value.dtype)
    return [results[value] for value in outputs]


def _compute(value: Value, shape: Shape, inputs: list[Array]) -> Any:
    attrs = value.attrs
    if value.op in _ELEMENTWISE:
        return _ELEMENTWISE[value.op](*inputs)
    if "window" in attrs:
        return _slide(value.op, attrs["window"], shape, inputs)
    match value.op:
        case "constant":
            return attrs["number"]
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
        case "matmul":
            return inputs[0] @ (inputs[1].T if attrs["transposed"] else inputs[1])
        case "outer_sum":
            return inputs[0].reshape(-1, shape[0]).T @ inputs[1].reshape(-1, shape[1])
        case "gather":
            return inputs[0][inputs[1]]
        case "random":
            key, first_row = (array.reshape(1, 1) for array in inputs)
            rows = np.arange(shape[0], dtype=np.uint32)[:, None] + first_row
            elements = np.arange(value.size, dtype=np.uint32)
            bits = counter.uniform_bits(counter.row_key(key, attrs["stream"], rows), elements)
            return bits.reshape(shape) / counter.RESOLUTION
    raise NotImplementedError(f"{value.op} has no meaning here: expand composites first")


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
        case "average_pool":
            return sum(_taps(first, window, 0)) / sum(_taps(np.ones(first.shape), window, 0))
        case "average_pool_grad":
            return _spread([first / sum(_taps(np.ones(shape), window, 0))] * window.taps, window, shape)
    raise NotImplementedError(op)


def _pad(images: Array, window: Window, fill: float) -> Array:
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    return np.pad(images, widths, constant_values=fill)


def _views(padded: Array, window: Window, image: Shape) -> Iterator[Array]:
    """For each tap, the pixel under it at every position of the window."""
    height, width = window.output((image[1], image[2]))
    for row, column in np.ndindex(window.size):
        moved = padded[:, row * window.dilation[0] :, column * window.dilation[1] :]
        yield moved[:, :: window.strides[0], :: window.strides[1]][:, :height, :width]


def _taps(images: Array, window: Window, fill: float) -> list[Array]:
    return list(_views(_pad(images, window, fill), window, images.shape))


def _spread(parts: list[Array], window: Window, shape: Shape) -> Array:
    """The transpose of `_taps`: add each tap's part to the pixels that it came from."""
    padded = _pad(np.zeros(shape), window, 0)
    for view, part in zip(_views(padded, window, shape), parts, strict=True):
        view += part
    top, left = window.before
    return padded[:, top : top + shape[1], left : left + shape[2]]
