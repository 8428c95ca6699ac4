"""Race Adamas's `fit` against PyTorch, Keras and JAX on the CPU, or against PyTorch on a GPU.

Every contender trains the same network from the same initial weights on the same rows, in
float32, with Adam(1e-3, epsilon 1e-7) and shuffling, on all the cores that this command may use
(choose them with `taskset`). Adamas and Keras also compute accuracy; PyTorch and JAX run bare loops.
Each peer has the fastest settings found for it, which its file in `adamas/bench/contenders/` lists.

A run builds the network, compiles, and warms up on a quarter of the rows: the "first call". Then an epoch
of `--steps` steps is timed. Contenders alternate for `--rounds` rounds, each round with its own seed,
with a fresh process for each contender, and starting with the next one. A peer stops early if it is 2.5
times slower than another peer in the first round, or 1.5 times in each of two, and the report says so.

With several workloads, all contenders run one before any runs the next. A contender's process serves for
the whole round, and only the first round compiles. With one workload, or `--apart`, every run has a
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

With `--keras`, the race is of Keras's back ends: Adamas, with no tuning, against TensorFlow ("keras"), JAX
and PyTorch. Adamas's own `fit` runs too, as a baseline. A back end then stops early if it is that far behind
Keras on Adamas. `python -m benchmarks.race.listing` races a whole Keras script.

With `--devices`, Adamas runs on each of those, and the peers are PyTorch on CUDA, eager and with the
whole step in a CUDA graph. PyTorch keeps its default precision, which allows TF32 in convolutions;
Adamas is strict float32. Starting takes far longer than training there, so a process runs every workload
and rounds share a kernel cache. A few short epochs give the losses, then one of `--steps` steps warms
up and another is timed. Memory is not measured.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from adamas.bench.contenders import ADAMAS, CONTENDERS, CPU_PEERS, DEFAULT_PEERS, KERAS_ON_ADAMAS, KERAS_PEERS
from adamas.bench.machine import describe_cpu
from adamas.bench.roofline import Roofline, measure_roofline
from adamas.bench.worker import ChildError, Worker
from adamas.bench.workloads import GROUPS, WORKLOADS, expand_groups
from adamas.errors import AdamasError
from benchmarks.datasets import FILES, find_dataset, save_workload_data
from benchmarks.harness import new_parser, positive_integer
from benchmarks.race import gpu, report
from benchmarks.race.results import Race
from benchmarks.race.rounds import SharedWorkers, run_in_fresh_worker, run_rounds


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    print(describe_cpu(), flush=True)
    peak = None if options.keras else roofline_of(options.devices[0] if options.devices else "cpu")
    races = []
    for race in run_races(options):
        races.append(race)
        print(f"\n{report.as_text(race)}", flush=True)
        if options.json:
            document = {"machine": describe_cpu(), "peak": peak and asdict(peak)}
            document["races"] = list(map(report.as_json, races))
            options.json.write_text(json.dumps(document, indent=2) + "\n")
    print(f"\n{report.keras_summary(races) if options.keras else report.summary(races, peak)}")
    return 0 if all(race.is_valid() for race in races) else 1


def roofline_of(device: str) -> Roofline | None:
    try:
        with Worker() as worker:
            fields = worker.call(measure_roofline, device)
    except ChildError as error:
        print(f"There are no floors, since measuring the peak failed with {error}")
        return None
    return Roofline(**fields) if fields else None


def run_races(options: argparse.Namespace) -> Iterator[Race]:
    if not options.devices:
        ours = [ADAMAS, KERAS_ON_ADAMAS] if options.keras else [ADAMAS]
        names = [*ours, *installed_peers(options.peers)]
        for workloads in [[name] for name in options.workloads] if options.apart else [options.workloads]:
            yield from race_workloads(workloads, names, options)
        return
    names, skipped = gpu.contenders(options.devices, options.torch_device)
    if skipped:
        print(skipped)
    yield from gpu.race(names, options.folders, options.steps, options.rounds)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = new_parser("race", __doc__)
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
    add("--apart", action="store_true", help="give each run a process of its own, and measure memory")
    add("--steps", type=positive_integer, metavar="N", help="steps in an epoch (default: by workload)")
    add("--keras", action="store_true", help="race Keras on Adamas against fit and Keras's other back ends")
    peers_help = f"default: {', '.join(DEFAULT_PEERS)}; with --keras, {', '.join(KERAS_PEERS)}"
    add("--peers", nargs="*", choices=list(dict.fromkeys(CPU_PEERS + KERAS_PEERS)), help=peers_help)
    add("--devices", nargs="+", metavar="DEVICE", help="race on these, such as cuda:0 opencl:0")
    add("--torch-device", metavar="DEVICE", help=gpu.TORCH_DEVICE_HELP)
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args(arguments)
    try:
        options.workloads = expand_groups(options.workloads)
    except AdamasError as error:
        parser.error(str(error))
    if options.devices and (options.keras or options.peers is not None):
        parser.error("--peers and --keras are for the CPU: with --devices, the peers are PyTorch's")
    if options.peers is None:
        options.peers = KERAS_PEERS if options.keras else DEFAULT_PEERS
    if options.keras and not set(options.peers) <= set(KERAS_PEERS):
        parser.error(f"with --keras, the peers are Keras's other back ends: {', '.join(KERAS_PEERS)}")
    for folder in (*options.data, options.json and options.json.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    options.folders = {
        name: find_dataset(WORKLOADS[name].dataset, options.data) for name in options.workloads
    }
    for name, folder in options.folders.items():
        dataset = WORKLOADS[name].dataset
        if not folder and (options.data or (dataset != "mnist" and not options.devices)):
            parser.error(f"{name} needs --data, a folder that holds {dataset} ({FILES[dataset][0]})")
    return options


def installed_peers(peers: Sequence[str]) -> list[str]:
    for name in peers:
        if not CONTENDERS[name].is_installed:
            print(f"Skipping {name}, which is not installed: {CONTENDERS[name].install_command}")
    return [name for name in dict.fromkeys(peers) if CONTENDERS[name].is_installed]


def race_workloads(workloads: Sequence[str], names: Sequence[str], options: argparse.Namespace) -> list[Race]:
    races = []
    are_several = len(workloads) > 1
    with (
        TemporaryDirectory() as folder,
        TemporaryDirectory() as cache,
        SharedWorkers(folder, cache) as shared,
    ):
        for name in workloads:
            steps = options.steps or WORKLOADS[name].default_steps
            dataset = save_workload_data(name, options.folders[name], steps, Path(folder))
            races.append(Race(name, dataset, steps, options.rounds, shares_caches=are_several))
        run_rounds(races, names, shared if are_several else partial(run_in_fresh_worker, folder))
    return races
