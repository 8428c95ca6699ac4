"""The stages of the check. Each returns a few words on what it found, or raises."""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from time import monotonic

from adamas.bench.worker import ChildError
from adamas.bench.workloads import WORKLOADS
from benchmarks.gpu_check.find_devices import FoundDevices
from benchmarks.harness import ROOT, run_python
from benchmarks.race import gpu, report
from benchmarks.race.results import Race

MIN_ACCURACY = 0.95
SHARED_TESTS = "tests/devices/test_every_device.py"
VENDOR_TESTS = "tests/devices/cuda/test_vendor_on_gpu.py"
PROFILED_STEPS = 10
_TAKES_DEVICES = re.compile(r"\bdevice_names\(")

_FIND_VENDOR = """
from adamas.devices.cuda.vendor.native import load
try:
    load("cudnn"), load("cublasLt")
    print("installed")
except (ImportError, OSError, RuntimeError):
    print("absent")
"""


class StageError(Exception):
    """A stage ran, and what it found is wrong."""


@dataclass
class CheckState:
    """One run of the check, and what it has found so far."""

    options: argparse.Namespace
    cache: str
    started: float = field(default_factory=monotonic)
    devices: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    profiles: dict[str, str] = field(default_factory=dict)

    def seconds_for(self, share: float) -> float:
        """Return a stage's time limit: a share of the total, so that a hang leaves the others theirs."""
        total = 60.0 * self.options.minutes
        return min(share * total, self.started + total - monotonic())

    def run(self, module: Sequence[str], share: float, *, echo: bool = False, **environment: str) -> str:
        environment |= {"ADAMAS_CACHE": self.cache, "PYTHONUNBUFFERED": "1"}
        return run_python(["-m", *module], environment, self.seconds_for(share), echo=echo)


def find(check: CheckState) -> str:
    found = FoundDevices(
        **json.loads(check.run(["benchmarks.gpu_check.find_devices", *check.options.devices], 0.1))
    )
    check.devices = found.devices
    check.notes += found.absent
    if found.faults:
        raise StageError("\n".join(found.faults))
    if not found.devices:
        raise StageError("No GPU was found. To rehearse on a CPU's OpenCL, pass --devices opencl:0.")
    return ", ".join(found.devices)


def self_test(check: CheckState) -> str:
    check.run(["adamas", "devices"], 0.15, echo=True)
    return ""


def _pytest(check: CheckState, *paths: str) -> list[str]:
    workers = ["-n", "auto", "--maxprocesses", str(check.options.workers)] if find_spec("xdist") else []
    return ["pytest", *paths, "-q", "--tb=short", *workers]


def feature_test_paths() -> list[str]:
    """Return the other tests whose devices come from `device_names`. A conftest stands for its folder."""
    files = (file for name in ("conftest.py", "test_*.py") for file in ROOT.glob(f"tests/**/{name}"))
    takers = [file for file in files if _TAKES_DEVICES.search(file.read_text(encoding="utf-8"))]
    folders = {file.parent for file in takers if file.name == "conftest.py"}
    paths = folders | {file for file in takers if folders.isdisjoint(file.parents)}
    return sorted({path.relative_to(ROOT).as_posix() for path in paths} - {SHARED_TESTS})


def shared_tests(check: CheckState) -> str:
    chosen = ["-k", check.options.tests] if check.options.tests else []
    devices = ",".join(check.devices)
    check.run([*_pytest(check, SHARED_TESTS), *chosen], 0.4, echo=True, ADAMAS_TEST_DEVICES=devices)
    return f"only -k {check.options.tests!r}" if chosen else ""


def feature_tests(check: CheckState) -> str:
    chosen = check.options.tests or " or ".join(sorted({name.partition(":")[0] for name in check.devices}))
    command = [*_pytest(check, *feature_test_paths()), "-k", chosen]
    check.run(command, 0.4, echo=True, ADAMAS_TEST_DEVICES=",".join(check.devices))
    return f"only -k {chosen!r}" if check.options.tests else ""


def vendor_tests(check: CheckState) -> str:
    if run_python(["-c", _FIND_VENDOR], {}, check.seconds_for(0.05)) != "installed":
        return 'SKIPPED, for want of cuDNN or cuBLASLt: pip install ".[vendor]"'
    device = next(name for name in check.devices if name.startswith("cuda"))
    check.run(_pytest(check, VENDOR_TESTS), 0.2, echo=True, ADAMAS_TEST_DEVICES=device)
    return ""


def train(check: CheckState, device: str) -> str:
    arguments = ["mnist-sample", "--device", device, "--epochs", str(check.options.epochs)]
    line = check.run(["adamas", "train", *arguments], 0.2)
    if not (accuracy := re.fullmatch(r"test accuracy ([0-9.]+)", line)):
        raise StageError(f"Expected a test accuracy, but the last line was {line!r}.")
    if float(accuracy[1]) < MIN_ACCURACY:
        raise StageError(f"{line} is under {MIN_ACCURACY}")
    return line


def profile(check: CheckState, device: str) -> str:
    steps = min(check.options.steps or PROFILED_STEPS, PROFILED_STEPS)
    line = check.run(["benchmarks.gpu_check.profile_kernels", device, str(steps)], 0.15)
    check.profiles[device] = json.loads(line)
    print(check.profiles[device])
    return ""


def race(check: CheckState) -> str:
    """Run the race, with as many rounds as fit in the time that is left."""
    options, failures = check.options, []
    try:
        names, skipped = gpu.contenders([*check.devices], options.torch_device, check.seconds_for(0.15))
    except ChildError as error:
        names, skipped = gpu.adamas_contenders([*check.devices]), "Skipping PyTorch, which did not start."
        failures.append(f"PyTorch failed to start with {error}")
    if skipped:
        print(skipped)
        check.notes.append(skipped)
    data = {name: options.data.get(WORKLOADS[name].dataset) for name in options.workloads}
    deadline = monotonic() + check.seconds_for(1) - gpu.OVERRUN_SECONDS
    check.races = gpu.race(names, data, options.steps, options.rounds, check.cache, deadline)
    for result in check.races:
        print(f"\n{report.as_text(result)}")
        problems = [*result.loss_problems(), *(f"{name} failed" for name in result.failures)]
        failures += [f"{result.workload}: {problem}" for problem in problems]
    if failures:
        raise StageError("\n".join(failures))
    rounds = min(result.fewest_rounds for result in check.races)
    remark = ", CUT SHORT for time" if rounds < options.rounds else ""
    return f"{rounds} of {options.rounds} rounds{remark}"
