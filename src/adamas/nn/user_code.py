"""Calling a user's function of ops."""

from collections.abc import Callable

from adamas.errors import AdamasError
from adamas.graph.value import IN_USER_CODE


def trace(kind: str, function: Callable[..., object], *arguments: object) -> object:
    token = IN_USER_CODE.set(True)
    try:
        return function(*arguments)
    except AdamasError:
        raise
    except (TypeError, AttributeError, ValueError) as error:
        given = f"{len(arguments)} arguments, and the network's values" if arguments else "stand-ins, which"
        raise AdamasError(
            f"The {kind} {getattr(function, '__name__', function)} failed: {error}. It is called with "
            f"{given} take operators and adamas.ops, not NumPy."
        ) from error
    finally:
        IN_USER_CODE.reset(token)
