"""The native loop that every worker runs, and the tables that it reads.

A run is a sequence of *tickets*: each task of each step, in order. A worker takes the next ticket once all
the tickets of earlier stages are done. There is no barrier to which all must come, so workers can join late,
sleep or be preempted, and any number of them gives the same result.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from adamas.kernels.cpu.native import BIG, Native
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Builder, Expr, View

_SPINS = 1000
_YIELDS = 200


class Job(IntEnum):
    """The fields of one run. The two counters have cache lines of their own."""

    NEXT = 0
    DONE = 16
    TICKETS = 32
    TASKS = 33
    ROWS = 34
    BATCH = 35
    YIELD = 36
    """The address of a C function that lets another thread run."""
    SLEEP = 37
    SLEEP_ARGUMENT = 38
    CLOCK_STRIDE = 39
    """The length of each worker's row of ticks, or 0 to time nothing. The last entry times the whole run."""
    BASES = 40
    """From here on, the addresses to which arguments are relative."""


class Task(IntEnum):
    READY = 0
    """How many of the step's tasks lie in earlier stages."""
    FIRST_CALL = 1
    STOP_CALL = 2
    FIRST_BLOCK_CALL = 3
    """Calls from here run for each block of the task's rows; those before run once."""
    NUMBER = 4
    FIRST_ROW = 5
    STOP_ROW = 6
    BLOCK_ROWS = 7


class Call(IntEnum):
    FUNCTION = 0
    FIRST_ARGUMENT = 1
    ARGUMENTS = 2
    FIRST_TIME = 3
    TIME_STEP = 4
    TIMES = 5
    """Of the loop over time that this call ends."""
    LOOP_CALLS = 6
    """In that loop."""


class Argument(IntEnum):
    """An address is a base, plus an offset, plus the other fields each times its own counter."""

    BASE = 0
    OFFSET = 1
    PER_STEP = 2
    PER_WORKER = 3
    PER_TASK = 4
    PER_ROW = 5


SCALARS = 4
"""Every kernel starts with (rows, first row, task number, time)."""


def clear(lanes: int) -> Builder:
    """The kernel that zeroes partial sums."""
    k = Builder()
    *_, count = (k.scalar(0, BIG) for _ in range(SCALARS + 1))
    sums = View(k.buffer("float32"), (1,))
    for vector in k.range(count // lanes):
        k.store(sums[vector * lanes], k.literal(0, lanes=lanes))
    for rest in k.range(count % lanes):
        k.store(sums[count - 1 - rest], k.literal(0))
    return k


def work(*, x86: bool) -> Builder:
    return _Worker(x86).k


class _Worker:
    """Its arguments are (worker, job, tasks, calls, arguments, notes, ticks)."""

    def __init__(self, x86: bool) -> None:
        k = self.k = Native()
        self.worker = k.scalar(0, BIG)
        widths = (1, len(Task), len(Call), len(Argument), 1, 1)
        self.job, self.tasks, self.calls, self.arguments, self.notes, self.ticks = (
            View(k.buffer("int64", aliased=True), (width, 1) if width > 1 else (1,)) for width in widths
        )
        stride = k.load(self.job[Job.CLOCK_STRIDE])
        with k.flushing_denormals(x86=x86), self._timed(k.index(stride * (k.number(self.worker) + 1)) - 1):
            self._take_tickets()

    def _take_tickets(self) -> None:
        k, job = self.k, self.job
        tickets, tasks = k.load(job[Job.TICKETS]), k.load(job[Job.TASKS])
        going, idle = k.variable(k.literal(1, "bool")), k.variable(k.literal(0, "int64"))
        with k.repeat_while(going):
            ticket, done = k.atomic_load(job[Job.NEXT]), k.atomic_load(job[Job.DONE])
            idle.set(idle.get() + 1)
            with k.when(ticket < tickets):
                step = ticket / tasks
                task = k.index(ticket - step * tasks)
                with k.when(done >= step * tasks + k.load(self.tasks[task, Task.READY])):
                    idle.set(k.literal(0, "int64"))
                    with k.when(k.swap(job[Job.NEXT], ticket, ticket + 1)):
                        self._run_task(step, task)
                        k.do("atomic_add", job[Job.DONE], k.literal(1, "int64"))
            # Helpers leave when no ticket is left to take. The caller stays until the last is done.
            going.set(k.select(k.number(self.worker) > 0, ticket, done) < tickets)
            with k.when(going.get()):
                self._wait(idle.get())

    def _wait(self, idle: Expr) -> None:
        k = self.k
        with k.when(idle > 0):
            k.do("pause")
        with k.when(idle > _SPINS):
            function = k.select(
                idle > _SPINS + _YIELDS, k.load(self.job[Job.SLEEP]), k.load(self.job[Job.YIELD])
            )
            k.call(function, k.load(self.job[Job.SLEEP_ARGUMENT]))

    def _run_task(self, step: Expr, task: Index) -> None:
        k = self.k
        field = {name: k.read(self.tasks[task, name]) for name in Task}
        batch = k.load(self.job[Job.BATCH])
        rows = minimum(k.index(k.load(self.job[Job.ROWS]) - step * batch), k.index(batch))
        number = k.number(field[Task.NUMBER])
        self._run_calls(field[Task.FIRST_CALL], field[Task.FIRST_BLOCK_CALL], step, number, Index(0), rows)

        stop = minimum(field[Task.STOP_ROW], rows)
        row = k.variable(k.number(field[Task.FIRST_ROW]))
        more = k.variable(row.get() < k.number(stop))
        with k.repeat_while(more):
            first = k.index(row.get())
            count = minimum(stop - first, field[Task.BLOCK_ROWS])
            self._run_calls(field[Task.FIRST_BLOCK_CALL], field[Task.STOP_CALL], step, number, first, count)
            row.set(k.number(first + count))
            more.set(row.get() < k.number(stop))

    def _run_calls(
        self, first: Index, stop: Index, step: Expr, number: Expr, row: Index, rows: Index
    ) -> None:
        k, notes = self.k, self.notes
        counters = {
            Argument.PER_STEP: step,
            Argument.PER_WORKER: k.number(self.worker),
            Argument.PER_TASK: number,
            Argument.PER_ROW: k.number(row),
        }
        for place, scalar in enumerate((k.number(rows), k.number(row), number)):
            k.store(notes[place], scalar)
        stride = k.load(self.job[Job.CLOCK_STRIDE])
        for call, turn in self._calls_in_order(first, stop):
            time = k.load(self.calls[call, Call.FIRST_TIME]) + turn * k.load(self.calls[call, Call.TIME_STEP])
            k.store(notes[SCALARS - 1], time)
            start = k.read(self.calls[call, Call.FIRST_ARGUMENT])
            for slot in k.range(k.read(self.calls[call, Call.ARGUMENTS])):
                base = k.load(self.job[k.read(self.arguments[start + slot, Argument.BASE]) + Job.BASES])
                address = base + k.load(self.arguments[start + slot, Argument.OFFSET])
                for name, counter in counters.items():
                    address = address + counter * k.load(self.arguments[start + slot, name])
                k.store(notes[slot + SCALARS], address)
            with self._timed(k.index(stride * counters[Argument.PER_WORKER]) + call):
                k.call(k.load(self.calls[call, Call.FUNCTION]), k.address(notes[0]))

    def _calls_in_order(self, first: Index, stop: Index) -> Iterator[tuple[Index, Expr]]:
        """Each call, and how many turns of its loop over time are done."""
        k = self.k
        call, turn = k.variable(k.number(first)), k.variable(k.literal(0, "int64"))
        more = k.variable(call.get() < k.number(stop))
        with k.repeat_while(more):
            yield (now := k.index(call.get(), 0, BIG)), turn.get()
            call.set(call.get() + 1)
            times = k.load(self.calls[now, Call.TIMES])
            with k.when(times > 0):
                again = turn.get() + 1 < times
                turn.set(k.select(again, turn.get() + 1, 0))
                call.set(call.get() - k.select(again, k.load(self.calls[now, Call.LOOP_CALLS]), 0))
            more.set(call.get() < k.number(stop))

    @contextmanager
    def _timed(self, column: Index) -> Iterator[None]:
        k = self.k
        wanted = k.load(self.job[Job.CLOCK_STRIDE]) > 0
        with k.when(wanted):
            k.add_to(self.ticks[column], 0 - k.emit("clock", (), "int64", 1))
        yield
        with k.when(wanted):
            k.add_to(self.ticks[column], k.emit("clock", (), "int64", 1))
