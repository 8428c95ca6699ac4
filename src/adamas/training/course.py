"""What a fit has been asked to do, once it is all checked and compiled."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.settings_json import goals_to_json
from adamas.training import classes
from adamas.training.callbacks import Callback
from adamas.training.examples import Examples, examples
from adamas.training.inference import Evaluation
from adamas.training.objective import Objective
from adamas.training.state import Progress
from adamas.training.stepper import Stepper

DIGEST = "sha256 "


def digest(record: object, arrays: Iterable[Array | None] = ()) -> str:
    found = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for array in arrays:
        found.update(b"none" if array is None else f"{array.dtype.name}{array.shape}".encode())
        found.update(b"" if array is None else array.reshape(-1).view("u1").data)
    return DIGEST + found.hexdigest()


@dataclass(frozen=True)
class Course:
    stepper: Stepper
    examples: Examples
    validation: Evaluation | None
    shuffle: bool
    callbacks: Sequence[Callback]

    @property
    def names(self) -> list[str]:
        """The keys of its history."""
        return [
            side + name for side in _sides(bool(self.validation)) for name in self.stepper.objective.names
        ]

    @cached_property
    def layout(self) -> str:
        """What it must have in common with an interrupted epoch to finish it."""
        goals = goals_to_json(self.stepper.objective.goals)
        return digest([len(self.examples), self.stepper.batch, self.shuffle, goals])

    def can_finish(self, progress: Progress) -> bool:
        return (
            progress.layout == self.layout
            and progress.rows_done <= len(self.examples)
            and self.stepper.scoreboard.fits(progress.totals)
        )


def _sides(has_validation: bool) -> tuple[str, ...]:
    return ("", "val_") if has_validation else ("",)


def rising(objective: Objective, has_validation: bool) -> dict[str, bool]:
    """For each number that an epoch gives, whether more is better."""
    metrics = {name: m.rises for name, m in objective.metrics.items() if m.name != "confusion_matrix"}
    own = dict.fromkeys(objective.loss_names, False) | metrics
    return {side + name: rises for side in _sides(has_validation) for name, rises in own.items()}


def with_validation(
    data: Examples, given: object, negative_weights: str, seed: int
) -> tuple[Examples, Examples | None]:
    """The rows to train on, and those to validate on."""
    if given is None:
        return data, None
    if isinstance(given, Real):
        data, held_out = classes.split(data, float(given), seed)
    elif not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise AdamasError(
            "validation must be a share of the rows, (x, y) or (x, y, weights), "
            f"but is a {type(given).__name__}."
        )
    try:
        if not isinstance(given, Real):
            x, y, weights = (*given, None)[:3]
            held_out = examples(data.objective, x, y, weights, negative_weights)
        held_out.mean_size(held_out.weights)
    except AdamasError as error:
        raise AdamasError(f"In the validation data: {error}") from None
    return data, held_out
