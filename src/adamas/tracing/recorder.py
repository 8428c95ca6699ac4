"""Calling a user's function on a trace's values, and giving its ops weights, arrays and random numbers."""

import itertools
import secrets
from collections.abc import Callable
from functools import wraps
from typing import Any

from adamas.graph import draws, primitives
from adamas.graph.value import CAPTURE, Shape, Value, array_constant, as_value, constant
from adamas.nn import user_code
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import ACTIVE_TRACE, Weight
from adamas.tracing.counters import StepCounter
from adamas.tracing.random_keys import Purpose, RandomKeys
from adamas.tracing.trace import Trace
from adamas.tracing.trees import map_leaves

_DEFAULT_KEY = "default random key"


class Recorder:
    """Serves the ops of one traced function. They find it in `CAPTURE`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.key: Value | None = None
        """The key that random ops draw from, if the function has been given one."""
        self.default_keys: StepCounter | None = None
        """The keys of the first model that it calls."""
        self.added_losses: dict[object, list[Value]] = {}
        """The added losses of each model's latest call, by the model's state."""
        self.read_losses: set[object] = set()
        """The states of the models whose `losses` the function has read."""
        self._needs_default_key = False
        self._streams = itertools.count(draws.FIRST_STREAM_OUTSIDE_LAYERS)

    def __call__(self, operand: object) -> Value:
        if isinstance(operand, Weight):
            return self.trace.read(operand)
        return array_constant(operand)

    def require(self, condition: Value, message: str) -> None:
        self.trace.require(condition, message)

    def draw(self, op: str, shape: Shape) -> Value:
        """Return a random op's numbers, which are new at each step and independent of every other draw."""
        key = self.key
        if key is None:
            key, self._needs_default_key = self.trace.input(_DEFAULT_KEY, (), "uint32", per_step=True), True
        numbers = draws.computed(op, shape or (1,), key, constant(0, "uint32"), next(self._streams))
        return primitives.reshape(numbers, shape)

    def finish(self) -> None:
        """Choose the default key, which had to wait until the function's models were known."""
        if self._needs_default_key:
            owners = owners_of(self.trace.names)
            keys = self.default_keys or (owners[0].provenance.function_keys if owners else None)
            keys = keys or RandomKeys(secrets.randbits(64), Purpose.FUNCTION)
            self.trace.counters.setdefault(keys, []).append([_DEFAULT_KEY])


def record(trace: Trace, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a user's function on values of this trace, and return its results as a tree of values."""

    @wraps(function)
    def call() -> Any:
        return map_leaves(lambda leaf: leaf if leaf is None else as_value(leaf), function(*args, **kwargs))

    recorder = Recorder(trace)
    capture_token, trace_token = CAPTURE.set(recorder), ACTIVE_TRACE.set(trace)
    try:
        results = user_code.trace("function", call)
    finally:
        CAPTURE.reset(capture_token)
        ACTIVE_TRACE.reset(trace_token)
    recorder.finish()
    return results


def active_recorder() -> Recorder | None:
    recorder = CAPTURE.get()
    return recorder if isinstance(recorder, Recorder) else None


def keyed(function: Callable[..., Any], source: Value | StepCounter) -> Callable[..., Any]:
    """Return `function` with its random ops drawing from this key, or from this counter's next one."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:  # It is part of a network, whose model has the seed.
            return function(*args, **kwargs)
        outer = recorder.key
        recorder.key = source if isinstance(source, Value) else recorder.trace.tick(source)[0]
        try:
            return function(*args, **kwargs)
        finally:
            recorder.key = outer

    return call
