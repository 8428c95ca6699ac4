"""Reverse-mode differentiation: gradients are more values in the same op set.

The rule for an elementwise op is a `case` in `_elementwise_gradient`, and that for any other op is one in
`_input_gradient`. In both, `y` is the op's result, `g` is the gradient of `y`, and `x` is the input whose
gradient is wanted.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.scan_gradients import scan_gradients
from adamas.graph.value import ELEMENTWISE, Shape, Value, constant, matmul
from adamas.graph.walk import topological
from adamas.graph.windows import max_pool_choice

_ZERO_GRADIENT = frozenset({"stop_gradient", "floor"})


def gradients(output: Value, weights: Sequence[Value], upstream: Value | None = None) -> list[Value]:
    """Return each weight's gradient of `sum(upstream * output)`. `upstream` defaults to 1."""
    return pull_back([(output, constant(1) if upstream is None else upstream)], weights)


def pull_back(upstreams: Sequence[tuple[Value, Value]], weights: Sequence[Value]) -> list[Value]:
    """Return each weight's gradient, given pairs of an output and the gradient that flows into it."""
    order = topological(output for output, _ in upstreams)
    requires_grad = set(weights)
    for value in order:
        is_differentiable = value.dtype == "float32" and value.op not in _ZERO_GRADIENT
        if is_differentiable and requires_grad.intersection(value.inputs):
            requires_grad.add(value)

    totals: dict[Value, Value] = {}
    # The gradients of a value's slices, and of a scan's results, are carried back all together.
    deferred: defaultdict[Value, dict[Value, Value]] = defaultdict(dict)

    def add(value: Value, part: Value) -> None:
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
            for index, source in enumerate(value.inputs):
                if source in requires_grad:
                    add(source, _input_gradient(value, index, totals[value]))
    return [totals.get(weight, primitives.broadcast(constant(0), weight.shape)) for weight in weights]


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
    if y.op in ELEMENTWISE:
        return _sum_to(_elementwise_gradient(y, index, g), x.shape)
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
        case "outer_sum", _:
            return matmul(y.inputs[1 - index], g, transposed=index == 0)
        case "conv", 0:
            return Value("conv_input_grad", (g, y.inputs[1]), x.shape, "float32", **y.attrs)
        case "conv", 1:
            return Value("conv_kernel_grad", (y.inputs[0], g), x.shape, "float32", **y.attrs)
        case "grouped_conv", 0:
            return Value(
                "grouped_input_grad", (g, _swap_channels_and_filters(y)), x.shape, "float32", **y.attrs
            )
        case "grouped_conv", 1:
            per_row = Value(
                "grouped_kernel_grad", (y.inputs[0], g), (g.shape[0], *x.shape), "float32", **y.attrs
            )
            return _sum_to(per_row, x.shape)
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
        case "take", 1:
            return primitives.broadcast(constant(0), x.shape)
        case "take", 0:
            return _take_gradient(y, g) if y.attrs["axis"] else views.scatter_add(y.inputs[1], g, x.shape[0])
        case "max_pool", _:
            return Value("max_pool_grad", (g, max_pool_choice(y)), x.shape, "float32", **y.attrs)
        case "average_pool", _:
            return Value("average_pool_grad", (g,), x.shape, "float32", **y.attrs)
    raise _no_gradient(y)


def _swap_channels_and_filters(conv: Value) -> Value:
    """Return the kernel of a grouped convolution, with each group's channels and filters exchanged."""
    x, kernel = conv.inputs
    height, width, channels, _ = kernel.shape
    by_group = ops.reshape(kernel, (height * width, channels, x.shape[3] // channels, -1))
    return ops.reshape(views.transpose(by_group, (0, 3, 2, 1)), (height, width, -1, x.shape[3]))


def _take_gradient(y: Value, g: Value) -> Value:
    """Return the gradient of a take along a row, in which each position sums over all the row's indices."""
    (x, indices), axis = y.inputs, y.attrs["axis"]
    length, after = x.shape[axis], math.prod(x.shape[axis + 1 :])
    clipped = ops.clip(indices, 0, length - 1)[:, None, :, None, None]
    is_taken = ops.equal(clipped, primitives.positions(length)[:, None])
    parts = ops.where(is_taken, ops.reshape(g, (g.shape[0], -1, indices.shape[1], 1, after)), 0)
    return primitives.reshape(ops.sum(parts, 2), x.shape)


def _elementwise_gradient(y: Value, index: int, g: Value) -> Value:
    # Activations are differentiated from their output, which the next layer keeps anyway.
    x, other = y.inputs[index], y.inputs[index - 1]
    match y.op:
        case "add":
            return g
        case "subtract":
            return g if index == 0 else -g
        case "negative":
            return -g
        case "multiply":
            return g * other
        case "divide":
            return g / other if index == 0 else -g * y / x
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
        case "erf":
            return g * (2 / math.sqrt(math.pi)) * ops.exp(-x * x)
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
    return AdamasError(
        f"The op {y.op} has no gradient. A gradient through a convolution, a pool or a lookup cannot be "
        "differentiated again."
    )
