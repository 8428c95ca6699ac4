"""Race Adamas's `fit` against PyTorch, Keras and JAX on the CPU, or against PyTorch on a GPU.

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

With `--devices`, Adamas runs on each of those, and the peers are PyTorch on CUDA, eager and with the
whole step in a CUDA graph. PyTorch keeps its default precision, which allows TF32 in convolutions;
Adamas is strict float32. Starting takes far longer than training there, so a turn covers every workload
and rounds share a kernel cache. A few short epochs give the losses, then one of `--steps` steps warms
up and another is timed. Memory is not measured.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import on_gpus, report
from benchmarks.contenders import ADAMAS, CONTENDERS, CPU_PEERS, DEFAULT_PEERS
from benchmarks.machine import describe_cpu
from benchmarks.options import positive_integer
from benchmarks.results import Race
from benchmarks.rows import save_rows
from benchmarks.turns import alternate, take_turn
from benchmarks.workloads import WORKLOADS


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    print(describe_cpu(), flush=True)
    races = []
    for finished in run_races(options):
        races.append(finished)
        print(f"\n{report.as_text(races[-1])}", flush=True)
        if options.json:
            document = {"machine": describe_cpu(), "races": [report.as_json(race) for race in races]}
            options.json.write_text(json.dumps(document, indent=2) + "\n")
    return 0 if all(race.is_valid() for race in races) else 1


def run_races(options: argparse.Namespace) -> Iterator[Race]:
    if not options.devices:
        names = [ADAMAS, *installed(options.peers)]
        yield from (race_workload(workload, names, options) for workload in options.workloads)
        return
    names, skipped = on_gpus.entrants(options.devices, options.torch_device)
    if skipped:
        print(skipped)
    yield from on_gpus.race(
        names, dict.fromkeys(options.workloads, options.data), options.steps, options.rounds
    )


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=["mnist_cnn"], metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--data", type=Path, metavar="DIR", help="the data set's folder (default: the MNIST sample)")
    add("--rounds", type=positive_integer, default=5, metavar="N", help="default: 5")
    add("--steps", type=positive_integer, metavar="N", help="steps in an epoch (default: by workload)")
    add("--peers", nargs="*", choices=CPU_PEERS, default=DEFAULT_PEERS, help="default: all but torch-compile")
    add("--devices", nargs="+", metavar="DEVICE", help="race on these, such as cuda:0 opencl:0")
    add("--torch-device", metavar="DEVICE", help=on_gpus.TORCH_DEVICE_HELP)
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args(arguments)
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"there is no workload {name!r}: choose from {', '.join(WORKLOADS)}")
        if options.data is None and not options.devices and WORKLOADS[name].dataset != "mnist":
            parser.error(f"{name} needs --data, the folder that holds {WORKLOADS[name].dataset}")
    if options.devices and options.peers is not DEFAULT_PEERS:
        parser.error("--peers is for the CPU: with --devices, the peers are PyTorch's")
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
    steps = options.steps or WORKLOADS[name].default_steps
    with TemporaryDirectory() as folder:
        race = Race(name, save_rows(name, options.data, steps, Path(folder)), steps, options.rounds)
        alternate([race], contenders, partial(take_turn, folder))
    return race


if __name__ == "__main__":
    sys.exit(main())
