"""Everything about a model that changes: weights, the optimizer's moments, and how far training has come."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from adamas.arguments import number
from adamas.compiler.plan import Computation
from adamas.data.numbers import numeric
from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array, Device, Memory, Program, require_on_host
from adamas.devices.cache import building
from adamas.errors import AdamasError
from adamas.graph import counter
from adamas.graph.batch_norm import SETTLED
from adamas.graph.value import name_of
from adamas.nn.losses import LossSpec
from adamas.nn.network import Network
from adamas.nn.optimizers import Optimizer
from adamas.training.inputs.array_checks import is_finite
from adamas.training.metrics.totals import Totals
from adamas.training.weight_versions import PinnedWeights, WeightVersions

_MOST_PROGRAMS = 8
_versions = itertools.count()


@lru_cache(maxsize=16)
def _key(seed: int) -> Array:
    return np.random.SeedSequence([seed, 0]).generate_state(1)


@dataclass
class _Locks:
    changing: "threading.Lock" = field(default_factory=threading.Lock)
    """Held for all of a call that changes the weights."""
    versions: WeightVersions = field(default_factory=WeightVersions)
    changer: int | None = None
    """The thread that holds `changing`."""


@dataclass(frozen=True)
class Progress:
    step: int = 0
    optimizer_step: int = 0
    rate_scale: float = 1.0
    """What the optimizer's learning rate is multiplied by, once a callback or the user has set it."""
    epoch: int = 0
    rows_done: int = 0
    """In an epoch that is under way, or that was interrupted."""
    totals: Totals = field(default_factory=Totals)
    """Over those rows."""
    layout: str = ""
    """A digest of what a later fit must have in common with that epoch to finish it."""


class State:
    def __init__(self, network: Network, seed: int, device: Device, weights: Iterable[Array]) -> None:
        """`weights` is read only once there is known to be room for it."""
        self.network = network
        self.seed = seed
        self.device = device
        self.require("Holding", held=1, copied=1)
        self.weights = self.hold(
            zip((name_of(weight.value) for weight in network.weights), weights, strict=True)
        )
        self.clock = np.array([next(_versions)], np.int64)
        """The weights' version, where generated code can read it."""
        self.readable_clock = self.clock.copy()
        """The same, but -1 during a write."""
        self.moments: dict[str, Memory] = {}
        self.has_all_moments = True
        """If not, this rank's moments of the matrices in strips are stale outside its own strips."""
        self.optimizer: Optimizer | None = None
        self.default_losses: tuple[LossSpec, ...] = ()
        """The last fit's goals, which later calls default to."""
        self.preprocessing = Preprocessing()
        self.progress = Progress()
        self._programs: dict[Hashable, Program] = {}
        self._locks: dict[int, _Locks] = {}

    @property
    def version(self) -> int:
        return int(self.clock[0])

    def renew_version(self) -> None:
        """Once the weights have changed, this makes whatever was derived from them stale."""
        self.clock[0] = next(_versions)
        if not self._own_locks.versions.is_writing:
            self.readable_clock[0] = self.clock[0]

    def require(self, purpose: str, *, held: int, copied: int) -> None:
        """Refuse unless this many more copies of the weights fit on the device, and on the host."""
        count = self.network.parameter_count
        words = f"{purpose} this network's {count:,} parameters", "Make it smaller."
        require_on_host(4 * count * (copied + held * (self.device.name == "cpu")), *words)
        self.device.require(4 * count * held, *words)

    def move_to(self, device: Device, arrays: Mapping[str, Array]) -> None:
        """Go on with these weights and moments on another device, without reading the present one."""
        self.device, self._programs = device, {}
        self.weights, self.moments = (
            self.hold((n, arrays[n]) for n in old) for old in (self.weights, self.moments)
        )

    def take_up(self, optimizer: Optimizer | None, moments: Mapping[str, Array], progress: Progress) -> None:
        """Go on from a training state that was kept elsewhere."""
        self.moments = self.hold(moments.items())
        self.optimizer, self.progress = optimizer, progress

    def hold(self, arrays: Iterable[tuple[str, Array]]) -> dict[str, Memory]:
        """Copies of float32 arrays, on the device."""
        held = {}
        for name, array in arrays:
            held[name] = self.device.zeros(array.shape)
            self.device.write(held[name], array)
        return held

    @property
    def _own_locks(self) -> _Locks:
        """A child of fork starts with new ones, since the threads that held its parent's are gone."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), _Locks())

    @property
    def whole(self) -> AbstractContextManager[None]:
        """Inside this, no other thread is between one consistent state and the next."""
        return self._own_locks.versions.locked()

    def pinned(self) -> PinnedWeights:
        """The weights as they are now, for a call that must not see them change."""
        return self._own_locks.versions.pin(lambda: (self.weights, self.version))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Every write to the weights' memory goes inside this. It ends with a new version."""
        versions = self._own_locks.versions
        with versions.locked():
            if versions.is_writing:
                yield
                return
            with versions.writing(self._copy_for_readers):
                try:
                    self.readable_clock[0] = -1
                    yield
                finally:
                    self.readable_clock[0] = self.clock[0] = next(_versions)

    def _copy_for_readers(self) -> tuple[dict[str, Memory], int]:
        return self.hold((name, self.device.read(held)) for name, held in self.weights.items()), self.version

    def copies(self, memory: Mapping[str, Memory]) -> dict[str, Array]:
        with self.whole:
            if memory is self.moments and not self.has_all_moments:
                raise AdamasError(
                    "In mid-epoch this rank holds only its own part of the optimizer's state. Pickle or copy "
                    "the model in a callback's on_epoch_end, or use model.save, or give fit a checkpoint."
                )
            return {name: self.device.read(held).copy() for name, held in memory.items()}

    def program(self, key: Hashable, describe: Callable[[], Computation]) -> Program:
        """The program that was built for `key`. Only the newest few are kept."""
        if program := self._programs.get(key):
            return program
        with building:
            program = self._programs[key] = self._programs.get(key) or self.device.build(describe())
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            return program

    def random_keys(self, steps: Array) -> Array:
        return counter.mix(counter.mix(steps.astype(np.uint32)) + _key(self.seed))

    @contextmanager
    def changing(self) -> Iterator[None]:
        locks = self._own_locks
        if not locks.changing.acquire(blocking=False):
            raise AdamasError(
                "A callback may set weights and the learning rate, but not train, freeze or move the model."
                if locks.changer == threading.get_ident()
                else "Another call is changing this model's weights. Wait for it, or work on a copy."
            )
        try:
            locks.changer = threading.get_ident()
            yield
        finally:
            self.has_all_moments = True
            self.renew_version()
            locks.changer = None
            locks.changing.release()

    def _adjusting(self) -> AbstractContextManager[None]:
        """Like `changing`, for what a callback may do in the middle of a fit."""
        return nullcontext() if self._own_locks.changer == threading.get_ident() else self.changing()

    @property
    def learning_rate(self) -> float | None:
        return None if self.optimizer is None else self._scheduled_rate() * self.progress.rate_scale

    def _scheduled_rate(self) -> float:
        assert self.optimizer is not None
        return float(self.optimizer.learning_rates(np.array([self.progress.optimizer_step]))[0])

    def set_learning_rate(self, given: object) -> None:
        rate = number("learning_rate", given, 0)
        with self._adjusting(), self.whole:
            if self.optimizer is None:
                raise AdamasError(f"This model has no optimizer yet. Give fit one, such as Adam({rate}).")
            if not (scheduled := self._scheduled_rate()) or not (scale := rate / scheduled) < 3.4e38:
                raise AdamasError(
                    f"The optimizer's own learning rate is {scheduled:g} at this step, "
                    f"and cannot be scaled to {rate:g}. Give it a larger one."
                )
            self.progress = replace(self.progress, rate_scale=scale)

    def set_frozen(self, names: Sequence[str], is_frozen: bool) -> None:
        layers = list(dict.fromkeys(layer.name for layer in self.network.layers))
        if unknown := [name for name in names if name not in layers]:
            raise AdamasError(f"There is no layer {unknown[0]!r}. The layers are {', '.join(layers)}.")
        with self.changing(), self.whole:
            frozen = self.network.frozen
            self.network = replace(
                self.network, frozen=frozen.union(names) if is_frozen else frozen.difference(names)
            )

    def get_weights(self) -> list[Array]:
        names = (name_of(weight.value) for weight in self.network.visible)
        return list(self.copies({name: self.weights[name] for name in names}).values())

    def write_weights(self, arrays: Mapping[str, Array]) -> None:
        """Arrays that are known to fit, by their names in `weights`."""
        with self._adjusting(), self.writing():
            for name, array in arrays.items():
                self.device.write(self.weights[name], array)

    def set_weights(self, given: Sequence[object]) -> None:
        weights = self.network.visible
        if not isinstance(given, Sequence) or len(given) != len(weights):
            got = f"{len(given)}" if isinstance(given, Sequence) else f"a {type(given).__name__}"
            names = ", ".join(f"{weight.name} {weight.value.shape}" for weight in weights)
            raise AdamasError(
                f"Expected a list of {len(weights)} arrays, but got {got}. In order, they are: {names}."
            )
        arrays = [numeric(weight.name, array) for weight, array in zip(weights, given, strict=True)]
        faults = [
            f"{weight.name} must have shape {weight.value.shape}, but has {array.shape}."
            if array.shape != weight.value.shape
            else f"{weight.name} holds a value that is not finite in float32."
            for weight, array in zip(weights, arrays, strict=True)
            if array.shape != weight.value.shape or not is_finite(array)
        ]
        if faults:
            raise AdamasError(" ".join(faults))
        named = {name_of(w.value): array for w, array in zip(weights, arrays, strict=True)}
        self.write_weights(named | self._masses(named))

    def _masses(self, named: Mapping[str, Array]) -> dict[str, Array]:
        """How much training the running statistics in `named` stand for, where they are new."""
        masses = {}
        for norm in self.network.batch_norms:
            mean, variance, mass = map(name_of, norm.inputs[3:6])
            old = self.copies({name: self.weights[name] for name in (mean, variance) if name in named})
            if not all(np.array_equal(named[name], array) for name, array in old.items()):
                is_untrained = not np.any(named.get(mean, 0)) and np.all(named.get(variance, 1) == 1)
                masses[mass] = np.full(norm.shape[-1], 0 if is_untrained else SETTLED, np.float32)
        return masses
