"""Racing an imported ONNX file against ONNX Runtime, for `benchmarks.resnet` and `benchmarks.minilm`.

Both contenders read the same file, take the same arrays, and have the same number of threads. Each run is in
a fresh process, and they alternate. A run warms up, and then takes the median time of a call in each case.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workloads import Array
from adamas.devices.cpu.system import thread_count
from benchmarks.harness import alternate, call_in_fresh_process, warn_if_too_few

SECONDS_PER_CASE = 0.5
MIN_CALLS = 2

Predict = Callable[[dict[str, Array]], Array]


@dataclass(frozen=True)
class Case:
    title: str
    inputs: dict[str, Array]
    expected: Array


def with_adamas(path: Path) -> Predict:
    import adamas as ad

    return ad.load(path, device="cpu").predict


def with_onnxruntime(path: Path) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


CONTENDERS = {"adamas": with_adamas, "onnxruntime": with_onnxruntime}


def measure(name: str, path: str, case_files: list[str], seconds: float) -> list[tuple[float, float]]:
    """Return, for each case, the milliseconds of a call and the largest error."""
    predict = CONTENDERS[name](Path(path))
    results = []
    for file in case_files:
        with np.load(file) as arrays:
            inputs = dict(arrays)
        expected = inputs.pop("expected")
        error = float(np.abs(predict(inputs) - expected).max())
        times: list[float] = []
        while len(times) < MIN_CALLS or sum(times) < seconds:
            started = time.perf_counter()
            predict(inputs)
            times.append(time.perf_counter() - started)
        results.append((1000 * median(times), error))
    return results


def report(title: str, runs: Mapping[str, Array], reference: str, tolerance: float) -> bool:
    """Print one case's milliseconds and errors, a pair for each round, and return whether both are right."""
    print(f"\n{title}, milliseconds a call, median (range) of {len(runs['adamas'])} rounds:")
    for name, rounds in runs.items():
        print(f"{name:<13}{Spread.of(rounds[:, 0]):.1f}, within {rounds[:, 1].max():.1e} of {reference}")
    if not all(rounds[:, 1].max() <= tolerance for rounds in runs.values()):
        return False
    ratio = Spread.of(runs["onnxruntime"][:, 0] / runs["adamas"][:, 0])
    print(f"adamas is {ratio:.2f} times as fast as onnxruntime")
    return True


def race(
    path: Path, cases: Sequence[Case], reference: str, tolerance: float, rounds: int, seconds: float
) -> None:
    """Time both on the cases, whose expected results came from `reference`."""
    print(f"{describe_cpu()}, {thread_count()} threads", flush=True)
    with TemporaryDirectory() as root:
        files = [str(Path(root, f"{number}.npz")) for number in range(len(cases))]
        for file, case in zip(files, cases, strict=True):
            np.savez(file, allow_pickle=False, expected=case.expected, **case.inputs)
        runs = alternate(
            CONTENDERS,
            rounds,
            lambda name: call_in_fresh_process(name, measure, name, str(path), files, seconds),
        )
    agreed = [
        report(case.title, {name: np.array(runs[name])[:, number] for name in runs}, reference, tolerance)
        for number, case in enumerate(cases)
    ]
    if not all(agreed):
        sys.exit(f"A contender's results are not within {tolerance:.1e} of {reference}, so the race is void.")
    warn_if_too_few(rounds)
