"""The computations that a model runs. Each is one whole step, from raw rows to results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TypeVar

from adamas.compiler.exchanges import TAKES_PART
from adamas.compiler.plan import Computation, Cuts
from adamas.compiler.strips import BATCH_ROWS, Strip, over_ranks, strips_of, with_products
from adamas.graph import ops, primitives, views
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY, expand, expand_for_training
from adamas.graph.gradients import gradients
from adamas.graph.sparse import Entries
from adamas.graph.value import ANY, ROWS, Value, cast, constant, name_of, parameter
from adamas.graph.walk import rewrite
from adamas.nn.network import Network, Role, WeightSpec
from adamas.nn.optimizers import Optimizer, square_sum
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS, InputSpec, input_name
from adamas.training.objective import Scores

Each = TypeVar("Each")

ORDER = parameter("order", (ROWS,), "int64")
RATE = parameter("rate", ())
DECAY = parameter("decay", ())
"""The share of each weight that weight decay takes in this step."""
ROW_SHARE = parameter("row_share", ())
"""One over the rows in the batch."""
_EACH_STEP = (RATE, DECAY, ROW_SHARE, RANDOM_KEY, FIRST_ROW, TAKES_PART, BATCH_ROWS)


def named_results(arrays: Sequence[Each]) -> dict[str, Each]:
    return {_result_name(number): array for number, array in enumerate(arrays)}


def _result_name(number: int) -> str:
    return f"result {number}"


def moments_of(weight: WeightSpec, optimizer: Optimizer) -> list[Value]:
    name, shape = name_of(weight.value), weight.value.shape
    return [parameter(f"moment {number} of {name}", shape) for number in range(optimizer.moments)]


def gradient_of(weight: WeightSpec) -> Value:
    return parameter(f"gradient of {name_of(weight.value)}", weight.value.shape)


def _reading(outputs: Sequence[Value], network: Network, form: InputSpec, *, shuffled: bool) -> list[Value]:
    """`outputs`, fed from arrays of the user's types. If `shuffled`, the order picks each step's rows."""
    sources = {
        port.value: parameter(input_name(number), port.value.shape, dtype)
        for number, (port, (_, dtype)) in enumerate(zip(network.inputs, form.inputs, strict=True))
    }

    def rule(value: Value) -> Value:
        if value.op != "parameter" or not value.has_rows:
            return value
        source = sources.get(value, value)
        if shuffled:
            table = parameter(name_of(source), (ANY, *value.shape[1:]), source.dtype)
            source = primitives.gather(table, ORDER)
        return cast(source, value.dtype)

    return rewrite(outputs, rule)


def _inference(network: Network, outputs: Sequence[Value], form: InputSpec, batch: int) -> Computation:
    results = named_results(_reading(expand(outputs, training=False), network, form, shuffled=False))
    return Computation(results, batch, steady=frozenset(name_of(weight.value) for weight in network.weights))


def predicting(network: Network, form: InputSpec, batch: int) -> Computation:
    outputs = [port.value for port in network.outputs]
    floats = [
        p.value for p, (_, kind) in zip(network.inputs, form.inputs, strict=True) if kind.startswith("float")
    ]
    if floats:
        # NaN for a row with any NaN or infinity, which a tanh or a stride could otherwise hide.
        poison = reduce(add, (ops.sum(primitives.reshape(x * 0, (ROWS, x.size)), axis=1) for x in floats))
        outputs = [y + primitives.reshape(poison, (ROWS, *(1,) * (len(y.shape) - 1))) for y in outputs]
    return _inference(network, outputs, form, batch)


def evaluating(network: Network, scores: Scores, form: InputSpec, batch: int) -> Computation:
    """Writes each row's losses, metrics and details. The host weights and averages them in float64."""
    return _inference(network, [*scores.losses, *scores.metrics, *scores.details], form, batch)


def _forward(network: Network, scores: Scores, form: InputSpec) -> tuple[Scores, dict[str, Value]]:
    """The scores as training computes them, in primitive ops and weighted, and the new running statistics."""
    parts, frozen = (scores.losses, scores.metrics, scores.details), {w.value for w in network.frozen_weights}
    values, statistics = expand_for_training([value for part in parts for value in part], frozen)
    losses, metrics, details = ([values.pop(0) for _ in part] for part in parts)
    if form.has_sample_weights or form.has_class_weights:
        losses = [loss * (LOSS_WEIGHTS if form.has_class_weights else SAMPLE_WEIGHTS) for loss in losses]
    if form.has_sample_weights:
        metrics = [metric * SAMPLE_WEIGHTS for metric in metrics]
    return Scores(tuple(losses), tuple(metrics), tuple(details)), {
        name_of(w): new for w, new in statistics.items()
    }


def _slopes(network: Network, scores: Scores) -> list[Value]:
    """The gradient of the batch's mean loss, for each trained weight."""
    return gradients(scores.losses[0], [weight.value for weight in network.trained], ROW_SHARE)


def _stepping(
    network: Network, scores: Scores, updates: dict[str, Value], form: InputSpec, batch: int
) -> Computation:
    """Its results are each step's total of each loss and metric, and then each row's details."""
    totals = [
        primitives.reshape(primitives.reduce("sum", score, {0}), ())
        for score in (*scores.losses, *scores.metrics)
    ]
    writes = named_results([*totals, *scores.details]) | updates
    values = _reading(list(writes.values()), network, form, shuffled=True)
    per_step = frozenset({*map(name_of, _EACH_STEP), *named_results(totals)})
    return Computation(dict(zip(writes, values, strict=True)), batch, per_step)


def _update(
    weight: WeightSpec, slope: Value, part: Entries | Strip | None, optimizer: Optimizer
) -> dict[str, Value]:
    """The new weight and its new moments, by name. With a `part`, the slope is of that alone."""
    arrays = [weight.value, *moments_of(weight, optimizer)]
    own, *moments = map(part.read, arrays) if part else arrays
    new = optimizer.update(optimizer.decayed(own, DECAY), slope, moments, RATE)
    return dict(zip(map(name_of, arrays), map(part.written, arrays, new) if part else new, strict=True))


def _where_read(entries: Entries, weight: WeightSpec, new: dict[str, Value]) -> dict[str, Value]:
    """A whole table's update, but only of the entries that some row looked up."""
    ones = primitives.broadcast(constant(1), (*entries.indices.shape, 1))
    is_read = views.scatter_add(entries.indices, ones, entries.length) > 0
    return {
        name: ops.where(is_read, value, parameter(name, weight.value.shape)) for name, value in new.items()
    }


def _with_squares(gradient: Value, part: Entries | Strip | None) -> tuple[Value, Value]:
    """What this rank's update takes of a gradient, and the sum of all of that gradient's squares."""
    if isinstance(part, Strip):
        return part.totals, over_ranks(square_sum(part.totals))
    return (part.totals, part.square_sum) if part else (gradient, square_sum(gradient))


def training(
    network: Network,
    scores: Scores,
    optimizer: Optimizer,
    form: InputSpec,
    batch: int,
    ranks: ProcessGroup = SINGLE_PROCESS,
    rows: Cuts = (),
) -> Computation:
    """Given each rank's `rows` of a batch, they share large dense layers out in strips."""
    scores, updates = _forward(network, scores, form)
    dense = _slopes(network, scores)
    lookups = [
        Entries.of(g) if w.role is Role.SPARSE else None for w, g in zip(network.trained, dense, strict=True)
    ]
    weights, others = [w.value for w in network.trained], [*scores.losses, *scores.metrics, *scores.details]
    strips = (
        strips_of(dict(zip(weights, dense, strict=True)), [*others, *updates.values()], rows, ranks.rank)
        if rows
        else {}
    )
    # Each rank knows only its own lookups, so ranks add up the whole table's gradient.
    parts = lookups if ranks.count == 1 else list(map(strips.get, weights))
    slopes = optimizer.clipped(list(map(_with_squares, dense, parts)))
    cuts: dict[str, Cuts] = {}
    for weight, slope, part, read in zip(network.trained, slopes, parts, lookups, strict=True):
        new = _update(weight, slope, part, optimizer)
        updates |= _where_read(read, weight, new) if read and not part else new
        if isinstance(part, Strip):
            cuts |= dict.fromkeys(new, part.lines)
    step = _stepping(network, scores, updates, form, batch)
    return with_products(replace(step, ranks=ranks, strips=cuts), strips)


def differentiating(network: Network, loss: Value, form: InputSpec, batch: int) -> Computation:
    """Adds each step's gradients to the last's, so that a batch of any size takes bounded memory."""
    scores, _ = _forward(network, Scores((loss,)), form)
    pairs = zip(map(gradient_of, network.trained), _slopes(network, scores), strict=True)
    return _stepping(
        network, scores, {name_of(so_far): so_far + slope for so_far, slope in pairs}, form, batch
    )
