"""The computations that a model runs. Each is one whole step, from raw rows to results."""

from collections.abc import Sequence

from adamas.compiler.plan import Computation
from adamas.graph import ops, primitives
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY, expand
from adamas.graph.gradients import gradients
from adamas.graph.value import ANY, ROWS, Value, as_float, parameter
from adamas.graph.walk import rewrite
from adamas.nn.network import Network
from adamas.nn.optimizers import Optimizer

ORDER = parameter("order", (ROWS,), "int64")
RATE = parameter("rate", ())
ROW_SHARE = parameter("row_share", ())
"""One over the rows in the batch."""
_WEIGHTS = parameter("weights", (ROWS,))
_EACH_STEP = (RATE, ROW_SHARE, RANDOM_KEY, FIRST_ROW)


def name_of(value: Value) -> str:
    return str(value.attrs["name"])


def result_name(number: int) -> str:
    return f"result {number}"


def moment_names(network: Network, optimizer: Optimizer) -> list[list[str]]:
    return [[f"moment {i} of {name_of(w.value)}" for i in range(optimizer.moments)] for w in network.weights]


def _reading(
    outputs: Sequence[Value], network: Network, dtype: str, *, shuffled: bool = False
) -> list[Value]:
    """`outputs`, fed from an array `x` of this type. If `shuffled`, the order picks each step's rows."""

    def rule(value: Value) -> Value:
        if value.op != "parameter" or not value.has_rows:
            return value
        source = parameter("x", value.shape, dtype) if value == network.input else value
        if shuffled:
            source = primitives.gather(
                parameter(name_of(source), (ANY, *value.shape[1:]), source.dtype), ORDER
            )
        return as_float(source) if value == network.input else source

    return rewrite(outputs, rule)


def _results(values: Sequence[Value]) -> dict[str, Value]:
    return {result_name(number): value for number, value in enumerate(values)}


def _inference(network: Network, outputs: Sequence[Value], dtype: str, batch: int) -> Computation:
    results = _results(_reading(expand(outputs, training=False), network, dtype))
    return Computation(results, batch, steady=frozenset(name_of(weight.value) for weight in network.weights))


def predicting(network: Network, dtype: str, batch: int) -> Computation:
    output = network.output
    if dtype.startswith("float"):
        # NaN for a row with any NaN or infinity, which a tanh or a stride could otherwise hide.
        poison = ops.sum(primitives.reshape(network.input * 0, (ROWS, network.input.size)), axis=1)
        output = output + primitives.reshape(poison, (ROWS, *(1,) * (len(output.shape) - 1)))
    return _inference(network, [output], dtype, batch)


def evaluating(network: Network, scores: Sequence[Value], dtype: str, batch: int) -> Computation:
    """Writes each row's loss and metrics, which the host averages in float64."""
    return _inference(network, scores, dtype, batch)


def _backward(network: Network, scores: Sequence[Value], weighted: bool) -> tuple[list[Value], list[Value]]:
    """The batch's total of each score, and the gradient of its mean loss for each weight."""
    loss, *metrics = expand(scores, training=True)
    if weighted:
        loss, metrics = loss * _WEIGHTS, [metric * abs(_WEIGHTS) for metric in metrics]
    totals = [primitives.reshape(primitives.reduce("sum", score, {0}), ()) for score in (loss, *metrics)]
    return totals, gradients(loss, [weight.value for weight in network.weights], ROW_SHARE)


def _stepping(
    network: Network, totals: list[Value], updates: dict[str, Value], dtype: str, batch: int
) -> Computation:
    writes = _results(totals) | updates
    values = _reading(list(writes.values()), network, dtype, shuffled=True)
    per_step = frozenset({*map(name_of, _EACH_STEP), *_results(totals)})
    return Computation(dict(zip(writes, values, strict=True)), batch, per_step)


def training(
    network: Network, scores: Sequence[Value], weighted: bool, optimizer: Optimizer, dtype: str, batch: int
) -> Computation:
    totals, slopes = _backward(network, scores, weighted)
    updates: dict[str, Value] = {}
    for weight, slope, names in zip(network.weights, slopes, moment_names(network, optimizer), strict=True):
        moments = [parameter(name, weight.value.shape) for name in names]
        new = optimizer.update(weight.value, slope, moments, RATE)
        updates.update(zip([name_of(weight.value), *names], new, strict=True))
    return _stepping(network, totals, updates, dtype, batch)


def gradient_names(network: Network) -> list[str]:
    return [f"gradient of {name_of(weight.value)}" for weight in network.weights]


def differentiating(
    network: Network, scores: Sequence[Value], weighted: bool, dtype: str, batch: int
) -> Computation:
    """Adds each step's gradients to the last's, so that a batch of any size takes bounded memory."""
    totals, slopes = _backward(network, scores, weighted)
    sums = {
        name: parameter(name, g.shape) + g for name, g in zip(gradient_names(network), slopes, strict=True)
    }
    return _stepping(network, totals, sums, dtype, batch)
