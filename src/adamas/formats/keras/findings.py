"""What a file asks for that Adamas lacks. It is all gathered first, and then told at once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adamas.errors import AdamasError, DataWarning

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What JSON of the wrong form raises in code that expects Keras's."""

_MOST_NAMES = 8


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else "_" for c in str(text)[:200])


class Findings:
    """For each finding, the layers that it was made in."""

    def __init__(self) -> None:
        self._refused: dict[str, dict[str, None]] = {}
        self._left_out: dict[str, dict[str, None]] = {}
        self._frozen: dict[str, dict[str, None]] = {}
        self._widened: dict[str, dict[str, None]] = {}

    def refuse(self, what: str, layer: str) -> None:
        self._refused.setdefault(what, {})[layer] = None

    def leave_out(self, what: str, layer: str) -> None:
        """Something that only further training would notice."""
        self._left_out.setdefault(what, {})[layer] = None

    def freeze(self, what: str, layer: str) -> None:
        """Something that training would break, so that the layer is loaded frozen."""
        self._frozen.setdefault(what, {})[layer] = None

    def compute_in_float32(self, policy: str, layer: str) -> None:
        self._widened.setdefault(policy, {})[layer] = None

    @contextmanager
    def refusing(self, kind: str, layer: str) -> Iterator[None]:
        """An error inside this is one more finding."""
        try:
            yield
        except AdamasError as error:
            self.refuse(f"{kind}: {str(error).removeprefix(f'{kind}: ').rstrip('.')}", layer)
        except MALFORMED as error:
            self.refuse(f"{kind} with settings or inputs that Keras would not write ({error!r:.80})", layer)

    def raise_if_refused(self) -> None:
        if self._refused:
            lines = "".join(f"\n- {line}" for line in _lines(self._refused))
            raise AdamasError(
                f"Adamas does not support all that it holds:{lines}\nReplace these in Keras and save again, "
                "or write the network in Adamas and copy its weights with set_weights."
            )

    def warn(self, path: Path) -> None:
        for found, words in (
            (
                self._widened,
                "is computed in float32, so its outputs differ from Keras's by rounding. It asks for",
            ),
            (self._left_out, "predicts as in Keras, but further training leaves out"),
            (self._frozen, "has layers that were frozen, since training them after `unfreeze` would ignore"),
        ):
            if found:
                warnings.warn(f"{path} {words}: {'; '.join(_lines(found))}.", DataWarning, stacklevel=8)


def _lines(found: dict[str, dict[str, None]]) -> Iterator[str]:
    for what, layers in found.items():
        names = ", ".join(map(repr, list(layers)[:_MOST_NAMES]))
        more = f" and {len(layers) - _MOST_NAMES} more" * (len(layers) > _MOST_NAMES)
        yield f"{''.join(filter(str.isprintable, what[:400]))}, in {names}{more}"
