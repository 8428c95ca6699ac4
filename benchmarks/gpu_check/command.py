"""Check Adamas on this machine's GPUs: the first of CUDA's and the first of OpenCL's.

The stages are `adamas devices`, the op and model tests that all devices share, those of features such as
tensors and compiled steps, those of cuDNN and cuBLASLt where those are installed, training the MNIST sample
to 95% accuracy, the time of each kernel of mnist_cnn, and the race against PyTorch that
`python -m benchmarks.race --help` describes. Nothing is downloaded, and the kernel cache starts empty.

Every stage runs even if an earlier one has failed, and the exit status is 1 if any did. A speed below
the goal is reported, but is no failure. Each stage is stopped at its share of `--minutes`; the race
drops rounds to fit what is left, and says so.
"""

import argparse
import json
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from adamas.bench.worker import ChildError
from adamas.bench.workloads import GPU_WORKLOADS, WORKLOADS
from benchmarks.gpu_check import stages, summary
from benchmarks.gpu_check.stages import CheckState, StageError
from benchmarks.gpu_check.summary import StageResult
from benchmarks.harness import new_parser, positive_integer
from benchmarks.race.gpu import TORCH_DEVICE_HELP
from benchmarks.race.measure import GPU_TIMED_STEPS

STAGES = ("self-test", "tests", "features", "vendor", "train", "profile", "race")


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    outcomes = []
    with TemporaryDirectory() as cache:
        check = CheckState(options, cache)
        if left_out := [stage for stage in STAGES if stage not in options.stages]:
            check.notes.append(f"Left out by --stages: {', '.join(left_out)}.")
        for name, stage in plan(check):
            outcomes.append(run_stage(name, stage))
            if options.json:  # After every stage, in case this process is stopped.
                options.json.write_text(json.dumps(summary.as_json(check, outcomes), indent=2) + "\n")
    print(f"\n== summary\n{summary.as_text(check, outcomes)}")
    return 0 if all(outcome.passed for outcome in outcomes) else 1


def plan(check: CheckState) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each stage with its name. It is lazy, because the first stage finds the devices for the rest."""
    wanted = check.options.stages
    yield "find", partial(stages.find, check)
    if "self-test" in wanted:  # Even with no GPU, since it says what to install.
        yield "self-test", partial(stages.self_test, check)
    if "tests" in wanted and check.devices:
        yield "tests", partial(stages.shared_tests, check)
    if "features" in wanted and check.devices:
        yield "features", partial(stages.feature_tests, check)
    if "vendor" in wanted and any(device.startswith("cuda") for device in check.devices):
        yield "vendor", partial(stages.vendor_tests, check)
    for name, stage in (("train", stages.train), ("profile", stages.profile)):
        if name in wanted:
            yield from ((f"{name} {device}", partial(stage, check, device)) for device in check.devices)
    if "race" in wanted and check.devices:
        yield "race", partial(stages.race, check)


def run_stage(name: str, stage: Callable[[], str]) -> StageResult:
    print(f"\n== {name}", flush=True)
    started = monotonic()
    try:
        passed, detail = True, stage()
    except (StageError, ChildError) as error:
        passed, detail = False, str(error)
    except Exception:
        passed, detail = False, traceback.format_exc()
    print(f"{'passed' if passed else 'FAILED'}{': ' if detail else ''}{detail}", flush=True)
    return StageResult(name, passed, monotonic() - started, detail)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = new_parser("gpu_check", __doc__)
    add = parser.add_argument
    add(
        "--devices",
        nargs="+",
        default=[],
        metavar="DEVICE",
        help="check these, GPUs or not, such as opencl:0",
    )
    add("--torch-device", metavar="DEVICE", help=TORCH_DEVICE_HELP)
    data_help = "real rows, as mnist=DIR and cifar10=DIR (default: the MNIST sample, tinted for cifar_cnn)"
    add("--data", nargs="+", action="extend", type=data_folder, default=[], metavar="SET=DIR", help=data_help)
    add("--json", type=Path, metavar="FILE", help="also write everything here")
    add(
        "--minutes",
        type=positive_integer,
        default=8,
        metavar="N",
        help="time for the whole check (default: 8)",
    )
    add("--stages", nargs="+", choices=STAGES, default=STAGES, help="default: all")
    add("--tests", metavar="EXPRESSION", help="run only the tests that pytest's -k picks with this")
    add("--workers", type=positive_integer, default=4, metavar="N", help="the most for tests (default: 4)")
    add("--epochs", type=positive_integer, default=12, metavar="N", help="of the sample (default: 12)")
    add(
        "--workloads",
        nargs="+",
        choices=list(WORKLOADS),
        default=GPU_WORKLOADS,
        help=f"default: {' '.join(GPU_WORKLOADS)}",
    )
    add(
        "--steps",
        type=positive_integer,
        metavar="N",
        help=f"timed in each run of the race (default: {GPU_TIMED_STEPS})",
    )
    options = parser.parse_args(arguments)
    options.data = dict(options.data)
    options.devices = [name for names in options.devices for name in names.split(",")]
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, not {options.json}")
    return options


def data_folder(text: str) -> tuple[str, Path]:
    dataset, _, name = text.partition("=")
    if not name or dataset not in {workload.dataset for workload in WORKLOADS.values()}:
        raise argparse.ArgumentTypeError(f"expected mnist=DIR or cifar10=DIR, not {text!r}")
    if not (folder := Path(name).expanduser()).is_dir():
        raise argparse.ArgumentTypeError(f"{name} is not a folder")
    return dataset, folder
