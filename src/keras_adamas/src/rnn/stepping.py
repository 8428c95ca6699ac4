"""`rnn`, which steps any cell through time, with Keras's rules for masks and directions."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import StatelessScope, get_stateless_scope

from adamas.graph import ops, primitives, views
from adamas.graph.recurrence.scans import Step
from adamas.graph.value import Value, constant
from keras_adamas.src.errors import checking_arguments, in_layer
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.rnn.loops import NotALoopError, Results, looped, unrolled
from keras_adamas.src.tensor import Tensor


def _run(step: Step, initial: Sequence[Value], sequences: Sequence[Value], backwards: bool) -> Results:
    """Return the results of a compiled loop. A step that cannot be one is unrolled, with a warning."""
    trial, outer = StatelessScope(collect_losses=True), get_stateless_scope()
    before = dict(outer.state_mapping) if outer else {}
    trial.state_mapping.update(before)
    try:
        with tracing(), trial:
            results = looped(step, initial, sequences, backwards)
        if trial.losses or any(before.get(key) is not new for key, new in trial.state_mapping.items()):
            raise NotALoopError("adds a loss, changes a variable or draws random numbers at each step")
    except NotALoopError as reason:
        warnings.warn(
            f"The cell{in_layer()} is unrolled over its {sequences[0].shape[1]} steps, since it {reason}. "
            "That takes longer to compile than a loop. To accept it, pass unroll=True.",
            stacklevel=2,
        )
        return unrolled(step, initial, sequences, backwards)
    return results


def _where(is_real: Value, x: Value, otherwise: Value) -> Value:
    return ops.where(is_real[(..., *[None] * (x.ndim - is_real.ndim))], x, otherwise)


def _held(outputs: Value, is_real: Value, backwards: bool, first: Value) -> Value:
    """Let each masked step repeat the output before it, which at the start is `first`."""

    def step(states: list[Value], items: list[Value]) -> Results:
        latest = [_where(items[1], items[0], states[0])]
        return latest, latest

    return looped(step, [ops.cast(first, "float32")], [outputs, is_real], backwards)[1][0]


@checking_arguments
def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """Return the last output, all the outputs in the order in which they were made, and the final states."""

    def swapped(x: Value) -> Value:
        return ops.swapaxes(x, 0, 1) if time_major else x

    def like(structure: Any, tensors: Sequence[Tensor], values: Sequence[Value]) -> Any:
        return tree.pack_sequence_as(
            structure, [wrap(x, t.dtype) for t, x in zip(tensors, values, strict=True)]
        )

    xs, initial = ([*map(convert_to_tensor, tree.flatten(each))] for each in (inputs, initial_states))
    masks = [] if mask is None else [swapped(value_of(tree.flatten(mask)[0], "bool"))]
    masks = [ops.any(each, tuple(range(2, each.ndim))) if each.ndim > 2 else each for each in masks]
    example: Any = None
    state_of_output: list[int | None] = []

    def step(states: list[Value], items: list[Value]) -> Results:
        nonlocal example, state_of_output
        old = like(initial_states, initial, states)
        example, new = step_function(
            like(inputs, xs, items[: len(xs)]), (*old, *constants) if constants else old
        )
        following = [value_of(x, first.dtype) for x, first in zip(tree.flatten(new), initial, strict=True)]
        outputs = [value_of(y) for y in tree.flatten(example)]
        state_of_output = [following.index(y) if y in following else None for y in outputs]
        if masks:
            following = [_where(items[-1], *pair) for pair in zip(following, states, strict=True)]
        return following, [
            y if n is None else following[n] for y, n in zip(outputs, state_of_output, strict=True)
        ]

    sequences = [*(swapped(x.value) for x in xs), *masks]
    finals, histories = (unrolled if unroll else _run)(
        step, [x.value for x in initial], sequences, go_backwards
    )

    lasts, outputs, end = [], [], 0 if go_backwards else -1
    for y, n in zip(histories, state_of_output, strict=True):
        if masks and zero_output_for_mask:
            y, n = _where(masks[0], y, constant(0)), None
        elif masks and n is None:
            first, shape = initial[0].value, (y.shape[0], *y.shape[2:])
            first = first if first.shape == shape else primitives.broadcast(constant(0), shape)
            y = _held(y, masks[0], go_backwards, first)
        lasts.append(y[:, end] if n is None else finals[n])
        outputs.append(swapped(views.flip(y, 1) if go_backwards else y))
    examples = [*map(convert_to_tensor, tree.flatten(example))]
    return (
        like(example, examples, lasts),
        like(example, examples, outputs),
        like(initial_states, initial, finals),
    )
