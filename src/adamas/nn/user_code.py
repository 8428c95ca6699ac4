"""Calling a function of ops that a user wrote, with errors that explain how it is called."""

from collections.abc import Callable

from adamas.errors import AdamasError
from adamas.graph.value import IN_USER_CODE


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
            f"{given} take operators and adamas.ops, not NumPy."
        ) from error
    finally:
        IN_USER_CODE.reset(token)
