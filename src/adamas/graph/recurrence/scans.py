"""A loop over time, whose body is a small graph of its own, and so compiles once for any length.

A `scan` node is only the recurrence. `final` gives a state after the last step, and `history` gives any value
of the body at every step. So a gradient can ask for more of a loop without running it twice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from adamas.graph.primitives import broadcast
from adamas.graph.value import ROWS, Value, parameter
from adamas.graph.walk import dependents, substitute, topological


@dataclass(frozen=True, repr=False)
class Body:
    """One step of a scan. Its parameters stand for the scan's inputs, in the order of these fields."""

    states: tuple[Value, ...]
    items: tuple[Value, ...]
    """The present step's entry of each sequence."""
    constants: tuple[Value, ...]
    following: tuple[Value, ...]
    """The states after the step."""

    def __repr__(self) -> str:
        return " ".join(value.digest.hex() for value in (*self.parameters, *self.following))

    @property
    def parameters(self) -> tuple[Value, ...]:
        return *self.states, *self.items, *self.constants


@dataclass(frozen=True, repr=False)
class Inner:
    """A value of a scan's body, wrapped so that it can be an attribute of a `history` op."""

    value: Value

    def __repr__(self) -> str:
        return self.value.digest.hex()


Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""Maps the states and the items to the next states and the values to record. It may use outer values too."""


def scan(
    step: Step, initial: Sequence[Value], sequences: Sequence[Value], *, backwards: bool = False
) -> tuple[list[Value], list[Value]]:
    """Return the final states, and each recorded value as a sequence that lines up with `sequences`.

    Sequences are (rows, time, ...). Whatever does not change from step to step is computed outside the loop.
    """
    states = [parameter(f"state {n}", value.shape) for n, value in enumerate(initial)]
    items = [parameter(f"item {n}", (ROWS, *v.shape[2:]), v.dtype) for n, v in enumerate(sequences)]
    following, recorded = step(states, items)
    following = [broadcast(new, state.shape) for new, state in zip(following, states, strict=True)]
    outer = invariants([*following, *recorded], [*states, *items])
    constants = {v: parameter(f"constant {n}", v.shape, v.dtype) for n, v in enumerate(outer)}
    inner = substitute([*following, *recorded], constants)
    body = Body(tuple(states), tuple(items), tuple(constants.values()), tuple(inner[: len(states)]))
    loop = Value(
        "scan",
        (*initial, *sequences, *outer),
        (ROWS,),
        "float32",
        body=body,
        length=sequences[0].shape[1],
        backwards=backwards,
    )
    finals = [Value("final", (loop,), state.shape, "float32", state=n) for n, state in enumerate(states)]
    return finals, [history(loop, value) for value in inner[len(states) :]]


def history(loop: Value, inner: Value) -> Value:
    """Return the sequence of what `inner`, a value of the loop's body, is at each step."""
    body: Body = loop.attrs["body"]
    if inner in body.items:
        return loop.inputs[body.parameters.index(inner)]
    shape = (ROWS, loop.attrs["length"], *inner.shape[1:])
    return Value("history", (loop,), shape, inner.dtype, of=Inner(inner))


def invariants(outputs: Sequence[Value], changing: Sequence[Value]) -> list[Value]:
    """Return the last values before `outputs`, constants aside, that depend on none of `changing`."""
    order = topological(outputs)
    varying = dependents(order, changing)
    read = [*(source for value in order if value in varying for source in value.inputs), *outputs]
    return list(dict.fromkeys(v for v in read if v not in varying and v.op != "constant"))
