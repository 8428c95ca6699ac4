"""One contender's turn, in a process of its own: `python -m benchmarks.child NAME ROWS SEED WORKLOAD...`.

ROWS holds a folder for each workload. The last line printed is JSON: each workload's `Run`, or its error.
"""

import json
import math
import sys
import traceback
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

from benchmarks.contenders import Contender, DeviceTrainer, Trainer, contender_of
from benchmarks.machine import peak_resident_mib
from benchmarks.results import Run
from benchmarks.rows import Rows
from benchmarks.workloads import GPU_CHECKED_EPOCHS, GPU_CHECKED_STEPS, WORKLOADS, Workload


def measure(contender: Contender, workload: Workload, rows: Rows, seed: int) -> Run:
    trainer_type: type[Trainer] = _trainer_type(contender)

    started = perf_counter()
    trainer = trainer_type(workload, seed)
    trainer.fit(rows.images, rows.labels)
    warmed = perf_counter()
    training_loss = trainer.fit(rows.images, rows.labels)
    finished = perf_counter()
    peak_mib = peak_resident_mib()  # Before evaluating, which is not raced.

    return Run(
        step_ms=1000 * (finished - warmed) * workload.batch_size / len(rows.labels),
        first_call_s=warmed - started,
        peak_mib=peak_mib,
        training_loss=training_loss,
        held_out_loss=trainer.evaluate(rows.held_out_images, rows.held_out_labels),
        versions={library: _version(library) for library in contender.libraries},
    )


def measure_on(device: str, contender: Contender, workload: Workload, rows: Rows, seed: int) -> Run:
    """Losses are means over a few short epochs. One long enough to time a GPU overfits a small data set,
    and then the losses of two seeds no longer agree."""
    trainer_type: type[DeviceTrainer] = _trainer_type(contender)
    few = slice(GPU_CHECKED_STEPS * workload.batch_size)
    images, labels = rows.images[few], rows.labels[few]
    held_out = rows.held_out_images[: len(labels)], rows.held_out_labels[: len(labels)]

    started = perf_counter()
    trainer = trainer_type(workload, seed, device)
    trainer.fit(images, labels)
    first_call_s = perf_counter() - started
    losses = [(trainer.fit(images, labels), trainer.evaluate(*held_out)) for _ in range(GPU_CHECKED_EPOCHS)]
    training_loss, held_out_loss = map(fmean, zip(*losses, strict=True))

    trainer.fit(rows.images, rows.labels)
    warmed = perf_counter()
    last_loss = trainer.fit(rows.images, rows.labels)  # Returning a loss waits for the device.
    finished = perf_counter()

    return Run(
        step_ms=1000 * (finished - warmed) * workload.batch_size / len(rows.labels),
        first_call_s=first_call_s,
        peak_mib=None,
        training_loss=training_loss if math.isfinite(last_loss) else last_loss,
        held_out_loss=held_out_loss,
        versions={library: _version(library) for library in contender.libraries},
        settings=trainer.settings,
    )


def outcome(name: str, workload: str, folder: Path, seed: int) -> dict[str, Any] | str:
    """An error is returned, so that it does not cost the other workloads their turn."""
    device = name.partition("@")[2]
    try:
        task = contender_of(name), WORKLOADS[workload], Rows.load(folder / workload), seed
        return asdict(measure_on(device, *task) if device else measure(*task))
    except Exception:
        return "\n".join(["an exception", *traceback.format_exc().splitlines()[-30:]])


def _trainer_type(contender: Contender) -> Any:
    module, _, name = contender.trainer.partition(":")
    return getattr(import_module(f"benchmarks.contenders.{module}"), name)


def _version(library: str) -> str:
    # A module's name is not always its distribution's: `tensorflow` may come from `tensorflow-cpu`.
    return getattr(sys.modules.get(library), "__version__", None) or metadata.version(library)


if __name__ == "__main__":
    name, folder, seed, *workloads = sys.argv[1:]
    outcomes = {workload: outcome(name, workload, Path(folder), int(seed)) for workload in workloads}
    print("\n" + json.dumps(outcomes))
