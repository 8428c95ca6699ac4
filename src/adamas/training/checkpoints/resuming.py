"""When a fit writes its checkpoint, and whether the one that it finds is its own."""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path
from adamas.errors import AdamasError
from adamas.formats.native import model_file, network_json
from adamas.formats.native.migration import is_earlier_build
from adamas.formats.native.settings_json import loss_specs_to_json, settings_to_json
from adamas.nn.losses import LossSpec
from adamas.nn.network import Network
from adamas.nn.optimizers import Optimizer
from adamas.process_group import ProcessGroup
from adamas.training.callbacks import Watcher
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.checkpoint import Run, Saved
from adamas.training.checkpoints.overwriting import (
    FileVersion,
    file_version,
    model_destination,
    steps_trained,
)
from adamas.training.fit_config import FitConfig
from adamas.training.inputs import pipelines
from adamas.training.inputs.digests import DIGEST, digest
from adamas.training.state import State

_VALIDATION = "validation data"
_UNITS = "units of the metrics"
_SECONDS = 30.0
_MOST_SHARE = 0.05  # Of training time, for the checkpoints inside an epoch.


def data_of(course: FitConfig, *, quickly: bool) -> dict[str, str]:
    held_out = course.validation.feed.digest_for_validation(quickly) if course.validation else "none"
    return course.feed.digests(quickly) | {_VALIDATION: held_out}


def settings_of(course: FitConfig, digests: dict[str, str]) -> dict[str, str]:
    """All that decides a fit's results, beside the state, under the words by which a refusal names it."""
    stepper, data = course.stepper, course.feed
    objective, network = stepper.objective, stepper.objective.network
    callbacks = (repr(c) if isinstance(c, Watcher) else type(c).__name__ for c in course.callbacks)
    loss_specs = loss_specs_to_json(objective.loss_specs)
    # A loss function is known only by its graph.
    is_custom = any(callable(loss_spec.loss) for loss_spec in objective.loss_specs)
    loss = network_json.graph_to_json(objective.scores(data.form).losses[0]) if is_custom else None
    is_unscaled = objective.units or (course.validation and course.validation.feed.objective.units)
    return {
        "frozen layers": ", ".join(sorted(network.frozen)) or "none",
        **digests,
        "batch_size": str(stepper.batch),
        "shuffle": str(course.shuffle),
        "loss and metrics": json.dumps(loss_specs),
        "loss function": digest(loss),
        "optimizer": json.dumps(settings_to_json(stepper.optimizer)),
        "callbacks": ", ".join(callbacks) or "none",
        **({_UNITS: "the target's"} if is_unscaled else {}),
    }


def has_scaled_metrics(saved: Saved | None) -> bool:
    """Whether this is a run whose history and callbacks have their errors in the network's own units."""
    return saved is not None and _UNITS not in saved.run.settings


def _described(network: Network) -> dict[str, Any]:
    return network_json.to_json(replace(network, frozen=frozenset()))


def design_of(network: Network) -> dict[str, str]:
    """What ranks must have in common before they read any data."""
    return {
        "networks' numbers of parameters": f"{network.parameter_count:,}",
        "networks": digest(_described(network)),
    }


def _is_sound(network: Network, saved: Saved, course: FitConfig) -> bool:
    """Whether the state in a file is one that this fit could have left."""
    stepper, run = course.stepper, saved.run
    own, epochs = stepper.objective.network, len(run.history.get("loss", ()))
    return (
        (network.frozen, saved.optimizer) == (own.frozen, stepper.optimizer)
        and course.can_finish(saved.progress)
        and all(name in run.history and len(run.history[name]) == epochs for name in course.names)
        and len(run.callbacks) == len(course.callbacks)
        and all(
            callback.accepts(state)
            for callback, state in zip(course.callbacks, run.callbacks, strict=True)
            if isinstance(callback, Watcher)
        )
    )


def _read(path: Path, ranks: ProcessGroup) -> tuple[model_file.Contents, Saved | None]:
    if ranks.count == 1:
        return checkpoint.read(path)
    found = checkpoint.read(path) if ranks.rank == 0 else None
    own = np.fromfile(path, np.uint8) if found else np.empty(0, np.uint8)
    size = ranks.gather("reading a checkpoint", len(own))[0]
    with ranks.in_lockstep():
        ranks.broadcast(whole := own if found else np.empty(size, np.uint8))
    if found:
        return found
    with tempfile.TemporaryDirectory() as folder:
        whole.tofile(copy := Path(folder, "checkpoint.safetensors"))
        return checkpoint.read(copy)


class Checkpoints:
    """Making one reads the file if there is one to resume, and changes nothing. Only rank 0 need see it."""

    def __init__(
        self,
        given: object,
        network: Network,
        ranks: ProcessGroup,
        own_files: set[FileVersion | None],
        *,
        resume: bool | None,
        overwrite: bool,
    ) -> None:
        """`own_files` are those that the model was loaded from or has written. `write` adds to them."""
        self._writes, self._own_files = ranks.rank == 0, own_files
        self.path: Path = as_path(given, "a checkpoint")
        if self._writes:
            model_destination(given, overwrite or bool(resume))  # Resuming refuses any other kind of file.
            if resume is None and not overwrite:
                self._refuse_another_run()
        # Path.exists can raise.
        self.is_new = ranks.gather("looking for a checkpoint", not os.path.exists(self.path))[0]  # noqa: PTH110
        self.contents: model_file.Contents | None = None
        self.saved: Saved | None = None
        self.network = network
        """The one to train. It is the checkpoint's, if an earlier release built the layers differently."""
        if resume and not self.is_new:
            self.contents, self.saved = _read(self.path, ranks)
            if self.saved is None:
                raise self._refusal("it is a saved model, with no training state")
            if _described(stored := self.contents.network) != _described(network):
                if not is_earlier_build(stored, network):
                    raise self._refusal("it holds another network")
                self.network = replace(stored, frozen=network.frozen)
        self.settings: dict[str, str] = {}
        self._due = time.perf_counter() + _SECONDS

    def _refuse_another_run(self) -> None:
        if file_version(self.path) not in self._own_files and (steps := steps_trained(self.path)):
            raise AdamasError(
                f"{self.path} holds a run of {steps:,} steps, which this fit would replace. Go on with it "
                "with resume=True (--resume), start afresh with resume=False (--overwrite), or name another "
                "file."
            )

    def _refusal(self, why: str) -> AdamasError:
        return AdamasError(
            f"Cannot resume from {self.path}: {why}. The file is unchanged. To start afresh, name another "
            "file or give resume=False (--overwrite). To go on from its weights with other settings, load it "
            "and call fit without resume."
        )

    def agree(self, course: FitConfig, settings: dict[str, str]) -> None:
        """Take this fit's settings, and refuse a checkpoint that has others."""
        self.settings = settings
        if self.saved is None or self.contents is None:
            return
        for name, now in self.settings.items():
            if (then := self.saved.run.settings.get(name, "")) != now:
                is_legible = not now.startswith(DIGEST) and not then.startswith(DIGEST)
                both = f": {then[:400]} there, and {now[:400]} here" if is_legible else ""
                raise self._refusal(f"it and this fit differ in their {name}{both}")
        if not _is_sound(self.contents.network, self.saved, course):
            raise self._refusal("it was altered: its training state does not fit its settings")

    @property
    def validation_digest(self) -> str | None:
        """The digest of the resumed run's validation data."""
        return self.saved.run.settings.get(_VALIDATION) if self.saved else None

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def write(self, state: State, run: Run) -> None:
        began = time.perf_counter()
        if self._writes:
            earlier = file_version(self.path)
            checkpoint.write(self.path, state, run)
            self._own_files.discard(earlier)
            self._own_files.add(file_version(self.path))
        self._due = began + max(_SECONDS, (time.perf_counter() - began) / _MOST_SHARE)


def defaults(
    state: State, checkpoints: Checkpoints | None
) -> tuple[tuple[LossSpec, ...], Optimizer | None, int, Preprocessing]:
    """A fit's goals, optimizer, seed and legend: the model's, or else those of the fit that it resumes."""
    if not (checkpoints and (contents := checkpoints.contents) and (saved := checkpoints.saved)):
        return state.default_losses, state.optimizer, state.seed, state.preprocessing
    preprocessing = (
        contents.preprocessing
        if state.preprocessing == Preprocessing()
        else pipelines.continued(contents.preprocessing, state.preprocessing)
    )
    if contents.preprocessing.columns and preprocessing.record is None:
        preprocessing = replace(preprocessing, columns=contents.preprocessing.columns)
    return (
        state.default_losses or contents.loss_specs,
        state.optimizer or saved.optimizer,
        contents.seed,
        preprocessing,
    )
