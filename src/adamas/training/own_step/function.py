"""Calling a user's step with the arguments that it takes, and checking what it returns."""

import inspect
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.value import Value, as_float, describe

_WEIGHTS = "sample_weight"


class StepFunction:
    """A function of `(x)`, `(x, y)` or `(x, y, sample_weight)` that returns a dictionary of numbers."""

    def __init__(self, function: Any) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise AdamasError(f"step must be a function of (x, y), but is {repr(function)[:60]}.") from None
        self.function: Callable[..., Any] = function
        named = [p for p in parameters if p.name == _WEIGHTS and p.kind is not Parameter.POSITIONAL_ONLY]
        positional = [p for p in parameters if p.kind <= Parameter.VAR_POSITIONAL and p not in named]
        takes_any = any(p.kind is Parameter.VAR_POSITIONAL for p in positional)
        self._required = sum(p.default is p.empty and p.kind < Parameter.VAR_POSITIONAL for p in positional)
        keywords = [p for p in parameters if p.kind is Parameter.KEYWORD_ONLY and p not in named]
        if not positional or self._required + len(named) > 3 or any(p.default is p.empty for p in keywords):
            raise AdamasError(
                "step must take (x), (x, y) or (x, y, sample_weight), but takes "
                f"{inspect.signature(function)}. Bind its other arguments with functools.partial."
            )
        self.takes_y = takes_any or len(positional) > 1
        self._takes_weights = bool(named) or self._required == 3
        self._needs_weights = self._required == 3 or any(p.default is p.empty for p in named)

    def bound(self, x: Any, y: Any, weights: Value | None, ones: Value) -> Callable[[], dict[str, Value]]:
        """Return the call on one batch. A function that needs weights gets `ones` if there are none."""
        if weights is not None and not self._takes_weights:
            raise AdamasError(
                "The rows have weights, from sample_weight, class_weight or their source, which the step "
                "would ignore. Define it as step(x, y, sample_weight), and multiply each row's loss by that."
            )
        args = [x, y] if self._required > 1 or (self.takes_y and y is not None) else [x]
        keywords = {}
        if weights is not None or self._needs_weights:
            given = ones if weights is None else weights
            if self._required == 3:
                args.append(given)
            else:
                keywords[_WEIGHTS] = given

        @wraps(self.function)
        def call() -> dict[str, Value]:
            return _checked_results(self.function(*args, **keywords))

        return call


def _checked_results(results: object) -> dict[str, Value]:
    rule = 'The step must return a dictionary of numbers, such as {"loss": loss}'
    if not isinstance(results, dict) or not results:
        found = "one value" if isinstance(results, Value) else repr(results)[:60]
        raise AdamasError(f"{rule}, but returned {found}.")
    numbers = {}
    for name, result in results.items():
        if not isinstance(name, str) or not name.isprintable() or name.startswith("val_"):
            raise AdamasError(
                f'{rule}, but has the key {name!r}. Keys are text that does not start with "val_".'
            )
        if isinstance(result, dict | list | tuple | str | None):
            raise AdamasError(f"{rule}, but its {name!r} is {repr(result)[:60]}.")
        if (value := as_float(result)).size != 1:
            raise AdamasError(f"{rule}, but its {name!r} has shape {describe(value.shape)}. Take its mean.")
        numbers[name] = primitives.reshape(value, ())
    return numbers
