"""Race Adamas's `fit` against PyTorch, Keras and JAX on the CPU, or against PyTorch on a GPU.

Every contender trains the same network from the same initial weights on the same rows, in
float32, with Adam(1e-3, epsilon 1e-7) and shuffling, on all the cores that this command may use
(choose them with `taskset`). Adamas and Keras also compute accuracy; PyTorch and JAX run bare loops.
Each peer has the fastest settings found for it, which its file in `contenders/` lists.

A turn builds the network, compiles, and warms up on a quarter of the rows: the "first call". Then an epoch
of `--steps` steps is timed. Contenders take turns for `--rounds` rounds, each round with its own seed,
with a fresh process for each contender, and starting with the next one. A peer stops early if it is 2.5
times slower than another peer in the first round, or 1.5 times in each of two, and the report says so.

With several workloads, all contenders run one before any runs the next. A contender's process serves for
the whole round, and only the first round compiles. With one workload, or `--apart`, every turn has a
process of its own and an empty compiler cache, and memory is measured too. No image is shifted or flipped.

Speed is the fastest peer's time over Adamas's in each round: the median and range of those ratios.
Machines are noisy, so compare only figures from one race.

Memory is the peak resident size of the whole process, through training (Linux only). Peers are timed
with MALLOC_* variables that spare them page faults but can inflate that peak, so PyTorch and Keras
run once more without them and keep the lower figure. Adamas runs with no tuning.

A fast wrong answer is no result. The median of Adamas's loss over the timed epoch, and of its loss on
held-out rows afterwards, must each be within 15% (plus 0.005) of the range of the peers' medians.
(Where the rows had to be repeated, the held-out loss is taken after warming up, before they are learned.)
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
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from adamas.bench.contenders import ADAMAS, CONTENDERS, CPU_PEERS, DEFAULT_PEERS
from adamas.bench.machine import describe_cpu
from adamas.bench.peaks import Peak, measure_peak
from adamas.bench.results import Race
from adamas.bench.turns import SharedTurns, alternate, take_turn
from adamas.bench.workers import ChildError, Worker
from adamas.bench.workloads import GROUPS, WORKLOADS, named
from adamas.errors import AdamasError
from benchmarks import on_gpus, report
from benchmarks.options import positive_integer
from benchmarks.rows import FILES, folder_of, save_rows


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    print(describe_cpu(), flush=True)
    peak = peak_of(options.devices[0] if options.devices else "cpu")
    races = []
    for finished in run_races(options):
        races.append(finished)
        print(f"\n{report.as_text(races[-1])}", flush=True)
        if options.json:
            document = {"machine": describe_cpu(), "peak": peak and asdict(peak)}
            document["races"] = [report.as_json(race) for race in races]
            options.json.write_text(json.dumps(document, indent=2) + "\n")
    print(f"\n{report.summary(races, peak)}")
    return 0 if all(race.is_valid() for race in races) else 1


def peak_of(device: str) -> Peak | None:
    try:
        with closing(Worker({})) as worker:
            found = worker.call(measure_peak, device)
    except ChildError as error:
        print(f"There are no floors, since measuring the peak failed with {error}")
        return None
    return found and Peak(**found)


def run_races(options: argparse.Namespace) -> Iterator[Race]:
    if not options.devices:
        names = [ADAMAS, *installed(options.peers)]
        for workloads in [[name] for name in options.workloads] if options.apart else [options.workloads]:
            yield from race_workloads(workloads, names, options)
        return
    names, skipped = on_gpus.entrants(options.devices, options.torch_device)
    if skipped:
        print(skipped)
    yield from on_gpus.race(names, options.folders, options.steps, options.rounds)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=["mnist_cnn"],
        metavar="WORKLOAD",
        help=", ".join([*WORKLOADS, *GROUPS]),
    )
    data_help = "a folder with data sets in it or in its folders; may be repeated (default: the MNIST sample)"
    add("--data", type=Path, action="append", default=[], metavar="DIR", help=data_help)
    add("--apart", action="store_true", help="give each turn a process of its own, and measure memory")
    add("--rounds", type=positive_integer, default=5, metavar="N", help="default: 5")
    add("--steps", type=positive_integer, metavar="N", help="steps in an epoch (default: by workload)")
    add("--peers", nargs="*", choices=CPU_PEERS, default=DEFAULT_PEERS, help="default: all but torch-compile")
    add("--devices", nargs="+", metavar="DEVICE", help="race on these, such as cuda:0 opencl:0")
    add("--torch-device", metavar="DEVICE", help=on_gpus.TORCH_DEVICE_HELP)
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args(arguments)
    try:
        options.workloads = named(options.workloads)
    except AdamasError as error:
        parser.error(str(error))
    if options.devices and options.peers is not DEFAULT_PEERS:
        parser.error("--peers is for the CPU: with --devices, the peers are PyTorch's")
    for folder in (*options.data, options.json and options.json.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    options.folders = {name: folder_of(WORKLOADS[name].dataset, options.data) for name in options.workloads}
    for name, folder in options.folders.items():
        dataset = WORKLOADS[name].dataset
        if not folder and (options.data or (dataset != "mnist" and not options.devices)):
            parser.error(f"{name} needs --data, a folder that holds {dataset} ({FILES[dataset][0]})")
    return options


def installed(peers: Sequence[str]) -> list[str]:
    for name in peers:
        if not CONTENDERS[name].is_installed:
            print(f"Skipping {name}, which is not installed: {CONTENDERS[name].install}")
    return [name for name in dict.fromkeys(peers) if CONTENDERS[name].is_installed]


def race_workloads(workloads: Sequence[str], names: Sequence[str], options: argparse.Namespace) -> list[Race]:
    races, are_several = [], len(workloads) > 1
    with TemporaryDirectory() as folder, TemporaryDirectory() as cache, SharedTurns(folder, cache) as shared:
        for name in workloads:
            steps = options.steps or WORKLOADS[name].default_steps
            dataset = save_rows(name, options.folders[name], steps, Path(folder))
            races.append(Race(name, dataset, steps, options.rounds, shares_caches=are_several))
        alternate(races, names, shared if are_several else partial(take_turn, folder))
    return races


if __name__ == "__main__":
    sys.exit(main())
