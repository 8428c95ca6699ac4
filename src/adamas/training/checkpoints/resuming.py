"""Deciding when a fit writes its checkpoint, and checking that an existing one matches the fit."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path
from adamas.errors import AdamasError
from adamas.formats.native import network_json
from adamas.formats.native.migration import is_earlier_build
from adamas.formats.native.model_file import VERSION, Contents
from adamas.nn.network import Network
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.optimization.optimizers import Optimizer
from adamas.training.callbacks import are_valid_states
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.checkpoint import STEP_FUNCTION, UNCOMPARABLE, FitRecord, Saved
from adamas.training.checkpoints.overwriting import file_version, model_destination, steps_trained
from adamas.training.fit_config import FitConfig
from adamas.training.inputs.digests import DIGEST_PREFIX
from adamas.training.inputs.opening import VALIDATION_DATA
from adamas.training.inputs.pipelines import prefer_refitted
from adamas.training.model_state import ModelState
from adamas.training.strategy import Strategy

SECONDS_BETWEEN = 30.0
_MAX_TIME_FRACTION = 0.05  # Checkpoints inside an epoch take at most this much of the training time.
_CHANGED = ", as callbacks left it"
"""Ends the name under which a checkpoint has a setting's latest value, beside its first."""


def architecture_of(network: Network) -> dict[str, Any]:
    """Return the network as JSON, whichever of its layers are frozen."""
    return network_json.to_json(replace(network, frozen=frozenset()))


class Defaults(NamedTuple):
    """The values that a fit uses for arguments that were left out."""

    losses: tuple[LossSpec, ...]
    optimizer: Optimizer | None
    seed: int
    preprocessing: Preprocessing


class Checkpoints:
    """A fit's checkpoint file, if it has one. The constructor reads it if the fit resumes."""

    def __init__(
        self, given: object, state: ModelState, strategy: Strategy, *, resume: bool | None, overwrite: bool
    ) -> None:
        self._state, self._strategy = state, strategy
        self.path: Path | None = None
        self.is_new = False
        self.saved: Saved | None = None
        """The training state to resume from, until `restore` has loaded it."""
        self.settings: dict[str, str] = {}
        self._contents: Contents | None = None
        self._first_version = VERSION
        self._due = time.perf_counter() + SECONDS_BETWEEN
        if given is None:
            return
        path = self.path = as_path(given, "a checkpoint")
        if strategy.is_first:
            model_destination(given, overwrite or bool(resume))  # Resuming refuses any other kind of file.
            if resume is None and not overwrite:
                self._refuse_to_replace_another_run(path)
        # Unlike Path.exists, this never raises.
        self.is_new = not strategy.on_first("looking for a checkpoint", lambda: os.path.exists(path))  # noqa: PTH110
        if resume and not self.is_new:
            self._contents, self.saved = strategy.read_checkpoint(path)
            if self.saved is None:
                raise self._refusal("it is a saved model, with no training state")
            self._first_version = self.saved.first_version

    def _refuse_to_replace_another_run(self, path: Path) -> None:
        if file_version(path) not in self._state.own_files and (steps := steps_trained(path)):
            raise AdamasError(
                f"{path} holds a run of {steps:,} steps, which this fit would replace. Go on with it "
                "with resume=True (--resume), start afresh with resume=False (--overwrite), or name another "
                "file."
            )

    def _refusal(self, reason: str) -> AdamasError:
        return AdamasError(
            f"Cannot resume from {self.path}: {reason}. The file is unchanged. To start afresh, name another "
            "file or give resume=False (--overwrite). To go on from its weights with other settings, load it "
            "and call fit without resume."
        )

    def check_kind(self, *, has_own_step: bool) -> None:
        if self.saved and (self.saved.step_values is not None) != has_own_step:
            it, this = ("without", "has") if has_own_step else ("with", "lacks")
            raise self._refusal(f"it comes from a fit {it} step=, which this one {this}")

    @contextmanager
    def using_saved_network(self) -> Iterator[None]:
        """Give the model the checkpoint's graph, if an earlier release built the same layers differently.

        The model gets its original graph back if the fit ends before it has resumed.
        """
        original = self._state.network
        if self._contents is None or architecture_of(self._contents.network) == architecture_of(original):
            yield
            return
        state, stored = self._state, self._contents.network
        imported = state.provenance.imported_layers
        if self._first_version == VERSION or not is_earlier_build(stored, original, imported):
            raise self._refusal("it holds another network")
        frozen = (stored.frozen - set(original.layer_names)) | (original.frozen & set(stored.layer_names))
        stored = replace(stored, frozen=frozen)
        undo: Callable[[], None]
        if imported and len(list(state.store.owners)) > 1:
            raise self._refusal("an earlier release imported its network, and here another model shares that")
        if imported:  # The earlier importer may have laid out other weights.
            undo = state.replace_network_and_weights(stored, self._contents.weights)
        else:
            state.replace_network(stored)
            undo = partial(state.replace_network, original)
        try:
            yield
        finally:
            if self.saved is not None:
                undo()

    def defaults(self) -> Defaults:
        """Return the model's own defaults, completed by those of the fit that is resumed."""
        state, contents = self._state, self._contents
        if contents is None or self.saved is None:
            return Defaults(state.default_losses, state.optimizer, state.seed, state.preprocessing)
        preprocessing = contents.preprocessing
        if state.preprocessing != Preprocessing():
            preprocessing = prefer_refitted(contents.preprocessing, state.preprocessing)
        if contents.preprocessing.columns and preprocessing.record is None:
            preprocessing = replace(preprocessing, columns=contents.preprocessing.columns)
        losses = state.default_losses or contents.loss_specs
        optimizer = state.optimizer or self.saved.state.optimizer
        return Defaults(losses, optimizer, contents.seed, preprocessing)

    @property
    def validation_digest(self) -> str | None:
        """The digest of the resumed fit's validation data."""
        return self.saved.fit.settings.get(VALIDATION_DATA) if self.saved else None

    def agree_with(self, config: FitConfig) -> None:
        """Record this fit's settings, and refuse to resume from a checkpoint that has others."""
        if self.path is None:
            return
        digests = self._strategy.on_first("reading the data for a checkpoint", config.data.digests)
        self.settings = config.settings(digests)
        config.step.fix_variables()
        if self.saved is None or self._contents is None:
            return
        for name, here in self.settings.items():
            there = self.saved.fit.settings.get(name, "")
            if here == self.saved.fit.settings.get(name + _CHANGED):
                self.settings[name] = there
            elif there != here and (name, there) != (STEP_FUNCTION, UNCOMPARABLE):
                is_legible = not here.startswith(DIGEST_PREFIX) and not there.startswith(DIGEST_PREFIX)
                both = f": {there[:400] or 'none'} there, and {here[:400]} here" if is_legible else ""
                raise self._refusal(f"it and this fit differ in their {name}{both}")
        if not _is_consistent(config, self._contents.network, self.saved):
            raise self._refusal("it was altered: its training state does not fit its settings")

    def latest_settings(self, config: FitConfig) -> dict[str, str]:
        """Return the settings to save. Callbacks may have changed a number that the user's code reads."""
        if not config.callbacks:
            return self.settings
        config.step.compile()
        latest = config.step.settings().items()
        return self.settings | {name + _CHANGED: now for name, now in latest if now != self.settings[name]}

    def catch_up(self, config: FitConfig, begin_epoch: Callable[[int], None]) -> None:
        """Bring the numbers that callbacks change to their saved values, or else refuse to resume.

        A file cannot hold Python's variables, but repeating `on_epoch_begin` repeats a schedule.
        """
        assert self.saved is not None
        saved = self.saved

        def differs() -> bool:
            both = self.latest_settings(config), saved.fit.settings
            here, there = ({k: v for k, v in each.items() if k.endswith(_CHANGED)} for each in both)
            return here != there

        if not differs():
            return
        for epoch in range(
            len(saved.fit.history[config.result_names[0]]) + bool(saved.state.progress.rows_done)
        ):
            begin_epoch(epoch)
        if differs():
            remedy = ", or keep it in an adamas.Weight" if saved.step_values else ""
            raise self._refusal(
                "a callback had changed a number that the loss or the step reads, which a checkpoint cannot "
                "hold. Give it its latest value before calling fit. In other runs, set it in on_epoch_begin "
                f"from the epoch's number{remedy}"
            )

    def restore(self) -> FitRecord:
        """Load the checkpoint into the model, and return what belongs to the fit."""
        state, contents, saved = self._state, self._contents, self.saved
        assert contents is not None
        assert saved is not None
        state.store.write(dict(zip(state.weights, contents.weights, strict=True)))
        state.load_training_state(saved.state)
        state.random_keys.seed = contents.seed
        if saved.step_values:
            state.step_variables.load(saved.step_values)
        self._contents = self.saved = None  # They are as large as the weights and the moments.
        return saved.fit

    @property
    def is_due(self) -> bool:
        return self.path is not None and time.perf_counter() >= self._due

    def write(self, fit: FitRecord) -> None:
        began = time.perf_counter()
        if self.path and self._strategy.is_first:
            earlier = file_version(self.path)
            checkpoint.write(self.path, self._state, fit, self._first_version)
            self._state.own_files.discard(earlier)
            self._state.own_files.add(file_version(self.path))
        self._due = began + max(SECONDS_BETWEEN, (time.perf_counter() - began) / _MAX_TIME_FRACTION)


def _is_consistent(config: FitConfig, network: Network, saved: Saved) -> bool:
    """Return whether a fit with this configuration could have written the saved state."""
    history = saved.fit.history
    epochs = len(history.get(config.result_names[0], ()))
    if saved.step_values:
        has_same_state = config.step.variables.can_load(saved.step_values)
    else:
        has_same_state = [saved.state.optimizer] == [each.optimizer for each in config.step.optimizer_states]
    return (
        network.frozen == config.step.objective.network.frozen
        and has_same_state
        and config.can_finish(saved.state.progress)
        and all(name in history and len(history[name]) == epochs for name in config.result_names)
        and are_valid_states(config.callbacks, saved.fit.callbacks)
    )
