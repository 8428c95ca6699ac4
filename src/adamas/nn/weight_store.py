"""The device, the version and the locks of weights that change together.

Each weight owns its array, and its store knows it only weakly. Models that share a weight have all their
weights in one store, so one lock and one clock serve them all, and a dropped model still frees its own.

Training updates weights in place, while other threads may be predicting. A reader *pins* the current version,
which copies nothing. A writer that finds pinned readers first moves them to a copy. So a writer waits for at
most one run of a program, no lock is held while a user's code runs, and one thread never pays for a copy.
"""

import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from adamas.devices.base import Array, Device, Memory
from adamas.errors import AdamasError
from adamas.graph.value import CAPTURE

VERSIONS = itertools.count()
"""No two stores share a version, so a program can serve several."""
_all_stores: "weakref.WeakSet[WeightStore]" = weakref.WeakSet()


def upload(device: Device, array: Array, dtype: str = "float32") -> Memory:
    """Return a copy of `array` on the device."""
    memory = device.zeros_of_type(array.shape, dtype)
    device.write(memory, array)
    return memory


def refuse_while_tracing() -> None:
    """Refuse a call that changes weights at once, in a function under `jit` or `grad`."""
    if CAPTURE.get() is not None:
        raise AdamasError(
            "This would change the model once, while the function is traced, and not at each call. Under "
            "jit, use trainer.minimize, or assign to each of model.weights."
        )


class Stored:
    """What a store knows of a `Weight`."""

    __slots__ = ("__weakref__", "_dtype", "memory", "store")

    _dtype: str
    """The type of its elements. Only the variables of a front end, such as Keras's, are not float32."""
    memory: Memory
    """Its array on the device, for the library's own use under the store's locks."""
    store: "WeightStore"


Copies = Mapping[Any, Memory]
"""A copy of each of a store's weights."""


def owners_of(weights: Collection[Stored]) -> list[Any]:
    """Return the `ModelState` of each model that has any of these weights."""
    owners = (owner for store in dict.fromkeys(weight.store for weight in weights) for owner in store.owners)
    return [owner for owner in owners if not owner.index_of.keys().isdisjoint(weights)]


class Pin:
    """One version of a store's weights, which stays readable for as long as this object lives."""

    def __init__(self, copies: Copies, version: int | None) -> None:
        self.copies = copies
        """What to read in place of the weights' own memory, once a writer has come. Use it in `reading`."""
        self.version = version
        """None for weights that this thread has not finished writing, as a signal handler may find them."""
        self._is_copy = False
        self._in_use = threading.RLock()

    def reading(self) -> AbstractContextManager[object]:
        """Keep writers from overwriting this version during the block."""
        # Taking the lock to read a copy could starve the writer that waits for it in `move_to`.
        return nullcontext() if self._is_copy else self._in_use

    def move_to(self, copies: Copies) -> None:
        """Read these copies from now on. Return when nothing is reading the originals."""
        self.copies = copies
        self._is_copy = True
        with self._in_use:
            pass


class _Locks:
    """The locks and the readers of one store."""

    def __init__(self) -> None:
        self.reservation: dict[str, tuple[int, object]] = {}
        """The thread and the call that may change the weights.

        This is not a `Lock`, which would stay taken if Ctrl-C came just after `acquire`.
        """
        self.write = threading.RLock()
        self.write_queue = threading.RLock()
        self.guard = threading.RLock()
        """Guards the fields below."""
        self.changed = threading.Condition(self.guard)
        self.pins: set[weakref.ref[Pin]] = set()
        self.writer: int | None = None
        """The thread that is writing."""
        self.has_contention = False
        self.previous: tuple[Copies, int] | None = None
        """During a write, a copy of the version before it, if readers are likely to need one."""

    def release(self, call: object) -> None:
        """End the reservation, if it is this call's."""
        if self.reservation.get("owner", (0, None))[1] is call:
            self.reservation.clear()


class _WeakMembers:
    """A weak set that keeps its order, and that one thread may go through while another adds to it."""

    def __init__(self) -> None:
        self._references: dict[weakref.ref[Any], None] = {}

    def add(self, member: object) -> None:
        self._references[weakref.ref(member, self._references.pop)] = None

    def __iter__(self) -> Iterator[Any]:
        members = (reference() for reference in self._references.copy())
        return (member for member in members if member is not None)


class WeightStore:
    """Guards the weights of one model or of several that share some, or an optimizer's moments."""

    def __init__(self, device: Device, *, needs_locks: bool = True, writers_wait: bool = False) -> None:
        """Moments need no locks, since they are only touched under the locks of their weights.

        A thread that writes while another does is refused, unless `writers_wait`.
        """
        self.device = device
        self.needs_locks, self._writers_wait = needs_locks, writers_wait
        self.serial = next(VERSIONS)
        """A step that writes several stores locks them in this order."""
        self.revision = 0
        """Changes when the steps that were traced on these weights must be traced again."""
        self.clock = np.array([next(VERSIONS)], np.int64)
        """The version, where generated code can read and advance it."""
        self.readable_clock = self.clock.copy()
        """The same, or -1 while generated code must leave the call to Python, as it must during a write."""
        self.allows_fast_path = True
        self._weights = _WeakMembers()
        self.owners = _WeakMembers()
        """The states of the models whose weights these are."""
        self._locks = _Locks()
        _all_stores.add(self)

    @property
    def version(self) -> int:
        return self.clock.item()

    def renew_version(self) -> None:
        """Make everything that was derived from the weights stale."""
        version = self.clock[0] = next(VERSIONS)
        self.readable_clock[0] = version if self.allows_fast_path and self._locks.writer is None else -1

    def add(self, weight: Stored, memory: Memory) -> None:
        """Take in a weight, with its array on this store's device."""
        with self.locked():
            weight.store, weight.memory = self, memory
            self._weights.add(weight)

    @property
    def size(self) -> int:
        """How many numbers its weights hold."""
        return sum(math.prod(weight.memory.shape) for weight in self._weights)

    def moved_to(self, device: Device, arrays: Mapping[Any, Array] | None = None) -> "WeightStore":
        """Move the weights to a new store, and return it. If the device is lost, move those in `arrays`."""
        successor = WeightStore(device, needs_locks=self.needs_locks, writers_wait=self._writers_wait)
        self.hand_over(successor, arrays)
        return successor

    def hand_over(self, successor: "WeightStore", arrays: Mapping[Any, Array] | None = None) -> None:
        """Give the weights new memory in another store. Calls that are under way go on with the old."""
        with self.locked(), successor.locked():
            read = arrays.__getitem__ if arrays else lambda weight: self.device.read(weight.memory)
            moving = [weight for weight in self._weights if not arrays or weight in arrays]
            uploaded = {weight: upload(successor.device, read(weight), weight._dtype) for weight in moving}
            for weight, memory in uploaded.items():
                successor.add(weight, memory)
            self._weights = _WeakMembers()
            successor.allows_fast_path &= self.allows_fast_path
            self.allows_fast_path = False
            self.revision += 1
            self.renew_version()
            successor.renew_version()

    def read(self, weights: Iterable[Stored]) -> list[Array]:
        """Return host copies of these weights, from one version."""
        with self.locked():
            return [weight.store.device.read(weight.memory).copy() for weight in weights]

    def write(self, arrays: Mapping[Any, Array]) -> None:
        """Overwrite these weights. The caller has checked the arrays' shapes."""
        with self.writing():
            for weight, array in arrays.items():
                self.device.write(weight.memory, array)

    def _reserve(self, call: object, *, reentrant: bool) -> None:
        """Reserve the weights for this call, unless it is `reentrant` and its thread has them already."""
        refuse_while_tracing()
        thread = threading.get_ident()
        owner, owners_call = self._locks.reservation.setdefault("owner", (thread, call))
        if owner != thread:
            raise AdamasError(
                "Another call is changing this model's weights, or those of a model that it shares weights "
                "with. Wait for it, or work on a copy."
            )
        if owners_call is not call and not reentrant:
            raise AdamasError(
                "A callback may set weights and the learning rate, but not train, freeze or move the model."
            )

    @contextmanager
    def exclusive(self, *, reentrant: bool = False) -> Iterator[None]:
        """Reserve the weights for a whole call that changes them, such as `fit`. Refuse if another has.

        What a callback may do in the middle of a fit is `reentrant`.
        """
        locks, call = self._locks, object()
        try:
            self._reserve(call, reentrant=reentrant)
            yield
        finally:
            locks.release(call)

    def locked(self) -> AbstractContextManager[object]:
        """Return the write lock, under which the weights and the training state belong to one step."""
        locks = self._locks
        if not locks.write._is_owned():  # type: ignore[attr-defined]
            # Python's locks are not fair. A thread that is already waiting holds the queue, and goes first.
            with locks.write_queue, locks.write:
                pass
        return locks.write

    def pin(self) -> Pin:
        """Pin the newest complete version."""
        locks = self._locks
        with locks.guard:
            while locks.writer is not None:
                locks.has_contention = True
                if locks.previous:
                    return Pin(*locks.previous)
                if locks.writer == threading.get_ident():
                    return Pin({}, None)
                locks.changed.wait()
            pin = Pin({}, None)
            locks.pins.add(weakref.ref(pin, locks.pins.discard))
            pin.version = self.version  # Until the pin was added, a native call could still write.
            return pin

    def idle_guards(self) -> list[tuple[Callable[[], object], object]]:
        """Return C functions, and what each returns in turn if no call is using the weights.

        Native code that has found so may write the weights without a lock, for as long as it keeps the GIL.
        """
        locks = self._locks
        return [
            (partial(getattr, self, "_locks"), locks),
            (partial(bool, locks.reservation), False),
            (partial(bool, locks.pins), False),
            (partial(locks.write.acquire, False), True),
            (locks.write.release, None),
        ]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wrap every write to the memory. The outermost block ends with a new version."""
        locks, call = self._locks, object()
        if locks.writer == threading.get_ident():
            yield
            return
        try:
            if not self._writers_wait:
                self._reserve(call, reentrant=True)
            with self.locked():
                try:
                    self._begin_write()
                    yield
                finally:
                    self._end_write()
        finally:
            locks.release(call)

    def _begin_write(self) -> None:
        """Move any readers to a copy, and turn generated code away."""
        locks = self._locks
        with locks.guard:
            locks.writer = threading.get_ident()
            needs_copy = locks.pins or locks.has_contention
        if needs_copy:
            copies = {w: upload(self.device, self.device.read(w.memory), w._dtype) for w in self._weights}
            for reference in list(locks.pins):
                if pin := reference():
                    pin.move_to(copies)
            with locks.guard:
                locks.pins.clear()
                locks.has_contention = False
                locks.previous = copies, self.version
                locks.changed.notify_all()
        self.readable_clock[0] = -1

    def _end_write(self) -> None:
        locks = self._locks
        with locks.guard:
            locks.writer = None
            locks.previous = None
            self.renew_version()
            if locks.has_contention:
                locks.changed.notify_all()


def _renew_locks() -> None:
    """Give a child of fork new locks, since the threads that held its parent's are gone."""
    for store in _all_stores:
        store._locks = _Locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
