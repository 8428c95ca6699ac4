"""Time `fit` on two single-thread ranks against one, check a model of step time, and project it.

One job of two ranks on this machine's loopback times these cases in each round, after a round to warm up:
one rank alone; both with distributed=True; both on half batches, unconnected, which is the most that this
machine's two cores allow; one alone on half batches; both, distributed, on batches of twice the rows; and a
tiny and a large all-reduce. Each case of training is a whole `fit` of a new model that has been warmed up.
The model has its parameters from the cases of one rank and of the all-reduces, and so predicts the
distributed cases unseen.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import WORKLOADS
from adamas.distributed.starting import find_launcher, local_flags
from benchmarks.datasets import save_workload_data
from benchmarks.harness import ROOT, new_parser, positive_integer
from benchmarks.scaling.step_time import Link, Step
from benchmarks.scaling.traffic import traffic

# Assumed, not measured: half of each link's nominal rate.
LINKS = {"100 Gb/s InfiniBand": Link(5e-6, 6e9), "10 Gb/s Ethernet": Link(50e-6, 0.6e9)}
PROJECTED = (8, 64)
_LOSS_TOLERANCE = 0.02


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("scaling", __doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["mnist_cnn"], metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--steps", type=positive_integer, metavar="N", help="steps in a fit (default: by workload)")
    add("--data", type=Path, metavar="DIR", help="the folder of the data set (default: made-up rows)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}")
    print(describe_cpu())
    for name in options.workloads:
        measured = measure(name, options.steps, options.rounds, options.data)
        print("", *report(name, measured), sep="\n", flush=True)


def measure(name: str, steps: int | None, rounds: int, data: Path | None = None) -> Any:
    launcher = find_launcher()
    with TemporaryDirectory() as folder:
        save_workload_data(name, data, 2 * (steps or 10 * WORKLOADS[name].default_steps), Path(folder))
        child = [sys.executable, "-m", "benchmarks.scaling.measure", folder, str(rounds), name]
        done = subprocess.run(
            [launcher, *local_flags(launcher, 2), *child],
            cwd=ROOT,
            env=os.environ | {"ADAMAS_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def report(name: str, measured: Any) -> list[str]:
    rounds, losses, batch = measured["rounds"], measured["losses"], WORKLOADS[name].batch_size
    if not abs(losses["two"] / losses["one"] - 1) < _LOSS_TOLERANCE:
        sys.exit(f"The loss is {losses['two']} on two ranks, but {losses['one']} on one.")
    typical = {key: median(seconds[key] for seconds in rounds) for key in rounds[0]}
    best = {key: min(seconds[key] for seconds in rounds) for key in rounds[0]}
    half = typical["one"] * median(seconds["half"] / seconds["one"] for seconds in rounds)
    fixed = max(2 * half - typical["one"], 0)
    step = Step(fixed, (typical["one"] - fixed) / batch)
    sent = traffic(WORKLOADS[name], batch, 2)
    here = Link(typical["tiny sum"], sent.bytes / typical["large sum"])

    def modelled(rows: int, ranks: int, link: Link) -> float:
        return step.seconds(rows, ranks, traffic(WORKLOADS[name], rows, ranks), link)

    def timed(key: str, batches: int = 1) -> str:
        speed = Spread.of(batches * seconds["one"] / seconds[key] for seconds in rounds)
        return f"{1e3 * typical[key]:.2f} ms, {speed:.2f} times as fast"

    def predicted(rows: int) -> str:
        return f"the model says {1e3 * modelled(rows, 2, here):.2f} ms"

    def projection(link: Link, ranks: int) -> str:
        same = "-" if ranks > batch else f"{typical['one'] / modelled(batch, ranks, link):.1f}"
        return f"{ranks} ranks {same} / {ranks * typical['one'] / modelled(batch * ranks, ranks, link):.1f}"

    return [
        f"{name}, batches of {batch}; loss {losses['one']:.5f} and {losses['two']:.5f}",
        f"one rank: {1e3 * typical['one']:.2f} ms a step",
        f"two ranks: {timed('two')}; {predicted(batch)}",
        f"two ranks, batches of {2 * batch}: {timed('doubled', 2)}; {predicted(2 * batch)}",
        f"two unconnected processes on half batches: {timed('halves')}",
        f"each one's quickest round: one rank {1e3 * best['one']:.2f} ms, two {1e3 * best['two']:.2f} ms "
        f"({best['one'] / best['two']:.2f} times as fast), unconnected {1e3 * best['halves']:.2f} ms",
        f"model: {1e3 * step.fixed:.2f} ms fixed, {1e3 * step.per_row:.4f} ms a row, {sent.bytes / 1e6:.2f} "
        f"MB in {sent.messages} messages, {1e6 * here.latency:.0f} us and {here.bandwidth / 1e9:.1f} GB/s",
        "projected speed, with the same batch / with a batch that grows with the ranks:",
        *(f"  {title}: {', '.join(projection(link, n) for n in PROJECTED)}" for title, link in LINKS.items()),
    ]
