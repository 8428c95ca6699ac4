"""Collecting what a Keras file needs and Adamas lacks, to report it all in one error or warning."""

import inspect
import itertools
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adamas.errors import AdamasError, DataWarning

MALFORMED_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""The errors that JSON of the wrong form raises in code that expects Keras's."""

_MAX_NAMES_SHOWN = 8

_Problems = dict[str, dict[str, None]]
"""For each problem, the names of the layers that have it, as an ordered set."""


def printable(text: object) -> str:
    """Return text from a file in a form that is short and safe to print."""
    return "".join(c if c.isprintable() else "_" for c in str(text)[:200])


class CompatibilityReport:
    """The problems found in one file. Refusals end in an error, and the others in warnings."""

    def __init__(self) -> None:
        self._refused: _Problems = defaultdict(dict)
        self._ignored: _Problems = defaultdict(dict)
        self._frozen: _Problems = defaultdict(dict)
        self._other_precisions: _Problems = defaultdict(dict)

    def refuse(self, what: str, layer: str) -> None:
        """Record something without which the model would predict wrongly."""
        self._refused[what][layer] = None

    def ignore_in_training(self, what: str, layer: str) -> None:
        """Record something that is left out, and that only further training would notice."""
        self._ignored[what][layer] = None

    def freeze(self, what: str, layer: str) -> None:
        """Record something that training would break, for which the layer is loaded frozen."""
        self._frozen[what][layer] = None

    def compute_in_float32(self, policy: str, layer: str) -> None:
        """Record a layer that Keras computes in another precision."""
        self._other_precisions[policy][layer] = None

    @contextmanager
    def refusing(self, class_name: str, layer: str) -> Iterator[None]:
        """Record an error in the block as a refusal of this layer, and go on."""
        try:
            yield
        except AdamasError as error:
            self.refuse(f"{class_name}: {str(error).removeprefix(f'{class_name}: ').rstrip('.')}", layer)
        except MALFORMED_ERRORS as error:
            what = f"{class_name} with settings or inputs that Keras would not write ({error!r:.80})"
            self.refuse(what, layer)

    def raise_if_refused(self) -> None:
        if self._refused:
            lines = "".join(f"\n- {line}" for line in _describe(self._refused))
            raise AdamasError(
                f"Adamas does not support all that it holds:{lines}\nReplace these in Keras and save again, "
                "or write the network in Adamas and copy its weights with set_weights."
            )

    def warn(self, path: Path) -> None:
        """Give one warning for each kind of problem, at the user's line that loaded the file."""
        rounding = "is computed in float32, so its outputs differ from Keras's by rounding. It asks for"
        for problems, summary in (
            (self._other_precisions, rounding),
            (self._ignored, "predicts as in Keras, but further training leaves out"),
            (self._frozen, "has layers that were frozen, since training them after `unfreeze` would ignore"),
        ):
            if problems:
                message = f"{path} {summary}: {'; '.join(_describe(problems))}."
                warnings.warn(message, DataWarning, stacklevel=_frames_inside_adamas())


def _frames_inside_adamas() -> int:
    """Count the library's frames on top of the stack. With this one, that is the caller's `stacklevel`."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return len(list(itertools.takewhile(lambda name: name.startswith("adamas."), modules)))


def _describe(problems: _Problems) -> Iterator[str]:
    for what, layers in problems.items():
        names = ", ".join(map(repr, list(layers)[:_MAX_NAMES_SHOWN]))
        if len(layers) > _MAX_NAMES_SHOWN:
            names += f" and {len(layers) - _MAX_NAMES_SHOWN} more"
        yield f"{''.join(filter(str.isprintable, what[:400]))}, in {names}"
