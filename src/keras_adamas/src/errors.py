"""The errors for what this back end lacks. Each names the op or the type, and the layer that wanted it."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

from keras.src.backend.common import global_state

from adamas.errors import AdamasError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class UnsupportedError(AdamasError):
    """Keras asked for something that we lack. Keras would swallow a `NotImplementedError` in places."""


class MissingOpError(UnsupportedError, AttributeError):
    """An op is missing. Keras has its own versions of some, and chooses those with `hasattr`."""


class ArgumentError(AdamasError, ValueError):
    """An op got a bad argument. It is a `ValueError`, as on Keras's other back ends."""


class TracedError(AdamasError, TypeError):
    """Python asked for the numbers of a tensor that has none yet."""


def in_layer() -> str:
    """Return words such as " in the layer 'dense' (Dense)", or nothing outside any layer."""
    for scope in reversed(global_state.get_global_attribute("name_scope_stack") or ()):
        if hasattr(scope.caller, "compute_mask"):
            return f" in the layer {scope.caller.name!r} ({type(scope.caller).__name__})"
    return ""


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    """Return the error for a type, an op or an argument, such as "the type complex64"."""
    return UnsupportedError(f"Adamas's back end does not support {what}{in_layer()}. {advice}".strip())


def missing_ops(module: str) -> Callable[[str], Callable[..., NoReturn]]:
    """Return the `__getattr__` for a module of ops, given its name."""

    def look_up(name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")

        def refuse(*_: object, **__: object) -> NoReturn:
            raise MissingOpError(str(unsupported(f"the op {module.rpartition('.')[2]}.{name}")))

        # Keras stores some ops while it is being imported, and those must fail only when they are called.
        return refuse() if hasattr(sys.modules["keras"], "__version__") else refuse

    return look_up


class NoDistribution:
    """Stands for the module through which `keras.distribution` reaches a back end."""

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingOpError(str(unsupported("keras.distribution", "Choose one device with keras.device.")))


def checking_arguments(op: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate an op, so that what the graph refuses becomes an `ArgumentError`."""

    @wraps(op)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return op(*args, **kwargs)
        except (ArgumentError, TracedError, UnsupportedError):
            raise
        except AdamasError as error:
            raise ArgumentError(str(error)) from error

    return checked
