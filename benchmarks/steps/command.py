"""Race single training steps against the same steps in PyTorch, eager or compiled, and in JAX under `jit`.

sac_update       One soft actor-critic update on Pendulum: an actor, two critics and their targets, each with
                 two layers of 64 units, and a learned temperature. A batch has 256 rows.
pinn             One step on the residual of Burgers' equation at 2,048 points, and on 256 points of its
                 boundary. The network has four tanh layers of 32 units.
char_gpt         nanoGPT's recipe for a CPU: 4 causal blocks of width 128 with 4 heads, on 12 passages of 64
                 characters, with AdamW. JAX does not run it.
set_transformer  Two blocks of width 64 with 4 heads, and a mean, on 32 sets of 64 patches of a digit. JAX
                 does not run it.

Each step is called from Python with NumPy batches, and its loss is read. Each contender has a process of its
own, and they alternate. A peer is timed in several settings, and its fastest counts. All start from the same
weights and get the same noise, and the command fails unless their first losses agree.
"""

import statistics
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from adamas.bench.contenders import CPU_PEERS, contender_of
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.training.reports.text import table
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer, warn_if_too_few
from benchmarks.steps.measure import CHECKED_STEPS, WORKLOADS, measure, trivial_step

PEERS = [peer for peer in CPU_PEERS if peer != "keras"]
TOLERANCE = 2e-3

Runs = dict[str, list[list[dict]]]
"""What `measure` returned, by contender and by round."""


def report(runs: Runs) -> str:
    rows = [("contender", "fastest settings", "first call, s", "ms a step", f"loss {CHECKED_STEPS}", "lead")]
    for name, rounds in runs.items():
        by_settings = list(zip(*rounds, strict=True))
        if not by_settings:
            continue
        best = min(by_settings, key=lambda results: statistics.median(each["step"] for each in results))
        lead = Spread.of(a["step"] / b["step"] for a, (b,) in zip(best, runs["adamas"], strict=True))
        rows.append(
            (
                name,
                best[0]["settings"],
                f"{statistics.median(each['first'] for each in by_settings[0]):.2f}",
                f"{Spread.of(1e3 * each['step'] for each in best):.3f}",
                f"{best[0]['losses'][-1]:.5g}",
                "" if name == "adamas" else f"{lead:.2f}",
            )
        )
    return table(rows, text_columns=2)


def disagreements(workload: str, runs: Runs) -> Iterator[str]:
    for name, rounds in runs.items():
        for result in rounds[0]:
            if not np.allclose(result["losses"], runs["adamas"][0][0]["losses"], TOLERANCE, 0):
                yield f"The losses of {name} ({result['settings']}) on {workload} are not Adamas's."


def _environments(name: str, device: str) -> dict[str, dict[str, str]]:
    """Return the variables of each process that a contender gets. JAX chooses its threads as it starts."""
    variables = contender_of(name).environment()
    if device != "cpu":
        return {"": variables | {"JAX_PLATFORMS": ""}}
    return {"": variables} | ({", 1 thread": variables | {"PJRT_NPROC": "1"}} if name == "jax" else {})


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("steps", __doc__)
    add = parser.add_argument
    add("--workloads", nargs="*", choices=list(WORKLOADS), default=["sac_update", "pinn"])
    add("--peers", nargs="*", choices=PEERS, default=["torch", "jax"], help="default: torch jax")
    add("--device", default="cpu", help="such as cuda:0; default: cpu")
    add("--rows", type=positive_integer, help="another size of batch")
    add("--width", type=positive_integer, help="another width of the hidden layers")
    add("--length", type=positive_integer, help="another length of a transformer's sequences")
    add("--blocks", type=positive_integer, help="another number of a transformer's blocks")
    add("--heads", type=positive_integer, help="another number of heads")
    add("--text", help="the file that char_gpt learns; default: this repository's guides")
    add("--seconds", type=float, default=1, help="for each timing; default: 1")
    add("--calls", type=positive_integer, default=1_000_000, help="of a trivial step; default: a million")
    options = parser.parse_args(arguments)
    if absent := [peer for peer in options.peers if not contender_of(peer).is_installed]:
        sys.exit(
            f'{", ".join(absent)}: not installed. Use pip install ".[peers]", or leave it out of --peers.'
        )
    names = "rows", "width", "length", "blocks", "heads", "text"
    sizes = {name: size for name in names if (size := getattr(options, name))}
    print(f"{describe_cpu()}; on {options.device}", flush=True)
    warn_if_too_few(options.rounds)

    def run(workload: str, name: str) -> list[dict]:
        results = []
        for label, variables in _environments(name, options.device).items():
            with TemporaryDirectory() as cache:  # With an empty one, the first call compiles everything.
                call = measure, name, workload, sizes, options.device, options.seconds
                found = call_in_fresh_process(name, *call, environment=variables | {"ADAMAS_CACHE": cache})
            results += [each | {"settings": each["settings"] + label} for each in found]
        return results

    problems: list[str] = []
    for workload in options.workloads:
        runs = alternate(["adamas", *options.peers], options.rounds, partial(run, workload))
        print(f"\n{workload}, median (range) of {options.rounds} rounds\n{report(runs)}", flush=True)
        problems += disagreements(workload, runs)
    seconds, memory = call_in_fresh_process("adamas", trivial_step, options.device, options.calls)
    print(f"\nA trivial step takes {1e6 * seconds:.2f} microseconds, as the mean of {options.calls:,} calls.")
    if None not in memory:
        print(f"Over those, memory went from {memory[0]:.2f} to {memory[1]:.2f} MiB.")
    if problems:
        sys.exit("\n".join(problems))
