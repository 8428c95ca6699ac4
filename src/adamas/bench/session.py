"""One run of `adamas bench`: finding the devices and peers that work, and timing them on each workload."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from adamas.bench import discovery, timing
from adamas.bench.contenders import (
    ADAMAS,
    CONTENDERS,
    DEFAULT_PEERS,
    LOSS_TOLERANCE,
    TORCH_EAGER,
    TORCH_GRAPH,
    contender_of,
)
from adamas.bench.data import BenchData, substitute_for
from adamas.bench.machine import describe_cpu, logical_cores
from adamas.bench.results import BenchResults, Configuration, Failure, Timing, WorkloadSize
from adamas.bench.results_file import MAX_TEXT
from adamas.bench.roofline import measure_roofline
from adamas.bench.worker import ChildError, TimeLimitError, Worker
from adamas.bench.workloads import EPOCH_ROWS, WORKLOADS
from adamas.devices.choice import backend_names
from adamas.devices.cpu.system import thread_count
from adamas.errors import AdamasError

_ROUNDS = 3
_TIMEOUT = 180
"""The seconds that a call to a worker may take, beyond the time that it was asked to train for."""
_ADAMAS_LOSS_TOLERANCE = 0.01  # Adamas shuffles and drops out alike on every device.
_SMALLEST_WORKLOAD = min(WORKLOADS, key=lambda name: WORKLOADS[name].operations)
_PEER_THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC")


@dataclass(frozen=True)
class _Runner:
    """A configuration, with the process that times it."""

    configuration: Configuration
    contender: str
    worker: Worker
    is_emulated: bool = False
    """Whether it is neither the CPU nor a GPU. OpenCL on a CPU takes up to a minute to compile a network."""


class _WrongLossError(Exception):
    """A contender's loss shows that it does not train correctly, so its times do not count."""


class BenchSession(AbstractContextManager["BenchSession"]):
    """Collects `results`. A failure is recorded there and skipped. Leaving the block ends the workers."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.results = BenchResults(_one_line(describe_cpu()), date.today().isoformat())
        self._log, self._threads = log, thread_count()
        self._runners: list[_Runner] = []
        self._smallest_only: list[_Runner] = []
        self._workers = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def add_devices(self, requested: Sequence[str]) -> None:
        """Add Adamas on the requested devices, which must all open, or else on every device that there is."""
        names = [_full_name(device) for device in requested] or self._find_devices()
        for device in sorted(dict.fromkeys(names), key=lambda name: name != "cpu"):
            for threads in sorted({1, self._threads}) if device == "cpu" else [None]:
                configuration = Configuration(ADAMAS, device, threads)
                with self._recording_failure(configuration.name):
                    self._add_adamas(configuration)

    def _find_devices(self) -> list[str]:
        names = ["cpu"]
        for kind in backend_names():
            if kind != "cpu":
                with self._recording_failure(f"looking for {kind} devices"), Worker() as worker:
                    names += worker.call(discovery.list_devices, kind, timeout=_TIMEOUT)
        if names == ["cpu"]:
            self._log("Found only the CPU. If there is a GPU, `adamas devices` says what to install for it.")
        return names

    def _add_adamas(self, configuration: Configuration) -> None:
        self._log(f"Measuring the peak of {configuration.name}.")
        device = configuration.device
        contender = f"{ADAMAS}@{device}"
        worker = self._worker(contender, {"ADAMAS_THREADS": str(configuration.threads or self._threads)})
        _, hardware, is_gpu = worker.call(discovery.describe_device, device, timeout=_TIMEOUT)
        versions = worker.call(discovery.describe_libraries, contender, timeout=_TIMEOUT)
        configuration = replace(configuration, description=_one_line(f"{hardware}; {versions}"))
        with self._recording_failure(f"the peak of {configuration.name}"):
            if peak := worker.call(measure_roofline, device, timeout=_TIMEOUT):
                flops, bandwidth = peak["flops"], peak["bandwidths"][-1]
                configuration = replace(configuration, peak_flops=flops, memory_bandwidth=bandwidth)
        self._add(_Runner(configuration, contender, worker, is_emulated=not is_gpu and device != "cpu"))

    def add_peers(self) -> None:
        """Add the installed peers where Adamas runs: on all of the CPU, and on the first CUDA device."""
        ours = [runner.configuration for runner in self._runners]
        on_cpu = [entry for entry in ours if entry.threads == self._threads]
        on_cuda = [entry for entry in ours if entry.device.startswith("cuda:")]
        peers = [replace(on_cpu[0], library=library) for library in DEFAULT_PEERS if on_cpu]
        peers += [replace(on_cuda[0], library=library) for library in (TORCH_EAGER, TORCH_GRAPH) if on_cuda]
        for configuration in peers:
            if CONTENDERS[configuration.library].is_installed:
                with self._recording_failure(configuration.name):
                    self._add_peer(configuration)

    def _add_peer(self, configuration: Configuration) -> None:
        self._log(f"Starting {configuration.name}.")
        is_on_gpu = not configuration.threads
        contender = f"{configuration.library}@{configuration.device}" if is_on_gpu else configuration.library
        limits = dict.fromkeys(_PEER_THREAD_VARIABLES, str(self._threads))
        # Where it may use every core, a peer's own choice of threads may be better than ours.
        worker = self._worker(contender, limits if self._threads < logical_cores() else {})
        description = worker.call(discovery.describe_libraries, contender, timeout=_TIMEOUT)
        if is_on_gpu:
            description += "; may use TF32 in convolutions"
            if not worker.call(discovery.torch_has_cuda, timeout=_TIMEOUT):
                self._log(f"Leaving out {configuration.name}, since this PyTorch cannot use CUDA.")
                worker.close()
                return
        self._add(_Runner(replace(configuration, description=_one_line(description)), contender, worker))

    def _worker(self, contender: str, variables: Mapping[str, str]) -> Worker:
        return self._workers.enter_context(Worker({**contender_of(contender).environment(), **variables}))

    def _add(self, runner: _Runner) -> None:
        self._runners.append(runner)
        self.results.configurations.append(runner.configuration)

    def limit_emulated_devices(self) -> None:
        """Give emulated devices only the smallest workload, so that they do not take most of a run."""
        self._smallest_only = [runner for runner in self._runners if runner.is_emulated]
        for runner in self._smallest_only:
            device = runner.configuration.device
            self._log(
                f"{device} is no GPU, so it runs only {_SMALLEST_WORKLOAD}. For the rest: --device {device}"
            )

    def time_workload(self, name: str, seconds: float) -> WorkloadSize:
        """Time each configuration for about `seconds`. Their rounds alternate, so drift affects all alike."""
        workload, timeout = WORKLOADS[name], _TIMEOUT + 2 * seconds
        size = WorkloadSize(name, workload.batch_size, EPOCH_ROWS[workload.dataset], workload.operations)
        runners = [r for r in self._runners if name == _SMALLEST_WORKLOAD or r not in self._smallest_only]
        timings: dict[_Runner, Timing] = {}
        with TemporaryDirectory() as folder:
            train, test, _ = substitute_for(workload.dataset)
            steps = len(train[1]) // workload.batch_size
            BenchData.sample(train, test, steps, workload.batch_size).save(Path(folder))
            for runner in runners:
                with self._recording_failure(f"{name} with {runner.configuration.name}", runner):
                    first_call_s, loss = runner.worker.call(
                        timing.calibrate, runner.contender, name, folder, seconds / _ROUNDS, timeout=timeout
                    )
                    _check_loss(loss, runner.configuration, reference=next(iter(timings.values()), None))
                    timings[runner] = Timing(size, runner.configuration, (), first_call_s, loss)
        for _round in range(_ROUNDS):
            for runner in list(timings):
                so_far = timings.pop(runner)  # It goes back only if this round succeeds.
                with self._recording_failure(f"{name} with {runner.configuration.name}", runner):
                    step_ms, loss = runner.worker.call(timing.time_round, timeout=timeout)
                    _check_loss(loss, runner.configuration, reference=None)
                    timings[runner] = replace(so_far, step_ms=(*so_far.step_ms, step_ms))
        self.results.timings += timings.values()
        return size

    @contextmanager
    def _recording_failure(self, what: str, runner: _Runner | None = None) -> Iterator[None]:
        """Record a failure in this block and carry on. A `runner` that timed out gets no more workloads."""
        try:
            yield
        except (ChildError, _WrongLossError) as error:
            reason = error.summary if isinstance(error, ChildError) else str(error)
            if runner and isinstance(error, TimeLimitError):
                self._runners.remove(runner)
                reason += "; it is left out from here on"
            failure = Failure(_one_line(what), _one_line(reason))
            self.results.failures.append(failure)
            self._log(f"FAILED: {failure.what}: {failure.reason}")


def _check_loss(loss: float, configuration: Configuration, reference: Timing | None) -> None:
    if not 0 <= loss < math.inf:
        raise _WrongLossError(f"its loss is {loss}")
    tolerance = _ADAMAS_LOSS_TOLERANCE if configuration.library == ADAMAS else LOSS_TOLERANCE
    if reference and abs(loss - reference.loss) > tolerance * reference.loss:
        raise _WrongLossError(
            f"its loss is {loss:.4f}, but that of {reference.configuration.name} is {reference.loss:.4f}"
        )


def _full_name(device: str) -> str:
    """Return the name with its index, such as cuda:0 for cuda. Raises if the device does not open."""
    try:
        with Worker() as worker:
            return str(worker.call(discovery.describe_device, device, timeout=_TIMEOUT)[0])
    except ChildError as error:
        raise AdamasError(f"Cannot time --device {device}: {' '.join(error.summary.splitlines())}") from None


def _one_line(text: str) -> str:
    """Return the text as one printable line that is short enough for a results file."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:MAX_TEXT]
