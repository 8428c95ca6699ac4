"""Calling a function of ops that a user wrote, with errors that explain how it is called."""

from collections.abc import Callable
from contextvars import Context
from functools import wraps
from typing import Any, TypeVar, cast

from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.value import IN_USER_CODE, Value, as_float, describe

Function = TypeVar("Function", bound=Callable[..., Any])


def trace(role: str, function: Callable[..., object], *arguments: object) -> object:
    """Call `function` on graph values and return its result.

    While it runs, `==` compares values element by element, as in NumPy. `role` says what the function is,
    such as "loss", for the error message.
    """
    token = IN_USER_CODE.set(True)
    try:
        return function(*arguments)
    except AdamasError:
        raise
    except (TypeError, AttributeError, ValueError) as error:
        given = f"{len(arguments)} arguments, and the network's values" if arguments else "stand-ins, which"
        raise AdamasError(
            f"The {role} {getattr(function, '__name__', function)} failed: {error}. It is called with "
            f"{given} take operators and adamas.ops, not NumPy. They hold no numbers yet, so choose with "
            "ops.where, and return whatever Python should see."
        ) from error
    finally:
        IN_USER_CODE.reset(token)


def outside_user_code(function: Function) -> Function:
    """Decorate a function that compares graphs with `==`, which a user's traced function may not do."""

    @wraps(function)
    def wrapper(*args: Any) -> Any:
        return Context().run(function, *args) if IN_USER_CODE.get() else function(*args)

    return cast(Function, wrapper)


def as_scalar(result: object, complaint: str) -> Value:
    """Return a traced function's result as one number, or raise `complaint` with what it is instead."""
    if isinstance(result, list | tuple | dict) or result is None:
        raise AdamasError(f"{complaint} a {type(result).__name__}. Sum it.")
    value = as_float(result)
    if value.has_rows or value.size != 1:
        raise AdamasError(f"{complaint} shape {describe(value.shape)}. Sum it, or take its mean.")
    return primitives.reshape(value, ())
