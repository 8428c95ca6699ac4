"""What a fit has been asked to do, once it is all checked and compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from adamas.data.legend import Legend
from adamas.formats.settings_json import goals_to_json
from adamas.training.callbacks import Callback
from adamas.training.comparing import digest
from adamas.training.feeds import Feed
from adamas.training.inference import Evaluation
from adamas.training.objective import Objective
from adamas.training.state import Progress
from adamas.training.stepper import Stepper


@dataclass(frozen=True)
class Course:
    stepper: Stepper
    feed: Feed
    legend: Legend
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
        return digest([self.feed.rows, self.stepper.batch, self.shuffle, goals])

    def can_finish(self, progress: Progress) -> bool:
        return (
            progress.layout == self.layout
            and (self.feed.rows is None or progress.rows_done <= self.feed.rows)
            and self.stepper.scoreboard.fits(progress.totals)
        )


def _sides(has_validation: bool) -> tuple[str, ...]:
    return ("", "val_") if has_validation else ("",)


def rising(objective: Objective, has_validation: bool) -> dict[str, bool]:
    """For each number that an epoch gives, whether more is better."""
    metrics = {name: m.rises for name, m in objective.metrics.items() if m.name != "confusion_matrix"}
    own = dict.fromkeys(objective.loss_names, False) | metrics
    return {side + name: rises for side in _sides(has_validation) for name, rises in own.items()}
