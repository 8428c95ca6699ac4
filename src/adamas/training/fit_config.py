"""What a fit has been asked to do, once it is all checked and compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from adamas.data.preprocessing import Preprocessing
from adamas.formats.native.settings_json import loss_specs_to_json
from adamas.training.callbacks import Callback
from adamas.training.evaluation import Evaluation
from adamas.training.inputs.digests import digest
from adamas.training.inputs.feeds import Feed
from adamas.training.objective import Objective
from adamas.training.state import Progress
from adamas.training.stepper import Stepper


@dataclass(frozen=True)
class FitConfig:
    stepper: Stepper
    feed: Feed
    preprocessing: Preprocessing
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
        loss_specs = loss_specs_to_json(self.stepper.objective.loss_specs)
        return digest([self.feed.rows, self.stepper.batch, self.shuffle, loss_specs])

    def can_finish(self, progress: Progress) -> bool:
        return (
            progress.layout == self.layout
            and (self.feed.rows is None or progress.rows_done <= self.feed.rows)
            and self.stepper.metric_totals.fits(progress.totals)
        )


def _sides(has_validation: bool) -> tuple[str, ...]:
    return ("", "val_") if has_validation else ("",)


def rising(objective: Objective, has_validation: bool) -> dict[str, bool]:
    """For each number that an epoch gives, whether more is better."""
    metrics = {name: m.rises for name, m in objective.metrics.items() if m.name != "confusion_matrix"}
    own = dict.fromkeys(objective.loss_names, False) | metrics
    return {side + name: rises for side in _sides(has_validation) for name, rises in own.items()}
