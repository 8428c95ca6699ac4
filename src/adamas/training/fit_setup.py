"""Checking a fit's arguments, opening its data and compiling its step, before anything changes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import flag, whole_number
from adamas.errors import AdamasError
from adamas.nn.optimization import optimizers
from adamas.nn.optimization.optimizers import Optimizer
from adamas.training.callbacks import Callback, guess_direction, prepare_callbacks
from adamas.training.checkpoints.resuming import Checkpoints
from adamas.training.evaluation import FIT_BATCH, batch_size_for
from adamas.training.fit_config import FitConfig
from adamas.training.inputs.free_form import StepObjective
from adamas.training.inputs.opening import TrainingData, open_training_data
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective, choose_objective
from adamas.training.strategy import Strategy

if TYPE_CHECKING:
    from adamas.training.own_step.function import StepFunction

_MAX_PADDED_STEPS = 100
"""In a fit of more steps on one length, computing the padding may cost more than compiling that length."""
_REPLACED_BY_STEP = {
    **dict.fromkeys(("loss", "loss_weights", "label_smoothing"), "Compute the loss in the step."),
    "optimizer": "Give it to the adamas.Trainer that the step calls.",
    "metrics": "Compute them in the step, and return them in its dictionary.",
}


@dataclass(frozen=True, kw_only=True)
class FitArguments:
    """The arguments of `Model.fit`, not yet checked."""

    x: Any
    y: Any
    batch_size: int | None
    epochs: int
    verbose: bool | int | str
    step: Any = None
    loss: Any
    optimizer: str | Optimizer | None
    metrics: Any
    loss_weights: Any
    label_smoothing: float | None
    validation: Any
    pipeline: Any
    sample_weight: Any
    class_weight: Any
    negative_weights: str
    unreadable: str | None
    shuffle: bool
    callbacks: Sequence[Callback] | None
    checkpoint: Any
    resume: bool | None
    overwrite: bool


def choose_optimizer(given: str | Optimizer | None, last: Optimizer | None) -> Optimizer:
    """Return the optimizer that was given, or else the last one, or else Adam."""
    return optimizers.resolve((last or "adam") if given is None else given)


@contextmanager
def prepare_fit(
    state: ModelState, arguments: FitArguments, strategy: Strategy
) -> Iterator[tuple[FitConfig, Checkpoints]]:
    """Yield a fit's configuration and checkpoints. An error here leaves the model and all files unchanged."""
    epochs, resume = whole_number("epochs", arguments.epochs, least=0), arguments.resume
    if not isinstance(resume, bool | np.bool_ | None) or (resume and arguments.checkpoint is None):
        raise AdamasError("resume is True or False, and the file to resume from goes in checkpoint=.")
    function = None if arguments.step is None else _step_function(arguments)
    uses = {"use of checkpoint": arguments.checkpoint is not None, "use of step": function is not None}
    strategy.agree_on_call(state.network, {"epochs": epochs, "resume": bool(resume), **uses})
    overwrite = flag("overwrite", arguments.overwrite)
    checkpoints = Checkpoints(arguments.checkpoint, state, strategy, resume=resume, overwrite=overwrite)
    checkpoints.check_kind(has_own_step=function is not None)

    def callbacks_for(objective: Objective) -> list[Callback]:
        directions = _higher_is_better(objective, arguments.validation is not None)
        return prepare_callbacks(arguments.callbacks, state, directions, checkpoints.path, strategy.is_first)

    with ExitStack() as cleanup:
        cleanup.enter_context(checkpoints.using_saved_network())
        defaults = checkpoints.defaults()
        objective: Objective
        if function:
            objective = StepObjective(state.network)
        else:
            objective = choose_objective(
                state.network,
                defaults.losses,
                arguments.loss,
                arguments.metrics,
                arguments.loss_weights,
                arguments.label_smoothing,
                use="resuming" if checkpoints.saved else "training",
            )
            callbacks = callbacks_for(objective)
            optimizer = choose_optimizer(arguments.optimizer, defaults.optimizer)
        shuffle = flag("shuffle", arguments.shuffle)
        if not checkpoints.saved:
            state.provenance.check_frozen()

        opening = open_training_data(
            arguments.x,
            arguments.y,
            objective=objective,
            preprocessing=defaults.preprocessing,
            epochs=epochs,
            seed=defaults.seed,
            pipeline=arguments.pipeline,
            validation=arguments.validation,
            sample_weight=arguments.sample_weight,
            class_weight=arguments.class_weight,
            negative_weights=arguments.negative_weights,
            unreadable=arguments.unreadable,
            is_trained=state.is_trained,
            base_preprocessing=state.provenance.base_preprocessing,
            resumed_digest=checkpoints.validation_digest,
            scaled_metrics=bool(checkpoints.saved and checkpoints.saved.has_scaled_metrics),
            coordinator=strategy.coordinator,
        )
        data = cleanup.enter_context(opening)

        feed, held_out = data.feed, data.validation_feed
        asked = FIT_BATCH if arguments.batch_size is None else arguments.batch_size
        batch = batch_size_for(feed.objective.network, asked, feed.rows)
        is_short = feed.rows is not None and epochs * -(-feed.rows // batch) <= _MAX_PADDED_STEPS
        # A fit that resumes must choose as it did before, whatever lengths the model has met.
        _choose_buckets(state, data, strategy, may_pad_one_length=is_short and checkpoints.path is None)
        if function:
            step = strategy.make_own_step(state, function, feed, batch)
            step.compile()
            callbacks = callbacks_for(step.objective)  # Only its trace tells which results it gives.
        else:
            state.check_trainable()
            optimizer_state = state.optimizer_state_for(optimizer)
            step = strategy.make_step(state, feed.objective, optimizer_state, feed.spec, batch)
            step.compile()
            step.prepare_last_batch(feed.rows or 0)
        is_random_share = shuffle and isinstance(arguments.validation, Real)
        validation = step.validation(held_out, is_random_share) if held_out else None
        cleanup.enter_context(step.reserved())
        config = FitConfig(step, data, validation, shuffle, callbacks)
        strategy.agree_on_config(config)
        checkpoints.agree_with(config)
        yield config, checkpoints


def _choose_buckets(
    state: ModelState, data: TrainingData, strategy: Strategy, *, may_pad_one_length: bool
) -> None:
    """A fit that validates needs two programs for each bucket, so it uses fewer where that costs little.

    That is in validation, which is a small part of the work, and in a fit that is short enough to be padded.
    """
    held_out = data.validation_feed
    for use, feed in (("training", data.feed), ("validation", held_out)):
        if feed and feed.can_pad:
            shapes = [shape for shape, _ in feed.spec.inputs]
            always = may_pad_one_length and not state.first_lengths.includes(use, state.network, shapes)
            always = strategy.coordinator.common("choosing buckets", always)
            feed.choose_buckets(always=always, coarse=feed is held_out or (always and held_out is not None))


def _step_function(arguments: FitArguments) -> "StepFunction":
    from adamas.training.own_step.function import StepFunction  # Other fits need not load it.

    for name, remedy in _REPLACED_BY_STEP.items():
        if getattr(arguments, name) is not None:
            raise AdamasError(f"With step=, fit has no use for {name}=. {remedy}")
    function = StepFunction(arguments.step)
    if arguments.y is not None and not function.takes_y:
        raise AdamasError("fit was given y, which the step would ignore. Define it as step(x, y).")
    return function


def _higher_is_better(objective: Objective, has_validation: bool) -> dict[str, bool | None]:
    """Return whether higher is better for each number that an epoch reports, or None if that is unknown."""
    directions = {name: False if objective.heads else guess_direction(name) for name in objective.loss_names}
    directions |= {
        name: guess_direction(name) if m.function else m.higher_is_better
        for name, m in objective.metrics.items()
        if m.name != "confusion_matrix"
    }
    return directions | {f"val_{name}": higher for name, higher in directions.items() if has_validation}
