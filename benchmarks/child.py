"""One contender's turn, in a process of its own: `python -m benchmarks.child CONTENDER WORKLOAD ROWS SEED`.

It prints a `Run` as JSON on its last line.
"""

import json
import sys
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path
from time import perf_counter

from benchmarks.contenders import CONTENDERS, Contender, Trainer
from benchmarks.machine import peak_resident_mib
from benchmarks.results import Run
from benchmarks.rows import Rows
from benchmarks.workloads import WORKLOADS, Workload


def measure(contender: Contender, workload: Workload, rows: Rows, seed: int) -> Run:
    module, _, name = contender.trainer.partition(":")
    trainer_type: type[Trainer] = getattr(import_module(f"benchmarks.contenders.{module}"), name)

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


def _version(library: str) -> str:
    # A module's name is not always its distribution's: `tensorflow` may come from `tensorflow-cpu`.
    return getattr(sys.modules.get(library), "__version__", None) or metadata.version(library)


if __name__ == "__main__":
    contender, workload, folder, seed = sys.argv[1:]
    run = measure(CONTENDERS[contender], WORKLOADS[workload], Rows.load(Path(folder)), int(seed))
    print("\n" + json.dumps(asdict(run)))
