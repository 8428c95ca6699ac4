"""Reverse-mode differentiation: gradients are more values in the same op set.

The rule for an elementwise op is a `case` in `_elementwise_gradient`, that for a convolution or a pool is one
in `_window_gradient`, and that for any other op is one in `_input_gradient`. In all of them, `y` is the op's
result, `g` is the gradient of `y`, and `x` is the input whose gradient is wanted.

Every op that a rule makes has a rule too, so gradients can be differentiated to any order. A rule must
therefore be right as a function of `x`, `y` and `g`, and not only in its present value.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from adamas.errors import AdamasError
from adamas.graph import gelu, indexing, ops, primitives, products, views
from adamas.graph.attention import gradients as attention
from adamas.graph.attention.nodes import FUSED
from adamas.graph.recurrence.gradients import scan_gradients
from adamas.graph.spatial.bands import resample
from adamas.graph.spatial.windows import max_pool_choice
from adamas.graph.value import ELEMENTWISE, Shape, Value, constant, matmul
from adamas.graph.walk import topological

_ZERO_GRADIENT = frozenset({"stop_gradient", "floor", "floor_divide"})
_PLACE_OF_INDICES = {"take": 1, "scatter": 1, "scatter_add": 0}


def gradients(output: Value, weights: Sequence[Value], upstream: Value | None = None) -> list[Value]:
    """Return each weight's gradient of `sum(upstream * output)`. `upstream` defaults to 1."""
    return pull_back([(output, constant(1) if upstream is None else upstream)], weights)


def pull_back(upstreams: Sequence[tuple[Value, Value]], weights: Sequence[Value]) -> list[Value]:
    """Return each weight's gradient, given pairs of an output and the gradient that flows into it."""
    order = topological(output for output, _ in upstreams)
    requires_grad = set(weights)
    for value in order:
        if requires_grad.intersection(_differentiable_inputs(value).values()):
            requires_grad.add(value)

    totals: dict[Value, Value] = {}
    # The gradients of a value's slices, and of a scan's results, are carried back all together.
    deferred: defaultdict[Value, dict[Value, Value]] = defaultdict(dict)

    def add(value: Value, part: Value) -> None:
        part = _in_one_spelling(part)
        totals[value] = totals[value] + part if value in totals else part

    for output, upstream in upstreams:
        add(output, primitives.broadcast(upstream, output.shape))
    for value in filter(requires_grad.__contains__, reversed(order)):
        if value.op == "scan" and value in deferred:
            for source, part in scan_gradients(value, deferred[value], requires_grad, pull_back):
                add(source, part)
        elif value in deferred:
            add(value, _slices_gradient(value, deferred[value]))
        if value in totals and value.op in ("slice", "final", "history"):
            deferred[value.inputs[0]][value] = totals[value]
        elif value in totals:
            for index, source in _differentiable_inputs(value).items():
                if source in requires_grad:
                    add(source, _input_gradient(value, index, totals[value]))
    return [totals.get(weight, primitives.broadcast(constant(0), weight.shape)) for weight in weights]


def _in_one_spelling(g: Value) -> Value:
    """Respell a constant gradient, so that backward passes which differ only in reshapes share their work."""
    source = g
    while source.op in ("reshape", "broadcast"):
        source = source.inputs[0]
    return primitives.broadcast(source, g.shape) if source.op == "constant" else g


def _differentiable_inputs(y: Value) -> dict[int, Value]:
    """Return the inputs to which a gradient flows back from `y`, by their places."""
    if y.dtype != "float32" or y.op in _ZERO_GRADIENT:
        return {}
    if y.op in FUSED:
        return {index: y.inputs[index] for index in attention.differentiable_places(y)}
    return {index: x for index, x in enumerate(y.inputs) if index != _PLACE_OF_INDICES.get(y.op)}


def _slices_gradient(x: Value, upstreams: dict[Value, Value]) -> Value:
    """Return the gradient of `x` from those of its slices. Slices that tile it need no zeros."""
    slices = sorted(upstreams, key=lambda value: views.picked(value).start)
    axis, runs = slices[0].attrs["axis"], list(map(views.picked, slices))
    if (
        all(value.attrs["axis"] == axis and run.step == 1 for value, run in zip(slices, runs, strict=True))
        and all(a.stop == b.start for a, b in pairwise(runs))
        and sum(map(len, runs)) == x.shape[axis]
    ):
        return views.concatenate([upstreams[value] for value in slices], axis)

    def padded_gradient(value: Value) -> Value:
        g, axis, run = upstreams[value], value.attrs["axis"], views.picked(value)
        if run.step < 0:
            g, run = views.flip(g, axis), run[::-1]
        return views.padded(g, axis, run[0], x.shape[axis] - 1 - run[-1], run.step)

    return reduce(Value.__add__, map(padded_gradient, slices))


def _input_gradient(y: Value, index: int, g: Value) -> Value:
    """Carry the gradient `g` of `y` back to its input number `index`."""
    x = y.inputs[index]
    if y.op == "custom_gradient":  # It brings its own rule. Whoever made it removes it before the graph runs.
        own: Value = y.attrs["rule"](g)[index]
        return own
    if y.op in ELEMENTWISE:
        return _sum_to(_elementwise_gradient(y, index, g), x.shape)
    if y.op in FUSED:
        return _sum_to(attention.input_gradient(y, index, g, pull_back), x.shape)
    if "window" in y.attrs:
        return _window_gradient(y, index, g)
    match y.op, index:
        case "reshape", _:
            return primitives.reshape(g, x.shape)
        case "broadcast", _:
            return _sum_to(g, x.shape)
        case "sum", _:
            return primitives.broadcast(g, x.shape)
        case "max", _:
            is_largest = ops.equal(x, y)
            ties = primitives.reduce("sum", is_largest, set(range(y.attrs["start"], y.attrs["stop"])))
            return ops.where(is_largest, g / ties, 0)
        case "matmul", 0:
            return matmul(g, y.inputs[1], transposed=not y.attrs["transposed"])
        case "matmul", 1:
            a = y.inputs[0]
            return primitives.outer_sum(g, a) if y.attrs["transposed"] else primitives.outer_sum(a, g)
        case "batched_matmul", _:
            other = products.matrix_transpose(y.inputs[1 - index])
            return _sum_to(products.batched_matmul(*((other, g) if index else (g, other))), x.shape)
        case "outer_sum", _:
            return matmul(y.inputs[1 - index], g, transposed=index == 0)
        case "transpose", _:
            return views.transpose(g, [y.attrs["axes"].index(axis) for axis in range(len(x.shape))])
        case "concatenate", _:
            axis = y.attrs["axis"]
            start = sum(part.shape[axis] for part in y.inputs[:index])
            return views.sliced(g, axis, (start, start + x.shape[axis], 1))
        case "pad", _:
            axis = y.attrs["axis"]
            return views.sliced(
                g, axis, (y.attrs["before"], y.shape[axis] - y.attrs["after"], y.attrs["step"])
            )
        case "resample", _:
            return resample(g, y.attrs["axis"], y.attrs["band"].transposed())
        case "cumsum", _:
            axis = y.attrs["axis"]
            return views.flip(views.cumsum(views.flip(g, axis), axis), axis)
        case "take", _:
            return _take_gradient(y, g)
        case "scatter", _:
            return _sum_to(_scatter_gradient(y, index, g), x.shape)
        case "scatter_add", _:
            return Value("take", (g, y.inputs[0]), x.shape, "float32", axis=0)
    raise _no_gradient(y)


def _window_gradient(y: Value, index: int, g: Value) -> Value:
    """A convolution and its two gradients differentiate to one another, as a pool and its gradient do."""
    x, other = y.inputs[index], y.inputs[index - 1]

    def slide(op: str, *inputs: Value, shape: Shape = x.shape) -> Value:
        return Value(op, inputs, shape, "float32", **y.attrs)

    def by_input(upstream: Value, kernel: Value) -> Value:
        if y.op.startswith("conv"):
            return slide("conv_input_grad", upstream, kernel)
        return slide("grouped_input_grad", upstream, _swap_channels_and_filters(kernel, x.shape[3]))

    def by_grouped_kernel(images: Value, upstream: Value, shape: Shape) -> Value:
        return _sum_to(slide("grouped_kernel_grad", images, upstream, shape=(images.shape[0], *shape)), shape)

    match y.op, index:
        case "conv" | "grouped_conv", 0:
            return by_input(g, other)
        case "conv", 1:
            return slide("conv_kernel_grad", other, g)
        case "conv_input_grad", 0:
            return slide("conv", g, other)
        case "conv_input_grad", 1:
            return slide("conv_kernel_grad", g, other)
        case "conv_kernel_grad", _:
            return slide("conv", other, g) if index else by_input(other, g)
        case "grouped_conv", 1:
            return by_grouped_kernel(other, g, x.shape)
        case "grouped_input_grad", 0:
            return slide("grouped_conv", g, _swap_channels_and_filters(other, x.shape[3]))
        case "grouped_input_grad", 1:
            unswapped = _swap_channels_and_filters(x, other.shape[3]).shape
            return _swap_channels_and_filters(by_grouped_kernel(g, other, unswapped), y.shape[3])
        case "grouped_kernel_grad", _:
            # Only the sum over the rows reads `y`, so `g` is one kernel, broadcast to every row.
            one_row = g if y.shape[0] == 1 else primitives.broadcast(g.inputs[0], (1, *y.shape[1:]))
            kernel = primitives.reshape(one_row, y.shape[1:])
            return slide("grouped_conv", other, kernel) if index else by_input(other, kernel)
        case "max_pool", _:
            return slide("max_pool_grad", g, max_pool_choice(y))
        case "max_pool_grad", _:
            return slide("max_pool_take", g, other)
        case "max_pool_take", _:
            return slide("max_pool_grad", g, other)
        case "average_pool", _:
            return slide("average_pool_grad", g)
        case "average_pool_grad", _:
            return slide("average_pool", g)
    raise _no_gradient(y)


def _swap_channels_and_filters(kernel: Value, all_channels: int) -> Value:
    """Exchange each group's channels and filters, in a kernel for images with this many channels."""
    height, width, channels, _ = kernel.shape
    by_group = ops.reshape(kernel, (height * width, channels, all_channels // channels, -1))
    return ops.reshape(views.transpose(by_group, (0, 3, 2, 1)), (height, width, -1, all_channels))


def _take_gradient(y: Value, g: Value) -> Value:
    (x, indices), axis = y.inputs, y.attrs["axis"]
    if not axis:
        return views.scatter_add(indices, g, x.shape[0])
    indices = primitives.reshape(indices, views.aligned(indices.shape, x.ndim, axis))
    return indexing.scatter(constant(0), indices, g, axis, "sum", x.shape)


def _scatter_gradient(y: Value, index: int, g: Value) -> Value:
    """Return the gradient of the start or the updates, before it is summed over their broadcast axes."""
    (x, indices, updates), axis = y.inputs, y.attrs["axis"]

    def for_each_update(entries: Value) -> Value:
        return primitives.broadcast(views.take(entries, indices, axis), indexing.visited_shape(y))

    if y.attrs["reduction"] == "sum":
        return for_each_update(g) if index else g
    is_kept, is_largest = ops.equal(x, y), ops.equal(updates, for_each_update(y))
    share = g / indexing.scatter(is_kept, indices, is_largest, axis, "sum", y.shape)
    return ops.where(is_largest, for_each_update(share), 0) if index else ops.where(is_kept, share, 0)


def _elementwise_gradient(y: Value, index: int, g: Value) -> Value:
    # Activations are differentiated from their output, which the next layer keeps anyway.
    x, other = y.inputs[index], y.inputs[index - 1]
    match y.op:
        case "add" | "cast":
            return g
        case "subtract":
            return g if index == 0 else -g
        case "negative":
            return -g
        case "multiply":
            return g * other
        case "divide":
            return g / other if index == 0 else -g * y / x
        case "mod":
            return g if index == 0 else -g * (other // x)
        case "maximum" | "minimum":
            return ops.where(ops.equal(x, other), 0.5 * g, ops.where(ops.equal(x, y), g, 0))
        case "where":
            return ops.where(y.inputs[0], g, 0) if index == 1 else ops.where(y.inputs[0], 0, g)
        case "abs":
            return ops.where(x > 0, g, ops.where(x < 0, -g, 0))
        case "sqrt":
            return 0.5 * g / y
        case "exp":
            return g * y
        case "expm1":
            return g * ops.exp(x)
        case "log":
            return g / x
        case "log1p":
            return g / (1 + x)
        case "sin":
            return g * ops.cos(x)
        case "cos":
            return -g * ops.sin(x)
        case "arctan2":
            # Scaled to the larger coordinate, the squares can neither overflow nor vanish.
            size = ops.stop_gradient(ops.maximum(abs(x), abs(other)))
            is_flat = ops.equal(size, 0) | ops.equal(size, math.inf)
            scale = ops.where(is_flat, 1, size)
            own, across = ops.where(is_flat, 1, x) / scale, ops.where(is_flat, 0, other) / scale
            return (-g if index else g) * across / (own * own + across * across) / scale
        case "erf":
            return g * (2 / math.sqrt(math.pi)) * ops.exp(-x * x)
        case op if op in gelu.OPS:
            return g * gelu.slope(op, x)
        case "relu":
            return ops.where(y > 0, g, 0)
        case "elu":
            return ops.where(y > 0, g, g * (y + 1))
        case "tanh":
            return g * (1 - y * y)
        case "sigmoid":
            return g * (y * (1 - y))
        case "softplus":
            return g * ops.sigmoid(x)
    raise _no_gradient(y)


def _sum_to(g: Value, shape: Shape) -> Value:
    """Sum `g` over the axes along which a value of this shape was broadcast."""
    aligned = (1,) * (len(g.shape) - len(shape)) + shape
    axes = {axis for axis, length in enumerate(aligned) if length == 1}
    return primitives.reshape(primitives.reduce("sum", g, axes), shape)


def _no_gradient(y: Value) -> AdamasError:
    return AdamasError(f"The op {y.op} has no gradient.")
