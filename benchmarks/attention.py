"""Time causal attention over one long sequence, and measure its memory, beside PyTorch's fused kernel.

Each measurement is a fresh process. Its memory is how far the process's peak rises from before the operands
are made, so it counts them, the results and any compiling. Only Linux reports it.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import adamas as ad
from adamas.bench.machine import describe_cpu, memory_mib
from adamas.bench.results import Spread
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer, warn_if_too_few

HEADS, DEPTH = 4, 64
MIN_CALLS = 3
Call = Callable[[], Sequence[Any]]


def adamas_call(operands: list[Any], trains: bool) -> Call:
    attend = partial(ad.ops.dot_product_attention, is_causal=True)
    by_operand = ad.grad(lambda *xs: ad.ops.square(attend(*xs)).sum(), (0, 1, 2))
    compiled = ad.jit(by_operand if trains else lambda *xs: (attend(*xs),))
    return partial(compiled, *(ad.tensor(x, "cpu", copy=False) for x in operands))


def pytorch_call(operands: list[Any], trains: bool) -> Call:
    import torch

    tensors = [torch.from_numpy(x).requires_grad_(trains) for x in operands]

    def call() -> Sequence[Any]:
        by_head = (x.transpose(1, 2) for x in tensors)
        y = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)
        return torch.autograd.grad(y.square().sum(), tensors) if trains else (y,)

    return call


CONTENDERS = {"Adamas": adamas_call, "PyTorch": pytorch_call}


def measure(name: str, length: int, trains: bool, seconds: float) -> dict[str, float]:
    """Return the milliseconds of a call, the MiB that it needs, and the norm of its results."""

    def prepared(length: int) -> Call:
        random = np.random.default_rng(0)
        return CONTENDERS[name](
            [random.standard_normal((1, length, HEADS, DEPTH), "f4") for _ in "qkv"], trains
        )

    prepared(16)()  # This loads the library, whose own memory is not attention's.
    before = memory_mib("VmHWM")
    call = prepared(length)
    results = call()
    mib = memory_mib("VmHWM") - before
    norm = float(np.linalg.norm([np.linalg.norm(x.numpy().astype(float)) for x in results]))
    times: list[float] = []
    while len(times) < MIN_CALLS or sum(times) < seconds:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return {"ms": 1000 * median(times), "mib": mib, "norm": norm}


def race(length: int, trains: bool, rounds: int, seconds: float) -> str:
    runs = alternate(
        CONTENDERS, rounds, lambda name: call_in_fresh_process(name, measure, name, length, trains, seconds)
    )
    ours, theirs = runs.values()
    if not np.isclose(ours[0]["norm"], theirs[0]["norm"], rtol=1e-4):
        raise SystemExit(f"The results differ at {length} tokens.")
    columns = (
        f"{name} {median(run['ms'] for run in each):8.2f} ms {median(run['mib'] for run in each):4.0f} MiB"
        for name, each in runs.items()
    )
    ratio = Spread.of(b["ms"] / a["ms"] for a, b in zip(ours, theirs, strict=True))
    return f"{length:>7,} tokens   {'   '.join(columns)}   {ratio:.2f} times as fast"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("attention", __doc__)
    parser.add_argument("--lengths", type=positive_integer, nargs="+", default=[512, 2048, 8192], metavar="N")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least time for each measurement")
    args = parser.parse_args(arguments)
    print(f"{describe_cpu()}\n{HEADS} heads of depth {DEPTH}. Medians of {args.rounds} processes.")
    for trains in (False, True):
        print("Forward and backward:" if trains else "Forward:")
        for length in args.lengths:
            print(race(length, trains, args.rounds, args.seconds), flush=True)
    warn_if_too_few(args.rounds)


if __name__ == "__main__":
    main()
