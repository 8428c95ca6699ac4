"""Turning one step, traced with fixed shapes, into a compiled loop over time.

A scan's body has `ROWS`, so each op of the step must treat the rows of the batch independently.
"""

import itertools
from collections.abc import Sequence

from adamas.compiler.row_inference import RULES
from adamas.graph import ops
from adamas.graph.attention.gradients import in_plain_ops
from adamas.graph.composites import expand
from adamas.graph.gradients import pull_back
from adamas.graph.products import as_sums_of_products
from adamas.graph.recurrence import scans
from adamas.graph.row_checks import is_check
from adamas.graph.rows import with_row_count
from adamas.graph.value import ELEMENTWISE, ROWS, Shape, Value, parameter
from adamas.graph.walk import dependents, substitute, topological

Results = tuple[list[Value], list[Value]]
"""The final states, and each recorded value as a sequence that lines up with the inputs."""

_BEFORE_THE_LOOP = ELEMENTWISE | {"matmul"}
_IN_THE_LOOP = _BEFORE_THE_LOOP | {
    *("broadcast", "reshape", "transpose", "slice", "pad", "concatenate"),
    *("sum", "max", "conv"),
}
_serials = itertools.count()


class NotALoopError(Exception):
    """The step cannot be the body of a scan. The message says why, and follows the word "it"."""


def unrolled(
    step: scans.Step, initial: Sequence[Value], sequences: Sequence[Value], backwards: bool
) -> Results:
    """Return what `looped` does, by calling `step` once for each time."""
    states, records, direction = list(initial), [], -1 if backwards else 1
    for time in range(sequences[0].shape[1])[::direction]:
        following, recorded = step(states, [sequence[:, time] for sequence in sequences])
        states = list(following)
        records.append(recorded)
    return states, [ops.stack(each[::direction], 1) for each in zip(*records, strict=True)]


def looped(
    step: scans.Step, initial: Sequence[Value], sequences: Sequence[Value], backwards: bool
) -> Results:
    """Return what `scans.scan` does, for operands that have a fixed number of rows. `step` is called once."""
    rows = sequences[0].shape[0]
    states = [_placeholder(state.shape, state.dtype) for state in initial]
    items = [_placeholder((x.shape[0], *x.shape[2:]), x.dtype) for x in sequences]
    following, recorded = step(states, items)
    if any(x.shape[:1] != (rows,) for x in (*states, *items, *recorded)):
        raise NotALoopError("has a state or an output whose first axis is not the batch")
    if any(
        old.dtype != "float32" or old.shape != new.shape for old, new in zip(states, following, strict=True)
    ):
        raise NotALoopError("has a state that changes its shape, or does not hold floats")

    # With placeholders for all that does not change, expanding the step leaves the rest of the model alone.
    outputs = [*following, *recorded]
    outer = {x: _placeholder(x.shape, x.dtype) for x in scans.invariants(outputs, [*states, *items])}
    body = as_sums_of_products(expand(in_plain_ops(substitute(outputs, outer), pull_back), training=False))

    lifter = _Lifter(body, [*states, *items])
    finals, histories = _scan(
        [lifter.with_rows(x) for x in body],
        {lifter.with_rows(state): lifter.stand_in(x) for state, x in zip(states, initial, strict=True)},
        {lifter.with_rows(item): lifter.stand_in(x) for item, x in zip(items, sequences, strict=True)},
        backwards,
    )
    originals = {placeholder: x for x, placeholder in outer.items()}
    actual = {
        stand_in: x if x in (*initial, *sequences) else substitute([x], originals)[0]
        for stand_in, x in lifter.actual.items()
    }
    results = with_row_count([*finals, *histories], actual, rows)
    return results[: len(finals)], results[len(finals) :]


def _placeholder(shape: Shape, dtype: str) -> Value:
    return parameter(f"loop operand {next(_serials)}", shape, dtype)


class _Lifter:
    """Gives `ROWS` to every value of a body that changes from step to step."""

    def __init__(self, body: list[Value], changing: list[Value]) -> None:
        self.actual: dict[Value, Value] = {}
        """What each stand-in stands for."""
        self._lifted = {x: _placeholder((ROWS, *x.shape[1:]), x.dtype) for x in changing}
        for value in topological(body):
            if any(source in self._lifted for source in value.inputs):
                self._lifted[value] = self._lift(value)

    def stand_in(self, x: Value, has_rows: bool = True) -> Value:
        """Return a parameter for a value that is the same at every step."""
        name = f"outer {x.digest.hex()} {has_rows}"
        new = parameter(name, (ROWS, *x.shape[1:]) if has_rows else x.shape, x.dtype)
        self.actual[new] = x
        return new

    def with_rows(self, x: Value) -> Value:
        return self._lifted[x] if x in self._lifted else self.stand_in(x)

    def _lift(self, value: Value) -> Value:
        if value.op not in _IN_THE_LOOP or is_check(value):
            raise NotALoopError(f"uses the op {'take' if is_check(value) else value.op}")
        use = RULES[value.op](value)
        changing = {n for n, source in enumerate(value.inputs) if source in self._lifted}
        if use is None or not use.keeps_rows or not changing.issubset(use.inputs):
            raise NotALoopError(f"mixes the rows of a batch, in the op {value.op}")
        inputs = [
            self.with_rows(x) if n in use.inputs else x if x.op == "constant" else self.stand_in(x, False)
            for n, x in enumerate(value.inputs)
        ]
        return Value(value.op, inputs, (ROWS, *value.shape[1:]), value.dtype, **value.attrs)


def _scan(
    body: list[Value], initial: dict[Value, Value], sequences: dict[Value, Value], backwards: bool
) -> Results:
    """Return a scan of this body. What needs no state, such as `x @ kernel`, comes before the loop."""
    length = next(iter(sequences.values())).shape[1]
    order, over_time = topological(body), dict(sequences)
    changing = dependents(order, [*initial, *sequences])
    for value in order:
        if (
            value in changing
            and value.op in _BEFORE_THE_LOOP
            and all(x in over_time for x in value.inputs if x in changing)
        ):
            inputs = [
                over_time[x] if x in changing else x[:, None] if x.has_rows else x for x in value.inputs
            ]
            over_time[value] = Value(
                value.op, inputs, (ROWS, length, *value.shape[1:]), value.dtype, **value.attrs
            )
    read = [value for value in topological(body, stop=over_time.__contains__) if value in over_time]
    read = read or list(sequences)  # A scan takes its length from a sequence.

    def step(states: list[Value], items: list[Value]) -> Results:
        values = substitute(body, dict(zip([*initial, *read], [*states, *items], strict=True)))
        return values[: len(states)], values[len(states) :]

    return scans.scan(step, list(initial.values()), [over_time[x] for x in read], backwards=backwards)
