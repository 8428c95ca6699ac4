"""Checking users' arguments. Each check takes the argument's name, for its error, and returns the value."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import FrozenInstanceError
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from adamas.errors import AdamasError, raise_if_exhausted

Choice = TypeVar("Choice")
Function = TypeVar("Function", bound=Callable[..., Any])

# An argument of Keras that Adamas lacks is accepted if it is None, or has this value, which changes nothing.
_KERAS_DEFAULTS: Mapping[str, object] = {
    "amsgrad": False,
    "data_format": "channels_last",
    "distributed": False,
    "dtype": "float32",
    "initial_epoch": 0,
    "moving_mean_initializer": "zeros",
    "moving_variance_initializer": "ones",
    "overwrite": True,
    "renorm": False,
    "return_dict": True,
    "save_freq": "epoch",
    "save_weights_only": False,
    "stateful": False,
    "synchronized": False,
    "unroll": False,
    "use_cudnn": "auto",
    "validation_split": 0,
    "zero_output_for_mask": False,
}
_HINTS = {
    "custom_objects": " A model file needs no code.",
    "data_format": " Images are always channels-last.",
    "input_length": " The Input's shape gives the length.",
    "initial_epoch": " Use checkpoint= with resume=True.",
    "input_dim": " Start the list of layers with Input(shape).",
    "input_shape": " Start the list of layers with Input(shape).",
    "lr": " It is called learning_rate.",
    "seed": " Give the seed to the model.",
    "training": " Layers train in fit, and not in predict or evaluate.",
    "validation_data": " It is called validation.",
    "validation_split": " It is called validation.",
    "weighted_metrics": " All metrics are weighted by sample_weight.",
    "weights": " Pass the array as the layer's initializer.",
}
_INSTEAD_OF_SETTING = {
    "learning_rate": "Set model.learning_rate.",
    "trainable": "Use model.freeze and model.unfreeze.",
}


def strict(callee: Function) -> Function:
    """Decorate a public class, method or function, so that a mistake in calling it raises an `AdamasError`.

    The error names an unknown or missing argument, or a field of a frozen dataclass that was assigned to.
    """
    is_class = isinstance(callee, type)
    function = vars(callee)["__init__"] if is_class else callee
    signature = inspect.signature(function)
    known = [name for name in signature.parameters if name != "self"]

    def title(args: tuple[Any, ...]) -> str:
        return type(args[0]).__name__ if function.__name__.startswith("__") else callee.__name__

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            refuse_unknown(title(args), {name: kwargs.pop(name) for name in kwargs.keys() - known}, known)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            # An error in binding the arguments has no frame of `function` in its traceback.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            raise AdamasError(f"{title(args)}{str(error).partition('()')[2]}.") from None
        except BaseException as error:
            raise_if_exhausted(error)
            raise

    if not is_class:
        return cast(Function, checked)
    callee.__init__ = checked  # type: ignore[method-assign]
    callee.__setattr__ = _explain_frozen(callee.__setattr__)  # type: ignore[method-assign]
    return callee


def refuse_unknown(callee: str, unknown: Mapping[str, object], known: Sequence[str]) -> None:
    """Raise for the first unknown argument whose value asks for something that `callee` cannot do."""
    for name, value in sorted(unknown.items()):
        is_default = isinstance(value, str | Real | list) and value == _KERAS_DEFAULTS.get(name)
        if value is not None and not is_default:
            raise AdamasError(
                f"{callee} does not support the argument {name}.{_HINTS.get(name, '')} "
                f"Its arguments are {', '.join(known)}."
            )


def _explain_frozen(assign: Any) -> Any:
    """Wrap a frozen dataclass's `__setattr__`, so that it says what to do instead. Return any other as is."""

    def explained(self: object, name: str, value: object) -> None:
        try:
            assign(self, name, value)
        except FrozenInstanceError:
            instead = _INSTEAD_OF_SETTING.get(name, "Make another.")
            raise AdamasError(f"The {name} of a {type(self).__name__} cannot be set. {instead}") from None

    return explained if inspect.isfunction(assign) else assign


def flag(name: str, value: Any) -> bool:
    """Check for True or False. Text, or an argument in the wrong place, would otherwise count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise AdamasError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def are_whole_numbers(numbers: Iterable[object]) -> bool:
    """Return whether all are integers, and none is a boolean."""
    return all(type(n) is int or (isinstance(n, Integral) and not isinstance(n, bool)) for n in numbers)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Check for an integer of at least `least`."""
    if not are_whole_numbers([value]) or value < least:
        raise AdamasError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def per_axis(name: str, lengths: int | Sequence[int], rank: int, least: int = 1) -> tuple[int, ...]:
    """Check for a whole number for each of `rank` axes, or for one that stands for all."""
    each = list(lengths) if isinstance(lengths, Sequence) else [lengths] * rank
    if len(each) != rank or not are_whole_numbers(each) or min(each) < least:
        several = ("", ", or two of them", ", or three of them")[rank - 1]
        raise AdamasError(f"{name} must be a whole number of at least {least}{several}, but is {lengths!r}.")
    return tuple(map(int, each))


def pair(name: str, value: Any) -> tuple[int, int]:
    """Check for two positive integers, or for one that stands for both."""
    first, second = per_axis(name, value, 2)
    return first, second


def number(name: str, value: Any, least: float = -math.inf, below: float = math.inf) -> float:
    """Check for a number from `least` up to `below`, which is finite in float32."""
    if isinstance(value, Real) and abs(cast(float, value)) < 3.4e38 and least <= float(value) < below:
        return float(value)
    lower = f" of at least {least}" if math.isfinite(least) else ""
    upper = f" and below {below}" if math.isfinite(below) else ""
    raise AdamasError(f"{name} must be a finite number{lower}{upper}, but is {value!r}.")


def one_of(kind: str, name: Any, choices: Mapping[str, Choice], others: Iterable[str] = ()) -> Choice:
    """Look up a choice by its name, in any case. The error also lists `others` as allowed."""
    if not isinstance(name, str) or name.lower() not in choices:
        names = ", ".join([*(f'"{choice}"' for choice in choices), *others])
        raise AdamasError(f"There is no {kind} {name!r}. The choices are {names}.")
    return choices[name.lower()]
