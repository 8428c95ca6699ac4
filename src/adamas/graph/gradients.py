"""Reverse-mode differentiation: gradients are more values in the same op set."""

from collections.abc import Sequence

from adamas.graph import ops, primitives
from adamas.graph.value import ELEMENTWISE, Shape, Value, constant, matmul
from adamas.graph.walk import topological
from adamas.graph.windows import max_pool_choice


def gradients(output: Value, weights: Sequence[Value], upstream: Value | None = None) -> list[Value]:
    """The gradient of `sum(upstream * output)` with respect to each weight. `upstream` defaults to 1."""
    order = topological([output])
    varying = set(weights)
    for value in order:
        if value.dtype == "float32" and value.op != "stop_gradient" and varying.intersection(value.inputs):
            varying.add(value)

    totals = {output: primitives.broadcast(constant(1) if upstream is None else upstream, output.shape)}
    for value in reversed(order):
        if value not in totals or value not in varying:
            continue
        for place, source in enumerate(value.inputs):
            if source in varying:
                part = _through(value, place, totals[value])
                totals[source] = totals[source] + part if source in totals else part
    return [totals.get(weight, primitives.broadcast(constant(0), weight.shape)) for weight in weights]


def _through(y: Value, place: int, g: Value) -> Value:
    """Carry the gradient `g` of `y` back to its input number `place`."""
    x = y.inputs[place]
    if y.op in ELEMENTWISE:
        return _sum_to(_through_elementwise(y, place, g), x.shape)
    match y.op, place:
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
        case "conv", 0:
            return Value("conv_input_grad", (g, y.inputs[1]), x.shape, "float32", **y.attrs)
        case "conv", 1:
            return Value("conv_kernel_grad", (y.inputs[0], g), x.shape, "float32", **y.attrs)
        case "max_pool", _:
            return Value("max_pool_grad", (g, max_pool_choice(x, **y.attrs)), x.shape, "float32", **y.attrs)
        case "average_pool", _:
            return Value("average_pool_grad", (g,), x.shape, "float32", **y.attrs)
    raise NotImplementedError(f"{y.op} has no gradient")


def _through_elementwise(y: Value, place: int, g: Value) -> Value:
    # Activations are differentiated from their output, which the next layer keeps anyway.
    x, other = y.inputs[place], y.inputs[place - 1]
    match y.op:
        case "add":
            return g
        case "subtract":
            return -g if place else g
        case "negative":
            return -g
        case "multiply":
            return g * other
        case "divide":
            return -g * y / x if place else g / other
        case "maximum" | "minimum":
            return ops.where(ops.equal(x, other), 0.5 * g, ops.where(ops.equal(x, y), g, 0))
        case "where":
            return ops.where(y.inputs[0], g, 0) if place == 1 else ops.where(y.inputs[0], 0, g)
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
    raise NotImplementedError(f"{y.op} has no gradient")


def _sum_to(g: Value, shape: Shape) -> Value:
    """Undo broadcasting."""
    aligned = (1,) * (len(g.shape) - len(shape)) + shape
    axes = {axis for axis, length in enumerate(aligned) if length == 1}
    return primitives.reshape(primitives.reduce("sum", g, axes), shape)
