"""Telling a user whose function is compiled again and again, because its arguments keep changing shape."""

from collections.abc import Hashable

from adamas.errors import warn_at_users_line

_MAX_QUIET_SHAPES = 10


class ShapeCounter:
    """Counts the shapes that one function is compiled for, and warns once when they become many.

    The function sees its shapes, and may compute with them, so only its author can pad its arguments.
    """

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def add(self, function: object, shapes: Hashable) -> None:
        if len(self._seen) > _MAX_QUIET_SHAPES:
            return
        self._seen.add(shapes)
        if len(self._seen) > _MAX_QUIET_SHAPES:
            warn_at_users_line(
                f"The function {getattr(function, '__name__', function)} has been compiled for "
                f"{len(self._seen)} shapes of its arguments, and each new one compiles it again. Keep to a "
                "few batch sizes, and pad sequences with `x, mask = adamas.pad_to_bucket(x)`.",
                RuntimeWarning,
            )
