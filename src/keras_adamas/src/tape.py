"""`GradientTape`: gradients by variables and by tensors.

Every tensor has its graph already, so a tape records nothing. It only marks its sources (`marks.py`).
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasVariable

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.composites import expand
from adamas.graph.gradients import pull_back
from adamas.graph.value import Value, constant
from adamas.graph.walk import topological
from keras_adamas.src import evaluation
from keras_adamas.src.dtypes import canonical, is_float
from keras_adamas.src.errors import unsupported
from keras_adamas.src.leaves import has_numbers
from keras_adamas.src.marks import Mark, Record, blocks_gradients, records_behind
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.tensor import Tensor


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recording: list[GradientTape] = []


_thread = _Thread()


class GradientTape:
    """Gives gradients of what is computed in a `with` block, as TensorFlow's tape does.

    It works in a model's own `train_step` and in an eager loop. Tapes nest, for higher derivatives.

    Args:
        persistent: Whether `gradient` may be called more than once.
        watch_accessed_variables: Whether every variable that the block reads is a source, without `watch`.

    Example:
        >>> w = keras.Variable([1.0, 3.0])
        >>> with GradientTape() as tape:
        ...     loss = keras.ops.sum(w * w)
        >>> print(tape.gradient(loss, w))
        [2. 6.]
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_variables = persistent, watch_accessed_variables
        self._record = Record()
        self._close = weakref.finalize(self, self._record.close)
        self._marks: dict[int, tuple[object, Mark]] = {}
        """Each source with its mark, by its id."""

    def __enter__(self) -> GradientTape:
        if self in _thread.recording:
            raise AdamasError("This tape is already recording. Make another to nest inside it.")
        evaluation.catch_up()
        self._deferring = evaluation.deferring()
        self._deferring.__enter__()
        _thread.recording.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _thread.recording.remove(self)
        self._deferring.__exit__(None, None, None)

    def watch(self, tensor: Any) -> None:
        """Make a tensor, a variable or a nest of them a source, for the ops that follow."""
        for source in tree.flatten(tensor):
            _check_source(source)
            if not is_float(source.dtype):
                raise AdamasError(f"A tensor of {source.dtype} has no gradient. Cast it to float32.")
            if id(source) not in self._marks:
                mark = self._new_mark(source)
                if isinstance(source, Tensor):
                    source.value = mark.on(source.value)
                    evaluation.note_new(source)

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """Return the gradient of the sum of `target` by each source, in the nesting of `sources`.

        Args:
            target: A tensor, or a nest of them.
            sources: Variables, watched tensors, and tensors that the block computed from those.
            output_gradients: A factor for each element of `target`.
            unconnected_gradients: With "none", a source from which no gradient comes gets None. With
                "zero", it gets zeros.
        """
        if not self._record.is_open:
            raise AdamasError("A tape gives its gradients once, unless it is made with persistent=True.")
        if unconnected_gradients not in ("none", "zero"):
            raise AdamasError(f'unconnected_gradients is "none" or "zero", not {unconnected_gradients!r}.')
        flat_sources = tree.flatten(sources)
        with evaluation.deferring():
            found = self._gradients(_upstreams(target, output_gradients), flat_sources)
            if unconnected_gradients == "zero":
                found = [_zeros_like(x) if g is None else g for x, g in zip(flat_sources, found, strict=True)]
            results = [
                None if g is None else wrap(g, canonical(x.dtype))
                for x, g in zip(flat_sources, found, strict=True)
            ]
        if not self._persistent:
            self._close()
        return tree.pack_sequence_as(sources, results)

    def _new_mark(self, source: object) -> Mark:
        self._marks[id(source)] = source, (mark := Mark(self._record, isinstance(source, KerasVariable)))
        return mark

    def _gradients(self, upstreams: list[tuple[Value, Value]], sources: list[Any]) -> list[Value | None]:
        outputs = [output for output, _ in upstreams]
        marks, intermediates = [], dict[Value, Mark]()
        for source in sources:
            _check_source(source)
            if id(source) in self._marks:
                marks.append(self._marks[id(source)][1])
            elif isinstance(source, Tensor):
                marks.append(intermediates.setdefault(self._intermediate(source), Mark(None)))
            else:
                marks.append(Mark(None))
        if intermediates:
            outputs = _with_marks(outputs, intermediates)
        outputs = expand(outputs, training=False)
        order = topological(outputs, stop=blocks_gradients)
        wanted, places = set(marks), defaultdict[Mark, list[Value]](list)
        for value in order:
            if value.attrs.get("mark") in wanted:
                places[value.attrs["mark"]].append(value)
        every_place = [place for each in places.values() for place in each]
        _check_custom_gradients(order, wanted)
        pairs = [(output, g) for output, (_, g) in zip(outputs, upstreams, strict=True)]
        parts = dict(zip(every_place, pull_back(pairs, every_place), strict=True))
        return [reduce(add, [parts[x] for x in places[mark]]) if mark in places else None for mark in marks]

    def _intermediate(self, tensor: Tensor) -> Value:
        """Return the value by which the block's other ops know a tensor that it computed."""
        value = tensor.value
        is_recorded = self._record in records_behind([value]).get(value, ())
        value = value.inputs[0] if is_recorded and has_numbers(value) else value
        if not is_recorded or value.op == "reshape":  # A later reshape would bypass this one.
            raise AdamasError(
                "This tape did not watch the tensor by which it is to differentiate. Call tape.watch(tensor) "
                "in the block, before the tensor is used."
            )
        return value


def _check_source(source: object) -> None:
    if not isinstance(source, Tensor | KerasVariable):
        raise AdamasError(
            f"A gradient is by a variable or a tensor, but got a {type(source).__name__}. Convert an array "
            "with keras.ops.convert_to_tensor, and watch that."
        )


def _upstreams(target: Any, factors: Any) -> list[tuple[Value, Value]]:
    outputs = [convert_to_tensor(each) for each in tree.flatten(target)]
    if others := [output.dtype for output in outputs if not is_float(output.dtype)]:
        raise AdamasError(f"Only floats have gradients, but the target is {others[0]}.")
    given = [None] * len(outputs) if factors is None else [factors]
    if factors is not None and tree.is_nested(target):
        given = tree.flatten(factors)
    return [
        (output.value, constant(1) if g is None else ops.broadcast_to(value_of(g, "float32"), output.shape))
        for output, g in zip(outputs, given, strict=True)
    ]


def _zeros_like(source: Any) -> Value:
    return primitives.broadcast(constant(0), tuple(source.shape))


def _with_marks(outputs: list[Value], marks: dict[Value, Mark]) -> list[Value]:
    """Mark values that were not watched, so that they stay whole when composite ops are expanded."""
    new: dict[Value, Value] = {}
    for value in topological(outputs):
        same = value.with_inputs(new[source] for source in value.inputs)
        new[value] = marks[value].on(same) if value in marks else same
    return [new[value] for value in outputs]


def _check_custom_gradients(order: Sequence[Value], wanted: set[Mark]) -> None:
    """Refuse a source that a function with its own gradient uses, but does not take as an argument."""
    for call in (value for value in order if value.op == "custom_gradient"):
        (result,), arguments = call.inputs[0].inputs, set(call.inputs[1:])
        inside = topological([result], stop=lambda v: v in arguments or blocks_gradients(v))  # noqa: B023
        if any(value.attrs.get("mark") in wanted for value in inside):
            raise unsupported(
                "a gradient by a variable or a tensor that a custom_gradient function does not take",
                "Pass it as an argument, and return its gradient too.",
            )


def is_recording() -> bool:
    return bool(_thread.recording)


def as_read(variable: Any, tensor: Tensor) -> Tensor:
    """Return a variable's present tensor, marked for each tape that is recording."""
    if not _thread.recording or not is_float(tensor.dtype):
        return tensor
    value = tensor.value
    # In a stateless scope, a variable may stand for an earlier reading of itself.
    earlier = {v.attrs.get("mark") for v in topological([value], stop=blocks_gradients)}
    for tape in _thread.recording:
        if id(variable) in tape._marks or tape._watches_variables:
            mark = tape._marks[id(variable)][1] if id(variable) in tape._marks else tape._new_mark(variable)
            value = value if mark in earlier else mark.on(value)
    return tensor if value is tensor.value else Tensor(value, tensor.dtype)


def detached(tensor: Tensor) -> Tensor:
    """Return a new tensor with the same numbers, through which no gradient flows."""
    value = tensor.value
    has_gradient = value.inputs and not blocks_gradients(value)
    return Tensor(ops.stop_gradient(value) if has_gradient else value, tensor.dtype)
