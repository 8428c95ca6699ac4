"""Race Adamas's `fit` against PyTorch, Keras and JAX on the CPU.

Every contender trains the same network from the same initial weights on the same uint8 rows, in
float32, with Adam(1e-3, epsilon 1e-7) and shuffling, on all the cores that this command may use
(choose them with `taskset`). Adamas and Keras also compute accuracy; PyTorch and JAX run bare loops.
Each peer has the fastest settings found for it, which its file in `contenders/` lists.

A turn is a fresh process that imports one framework and trains two epochs of `--steps` steps.
Building the network and the first epoch, with an empty compiler cache, are the "first call"; the
second epoch is timed. Contenders take turns for `--rounds` rounds, each round with its own seed and
starting with the next contender. A peer over 2.5 times slower than another peer stops early, and
the report says so.

Speed is the fastest peer's time over Adamas's in each round: the median and range of those ratios.
Machines are noisy, so compare only figures from one race.

Memory is the peak resident size of the whole process, through training (Linux only). Peers are timed
with MALLOC_* variables that spare them page faults but can inflate that peak, so PyTorch and Keras
run once more without them and keep the lower figure. Adamas runs with no tuning.

A fast wrong answer is no result. The median of Adamas's loss over the timed epoch, and of its loss on
held-out rows afterwards, must each be within 15% (plus 0.005) of the range of the peers' medians.
If not, or if a contender crashes, the exit status is 1.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.contenders import ADAMAS, CONTENDERS, DEFAULT_PEERS, MALLOC_TUNING
from benchmarks.machine import describe_cpu
from benchmarks.options import positive_integer
from benchmarks.processes import ChildError, run_python
from benchmarks.results import Race, Run
from benchmarks.rows import Rows
from benchmarks.workloads import WORKLOADS

Turn = Callable[[str, int, bool], Run]
"""Runs a contender, given its name, a seed, and whether to tune malloc."""


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    names = [ADAMAS, *installed(options.peers)]
    print(describe_cpu(), flush=True)
    races = []
    for workload in options.workloads:
        races.append(race_workload(workload, names, options))
        print(f"\n{report.as_text(races[-1])}", flush=True)
        if options.json:
            document = {"machine": describe_cpu(), "races": [report.as_json(race) for race in races]}
            options.json.write_text(json.dumps(document, indent=2) + "\n")
    return 0 if all(race.is_valid() for race in races) else 1


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=["mnist_cnn"], metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--data", type=Path, metavar="DIR", help="the data set's folder (default: the MNIST sample)")
    add("--rounds", type=positive_integer, default=5, metavar="N", help="default: 5")
    add("--steps", type=positive_integer, metavar="N", help="steps in an epoch (default: by workload)")
    peers = [name for name in CONTENDERS if name != ADAMAS]
    add("--peers", nargs="*", choices=peers, default=DEFAULT_PEERS, help="default: all but torch-compile")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args(arguments)
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"there is no workload {name!r}: choose from {', '.join(WORKLOADS)}")
        if options.data is None and WORKLOADS[name].dataset != "mnist":
            parser.error(f"{name} needs --data, the folder that holds {WORKLOADS[name].dataset}")
    for folder in (options.data, options.json and options.json.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return options


def installed(peers: Sequence[str]) -> list[str]:
    for name in peers:
        if not CONTENDERS[name].is_installed:
            print(f"Skipping {name}, which is not installed: {CONTENDERS[name].install}")
    return [name for name in dict.fromkeys(peers) if CONTENDERS[name].is_installed]


def race_workload(name: str, contenders: Sequence[str], options: argparse.Namespace) -> Race:
    from adamas.data import datasets

    workload = WORKLOADS[name]
    dataset = workload.dataset if options.data else "mnist-sample"
    race = Race(name, dataset, options.steps or workload.default_steps, options.rounds)
    train, test = datasets.load(dataset, options.data)
    with TemporaryDirectory() as folder:
        Rows.draw(train, test, race.steps, workload.batch_size).save(Path(folder))
        alternate(race, contenders, partial(take_turn, name, folder))
    return race


def alternate(race: Race, names: Sequence[str], turn: Turn) -> None:
    """Fill `race` with every round's runs, then with the extra runs for memory."""

    def attempt(name: str, seed: int, tune_malloc: bool, stage: str) -> Run | None:
        try:
            run = turn(name, seed, tune_malloc)
        except ChildError as error:
            race.failures[name] = str(error)
            print(f"{stage}: {name} failed", file=sys.stderr)
            return None
        print(f"{stage}: {name} {run.step_ms:.2f} ms a step", file=sys.stderr)
        return run

    remaining = list(names)
    for index in range(race.rounds):
        for name in remaining:
            if run := attempt(name, index, CONTENDERS[name].tunes_malloc, f"round {index + 1}"):
                race.runs.setdefault(name, []).append(run)
        rotated = remaining[1:] + remaining[:1]
        remaining = [name for name in rotated if name not in race.failures and not race.is_outpaced(name)]

    for name in race.peers:
        needs_plain_run = CONTENDERS[name].sets_memory_bar and race.peak_mib(name) is not None
        if needs_plain_run and name not in race.failures and (run := attempt(name, 0, False, "plain malloc")):
            race.plain_malloc_runs[name] = run


def take_turn(workload: str, rows_folder: str, name: str, seed: int, tune_malloc: bool) -> Run:
    with TemporaryDirectory() as cache:
        environment = {
            "ADAMAS_CACHE": cache,
            "TORCHINDUCTOR_CACHE_DIR": cache,
            **CONTENDERS[name].environment,
            **(MALLOC_TUNING if tune_malloc else {}),
        }
        line = run_python(["-m", "benchmarks.child", name, workload, rows_folder, str(seed)], environment)
    return Run(**json.loads(line))


if __name__ == "__main__":
    sys.exit(main())
