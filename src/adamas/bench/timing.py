"""One contender's turn at one workload. It is called in a worker, which has imported no other framework."""

import math
import sys
from dataclasses import asdict, replace
from importlib import import_module, metadata
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

from adamas.bench.contenders import Trainer, contender_of
from adamas.bench.machine import peak_resident_mib
from adamas.bench.results import Run
from adamas.bench.rows import Rows
from adamas.bench.workloads import GPU_CHECKED_EPOCHS, GPU_CHECKED_STEPS, WORKLOADS, Array, Workload


def warm_up_steps(steps: int) -> int:
    return min(max(steps // 4, 3), 120, steps)


def race_turn(name: str, workload: str, folder: str, seed: int) -> dict[str, Any]:
    """`folder` holds one of `Rows` for each workload."""
    measure = _on_device if "@" in name else _on_cpu
    run = measure(name, WORKLOADS[workload], Rows.load(Path(folder, workload)), seed)
    return asdict(replace(run, versions=versions_of(name)))


def timed_epoch(trainer: Trainer, inputs: Array, labels: Array, batch_size: int) -> tuple[float, float]:
    """The milliseconds of a step, and the loss, returning which waits for the device."""
    started = perf_counter()
    loss = trainer.fit(inputs, labels)
    return 1000 * (perf_counter() - started) * batch_size / len(labels), loss


def _on_cpu(name: str, workload: Workload, rows: Rows, seed: int) -> Run:
    """Where rows repeat, the held-out loss is taken after warming up: once overfitted, two seeds disagree."""
    few = slice(warm_up_steps(len(rows.labels) // workload.batch_size) * workload.batch_size)
    held_out = rows.held_out_inputs, rows.held_out_labels
    trainer, first_call_s, _ = first_call(name, workload, seed, rows.inputs, rows.labels, few)
    early_loss = trainer.evaluate(*held_out) if rows.repeats else None
    step_ms, training_loss = timed_epoch(trainer, rows.inputs, rows.labels, workload.batch_size)
    peak_mib = peak_resident_mib()  # Before evaluating, which is not raced.
    held_out_loss = trainer.evaluate(*held_out) if early_loss is None else early_loss
    return Run(step_ms, first_call_s, peak_mib, training_loss, held_out_loss)


def _on_device(name: str, workload: Workload, rows: Rows, seed: int) -> Run:
    """Losses are means over a few short epochs, since one long enough to time a GPU overfits."""
    few = slice(GPU_CHECKED_STEPS * workload.batch_size)
    inputs, labels = rows.inputs[few], rows.labels[few]
    held_out = rows.held_out_inputs[: len(labels)], rows.held_out_labels[: len(labels)]
    trainer, first_call_s, _ = first_call(name, workload, seed, rows.inputs, rows.labels, few)
    losses = [(trainer.fit(inputs, labels), trainer.evaluate(*held_out)) for _ in range(GPU_CHECKED_EPOCHS)]
    training_loss, held_out_loss = map(fmean, zip(*losses, strict=True))

    trainer.fit(rows.inputs, rows.labels)
    step_ms, last_loss = timed_epoch(trainer, rows.inputs, rows.labels, workload.batch_size)
    training_loss = training_loss if math.isfinite(last_loss) else last_loss
    return Run(step_ms, first_call_s, None, training_loss, held_out_loss, settings=trainer.settings)


def first_call(
    name: str, workload: Workload, seed: int, inputs: Array, labels: Array, few: slice
) -> tuple[Trainer, float, float]:
    """A trainer, ready for these rows and trained on a few; the seconds that took; and the loss."""
    module, _, kind = contender_of(name).trainer.partition(":")
    trainer_type = getattr(import_module(f"adamas.bench.contenders.{module}"), kind)
    started = perf_counter()
    trainer: Trainer = trainer_type(workload, seed, *name.split("@", 1)[1:])
    trainer.prepare(inputs, labels)
    loss = trainer.fit(inputs[few], labels[few])
    return trainer, perf_counter() - started, loss


def versions_of(name: str) -> dict[str, str]:
    # A module's name is not always its distribution's: `tensorflow` may come from `tensorflow-cpu`.
    return {
        library: getattr(sys.modules.get(library), "__version__", None) or metadata.version(library)
        for library in contender_of(name).libraries
    }
