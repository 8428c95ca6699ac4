"""Collecting what a Keras file needs and Adamas lacks, to report it all in one error or warning."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

from adamas.errors import AdamasError, DataWarning, warn_at_users_line

MALFORMED_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""The errors that JSON of the wrong form raises in code that expects Keras's."""

_MAX_NAMES_SHOWN = 8

_Problems = dict[str, dict[str, None]]
"""For each problem, the names of the layers that have it, as an ordered set."""


def printable(text: object) -> str:
    """Return text from a file in a form that is short and safe to print."""
    return "".join(c if c.isprintable() else "_" for c in str(text)[:200])


class Problem(Enum):
    """What becomes of something that Adamas lacks. The value of each warning is the start of its text."""

    REFUSED = None
    OTHER_PRECISION = "is computed in float32, so its outputs differ from Keras's by rounding. It asks for"
    IGNORED_IN_TRAINING = "predicts as in Keras, but further training leaves out"
    FROZEN = "has layers that were frozen, since training them after `unfreeze` would ignore"


class CompatibilityReport:
    """The problems found in one file. Refusals end in an error, and the others in warnings."""

    def __init__(self) -> None:
        self._problems: dict[Problem, _Problems] = {problem: defaultdict(dict) for problem in Problem}

    def add(self, what: str, layer: str, problem: Problem = Problem.REFUSED) -> None:
        self._problems[problem][what][layer] = None

    @contextmanager
    def refusing(self, class_name: str, layer: str) -> Iterator[None]:
        """Record an error in the block as a refusal of this layer, and go on."""
        try:
            yield
        except AdamasError as error:
            self.add(f"{class_name}: {str(error).removeprefix(f'{class_name}: ').rstrip('.')}", layer)
        except MALFORMED_ERRORS as error:
            self.add(
                f"{class_name} with settings or inputs that Keras would not write ({error!r:.80})", layer
            )

    def raise_if_refused(self) -> None:
        if lines := "".join(f"\n- {line}" for line in _describe(self._problems[Problem.REFUSED])):
            raise AdamasError(
                f"Adamas does not support all that it holds:{lines}\nReplace these in Keras and save again, "
                "or write the network in Adamas and copy its weights with set_weights."
            )

    def warn(self, path: Path) -> None:
        """Give one warning for each kind of problem, at the user's line that loaded the file."""
        for problem, found in self._problems.items():
            if found:
                message = f"{path} {problem.value}: {'; '.join(_describe(found))}."
                warn_at_users_line(message, DataWarning)


def _describe(problems: _Problems) -> Iterator[str]:
    for what, layers in problems.items():
        names = ", ".join(map(repr, list(layers)[:_MAX_NAMES_SHOWN]))
        if len(layers) > _MAX_NAMES_SHOWN:
            names += f" and {len(layers) - _MAX_NAMES_SHOWN} more"
        yield f"{''.join(filter(str.isprintable, what[:400]))}, in {names}"
