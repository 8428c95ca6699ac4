"""`adamas bench`'s run: finding who can take part, and timing them in turn at each workload."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from adamas.bench import laps, probes
from adamas.bench.contenders import ADAMAS, CONTENDERS, DEFAULT_PEERS, TORCH_EAGER, TORCH_GRAPH, contender_of
from adamas.bench.machine import describe_cpu, logical_cores
from adamas.bench.peaks import measure_peak
from adamas.bench.record_file import MAX_TEXT
from adamas.bench.records import Entrant, Failure, Record, Task, Timing
from adamas.bench.results import LOSS_TOLERANCE
from adamas.bench.rows import Rows, stand_in
from adamas.bench.turns import worker_for
from adamas.bench.workers import ChildError, TimeLimitError, Worker
from adamas.bench.workloads import EPOCH_ROWS, WORKLOADS
from adamas.devices.choice import kind_names
from adamas.devices.cpu.system import thread_count
from adamas.errors import AdamasError

ROUNDS = 3
PATIENCE_SECONDS = 180
"""How much longer than was asked for any one call may take."""

_OWN_LOSS_TOLERANCE = 0.01  # Adamas shuffles and drops out alike on every device.
_SMALLEST = min(WORKLOADS, key=lambda name: WORKLOADS[name].operations)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC")


@dataclass(frozen=True)
class _Seat:
    entrant: Entrant
    contender: str
    worker: Worker
    is_emulated: bool = False
    """Neither the CPU's own device nor a GPU. OpenCL on a CPU takes up to a minute to compile a network."""


class Survey(AbstractContextManager["Survey"]):
    """Whoever fails is noted in the record and passed over. Leaving the block ends every worker."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.record = Record(_one_line(describe_cpu()), date.today().isoformat())
        self._tell, self._threads = tell, thread_count()
        self._seats: list[_Seat] = []
        self._spared: list[_Seat] = []
        self._workers: list[Worker] = []

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def enter_devices(self, asked: Sequence[str]) -> None:
        """Those asked for, which must all open, or else every one that there is."""
        names = [*map(_full_name, asked)] or self._find_devices()
        for device in sorted(dict.fromkeys(names), key=lambda name: name != "cpu"):
            for threads in sorted({1, self._threads}) if device == "cpu" else [None]:
                with self._noting((entrant := Entrant(ADAMAS, device, threads)).name):
                    self._enter_adamas(entrant)

    def _find_devices(self) -> list[str]:
        names = ["cpu"]
        for kind in (kind for kind in kind_names() if kind != "cpu"):
            with self._noting(f"looking for {kind} devices"), closing(Worker({})) as worker:
                names += worker.call(probes.devices_of, kind, seconds=PATIENCE_SECONDS)
        if names == ["cpu"]:
            self._tell("Found only the CPU. If there is a GPU, `adamas devices` says what to install for it.")
        return names

    def _enter_adamas(self, entrant: Entrant) -> None:
        self._tell(f"Measuring the peak of {entrant.name}.")
        contender = f"{ADAMAS}@{entrant.device}"
        worker = self._worker(contender, {"ADAMAS_THREADS": str(entrant.threads or self._threads)})
        _, hardware, is_gpu = worker.call(probes.describe_device, entrant.device, seconds=PATIENCE_SECONDS)
        versions = worker.call(probes.describe_library, contender, seconds=PATIENCE_SECONDS)
        with self._noting(f"the peak of {entrant.name}"):
            if peak := worker.call(measure_peak, entrant.device, seconds=PATIENCE_SECONDS):
                entrant = replace(entrant, peak_flops=peak["flops"], memory_bandwidth=peak["bandwidths"][-1])
        entrant = replace(entrant, description=_one_line(f"{hardware}; {versions}"))
        self._seat(_Seat(entrant, contender, worker, is_emulated=not is_gpu and entrant.device != "cpu"))

    def enter_peers(self) -> None:
        """Those that are installed: beside Adamas on all of the CPU, and on the first CUDA device."""
        ours = [seat.entrant for seat in self._seats]
        cpu = [entrant for entrant in ours if entrant.threads == self._threads]
        cuda = [entrant for entrant in ours if entrant.device.startswith("cuda:")]
        for beside, libraries in ((cpu, DEFAULT_PEERS), (cuda, (TORCH_EAGER, TORCH_GRAPH))):
            for library in (library for library in libraries if beside and CONTENDERS[library].is_installed):
                with self._noting((entrant := replace(beside[0], library=library)).name):
                    self._enter_peer(entrant)

    def _enter_peer(self, entrant: Entrant) -> None:
        self._tell(f"Starting {entrant.name}.")
        contender = entrant.library if entrant.threads else f"{entrant.library}@{entrant.device}"
        is_limited = self._threads < logical_cores()  # If not, a peer's own choice may be a better one.
        worker = self._worker(contender, dict.fromkeys(_THREAD_VARIABLES * is_limited, str(self._threads)))
        versions = worker.call(probes.describe_library, contender, seconds=PATIENCE_SECONDS)
        if entrant.threads or worker.call(probes.torch_has_cuda, seconds=PATIENCE_SECONDS):
            precision = "" if entrant.threads else "; may use TF32 in convolutions"
            self._seat(
                _Seat(replace(entrant, description=_one_line(versions + precision)), contender, worker)
            )
        else:
            self._tell(f"Leaving out {entrant.name}, since this PyTorch cannot use CUDA.")
            worker.close()

    def _worker(self, contender: str, environment: dict[str, str]) -> Worker:
        self._workers.append(worker_for(contender, contender_of(contender).tunes_malloc, None, environment))
        return self._workers[-1]

    def _seat(self, seat: _Seat) -> None:
        self._seats.append(seat)
        self.record.entrants.append(seat.entrant)

    def spare_emulated(self) -> None:
        """Give such devices only the smallest workload, so that they do not take most of a run."""
        self._spared = [seat for seat in self._seats if seat.is_emulated]
        for device in (seat.entrant.device for seat in self._spared):
            self._tell(f"{device} is no GPU, so it runs only {_SMALLEST}. For the rest: --device {device}")

    def time(self, name: str, seconds: float) -> Task:
        """Everyone gets ready, and then they take turns, so that a machine's drift falls on all alike."""
        workload, patience = WORKLOADS[name], PATIENCE_SECONDS + 2 * seconds
        task = Task(name, workload.batch_size, EPOCH_ROWS[workload.dataset], workload.operations)
        timings: dict[_Seat, Timing] = {}
        with TemporaryDirectory() as folder:
            train, test, _ = stand_in(workload.dataset)
            (own := Path(folder, name)).mkdir()
            Rows.draw(train, test, len(train[1]) // workload.batch_size, workload.batch_size).save(own)
            for seat in [seat for seat in self._seats if name == _SMALLEST or seat not in self._spared]:
                with self._noting(f"{name} with {seat.entrant.name}", seat):
                    arguments = seat.contender, name, folder, seconds / ROUNDS
                    first_call_s, loss = seat.worker.call(laps.get_ready, *arguments, seconds=patience)
                    _check_loss(loss, seat.entrant, next(iter(timings.values()), None))
                    timings[seat] = Timing(task, seat.entrant, (), first_call_s, loss)
        for _round in range(ROUNDS):
            for seat in [*timings]:
                timing = timings.pop(seat)
                with self._noting(f"{name} with {seat.entrant.name}", seat):
                    step_ms, loss = seat.worker.call(laps.lap, seat.contender, seconds=patience)
                    _check_loss(loss, seat.entrant, None)
                    timings[seat] = replace(timing, step_ms=(*timing.step_ms, step_ms))
        self.record.timings += timings.values()
        return task

    @contextmanager
    def _noting(self, what: str, seat: _Seat | None = None) -> Iterator[None]:
        try:
            yield
        except (ChildError, _WrongLossError) as error:
            reason = _gist(error)
            if seat and isinstance(error, TimeLimitError):
                self._seats.remove(seat)
                reason += "; it is left out from here on"
            self.record.failures.append(failure := Failure(_one_line(what), _one_line(reason)))
            self._tell(f"FAILED: {failure.what}: {failure.reason}")


class _WrongLossError(Exception):
    """A fast wrong answer is no result."""


def _check_loss(loss: float, entrant: Entrant, first: Timing | None) -> None:
    if not 0 <= loss < math.inf:
        raise _WrongLossError(f"its loss is {loss}")
    tolerance = _OWN_LOSS_TOLERANCE if entrant.library == ADAMAS else LOSS_TOLERANCE
    if first and abs(loss - first.loss) > tolerance * first.loss:
        raise _WrongLossError(f"its loss is {loss:.4f}, but that of {first.entrant.name} is {first.loss:.4f}")


def _full_name(device: str) -> str:
    try:
        with closing(Worker({})) as worker:
            return str(worker.call(probes.describe_device, device, seconds=PATIENCE_SECONDS)[0])
    except ChildError as error:
        raise AdamasError(f"Cannot time --device {device}: {_gist(error)}") from None


def _gist(error: Exception) -> str:
    """Without a traceback, but with the last words of a process that died."""
    first, *rest = str(error).splitlines()
    if first.startswith("an exception: "):
        return first.removeprefix("an exception: ")
    if first.startswith("an error: "):
        return " ".join([first.removeprefix("an error: "), *rest])
    return f"{first}, after saying: {rest[-1]}" if rest else first


def _one_line(text: str) -> str:
    """As a result file may hold it."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:MAX_TEXT]
