"""Ops that a network keeps whole, for losses and files to recognise, and that expand before it runs."""

from collections.abc import Iterable
from numbers import Real

from adamas.errors import AdamasError
from adamas.graph import counter, ops, primitives
from adamas.graph.value import Value, as_float, parameter
from adamas.graph.walk import rewrite

RANDOM_KEY = parameter("random_key", (), "uint32")
FIRST_ROW = parameter("first_row", (), "uint32")


def dropout(x: Value, rate: float, stream: int) -> Value:
    """In training, zero each element with probability `rate` and scale up the rest."""
    if not isinstance(rate, Real) or not 0 <= rate < 1:
        raise AdamasError(f"A dropout rate must be at least 0 and below 1, but is {rate!r}.")
    if not x.has_rows:
        raise AdamasError("Dropout applies to the rows of a batch, not to a weight.")
    return Value("dropout", (as_float(x),), x.shape, "float32", rate=float(rate), stream=stream)


def shifted(logits: Value) -> Value:
    """Logits less their maximum, so that `exp` cannot overflow."""
    return logits - ops.stop_gradient(ops.max(logits, axis=-1, keepdims=True))


def expand(outputs: Iterable[Value], *, training: bool) -> list[Value]:
    """The same results in primitive ops only, ready to differentiate, interpret or compile."""

    def rule(value: Value) -> Value:
        if value.op == "softmax":
            powers = ops.exp(shifted(value.inputs[0]))
            return powers / ops.sum(powers, axis=-1, keepdims=True)
        if value.op == "dropout":
            x, rate = value.inputs[0], value.attrs["rate"]
            if not training or rate == 0:
                return x
            # On the generator's grid, the threshold is the same number in float32 and in float64.
            threshold = round(rate * counter.RESOLUTION) / counter.RESOLUTION
            draws = primitives.random(RANDOM_KEY, FIRST_ROW, x.shape, value.attrs["stream"])
            return x * ops.where(draws >= threshold, 1 / (1 - rate), 0)
        if value.op == "max_pool" and value.inputs[0].op == "relu":
            # The same result and gradient, but the backward pass no longer needs the unpooled image.
            return ops.relu(value.with_inputs(value.inputs[0].inputs))
        return value

    return rewrite(outputs, rule)
