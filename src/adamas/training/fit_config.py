"""The configuration of a fit, after its arguments are checked and its step is compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from adamas.formats.native.settings_json import loss_specs_to_json
from adamas.training.callbacks import Callback, Monitor
from adamas.training.checkpoints.checkpoint import METRIC_UNITS
from adamas.training.evaluation import Evaluation
from adamas.training.fit_step import FitStep
from adamas.training.inputs.digests import digest
from adamas.training.inputs.opening import TrainingData
from adamas.training.model_state import EpochProgress


@dataclass(frozen=True)
class FitConfig:
    step: FitStep
    data: TrainingData
    validation: Evaluation | None
    shuffle: bool
    callbacks: Sequence[Callback]

    @property
    def result_names(self) -> list[str]:
        """The keys of the fit's history."""
        names = list(self.step.objective.names)
        return names + [f"val_{name}" for name in names if self.validation]

    @cached_property
    def layout(self) -> str:
        """A digest of what this fit must have in common with an interrupted epoch to finish it."""
        losses = loss_specs_to_json(self.step.objective.loss_specs)
        return digest(
            [self.data.feed.rows, self.step.batch, self.shuffle, losses or self.step.objective.names]
        )

    def can_finish(self, progress: EpochProgress) -> bool:
        """Return whether this fit can continue the interrupted epoch that `progress` describes."""
        rows = self.data.feed.rows
        return (
            progress.layout == self.layout
            and (rows is None or progress.rows_done <= rows)
            and self.step.metric_totals.is_compatible(progress.totals)
        )

    def settings(self, data_digests: Mapping[str, str]) -> dict[str, str]:
        """Return all that decides the fit's results, beside the model's state.

        Checkpoints store these, and ranks compare them. Each key is how an error names that setting.
        """
        objective = self.step.objective
        callbacks = (repr(c) if isinstance(c, Monitor) else type(c).__name__ for c in self.callbacks)
        settings = {
            "frozen layers": ", ".join(sorted(objective.network.frozen)) or "none",
            **data_digests,
            "batch_size": str(self.step.batch),
            "shuffle": str(self.shuffle),
            **self.step.settings(),
            "callbacks": ", ".join(callbacks) or "none",
        }
        if objective.units or (self.validation and self.validation.feed.objective.units):
            settings[METRIC_UNITS] = "the target's"
        return settings
