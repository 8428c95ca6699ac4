"""The native function that runs one task of a plan, and the layout of the tables that it reads.

A run repeats the plan's tasks once for each batch of rows, and the scheduler numbers them all in order. A
task is a list of kernel calls. For each call, this function works out the addresses of the kernel's buffers,
which depend on the step, the worker, the task and the block of rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from adamas.compiler.plan import Arena
from adamas.kernels.cpu.native import BIG, Native
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Builder, Expr, View

SCALARS = 4
"""The number of integers that come before a kernel's buffers: rows, first row, task number and time."""
BASE_OF_ARENA = {arena: number for number, arena in enumerate(Arena, 1)}
"""Indices in a run's list of base addresses. The first entry is 0, for arguments that are plain numbers."""
FIRST_ARRAY_BASE = 1 + len(Arena)


class Header(IntEnum):
    """The words that describe one run, which the scheduler passes to every task."""

    ROWS = 0
    BATCH = 1
    TASKS_PER_STEP = 2
    FIRST_STAGE = 3
    """The number of tasks in the first stage."""
    TASKS = 4
    """The address of the table of tasks. The next two are those of the other tables."""
    CALLS = 5
    ARGUMENTS = 6
    BASES = 7
    """The address of a list of base addresses, one for each arena and array."""
    FRAMES = 8
    """The address of a matrix with a row for each worker, in which it assembles a kernel's arguments."""
    FRAME_BYTES = 9
    TICKS = 10
    """The address of a matrix of `TickField` with a row for each worker, or 0 to time nothing."""
    TICK_BYTES = 11


class TaskField(IntEnum):
    NEXT_STAGE = 0
    """The number of tasks in the next stage. The first stage follows the last."""
    FIRST_CALL = 1
    STOP_CALL = 2
    FIRST_BLOCK_CALL = 3
    """Calls from this one on run for each block of the task's rows. Those before it run once."""
    NUMBER = 4
    """The task's number within its kernel or its row loop."""
    FIRST_ROW = 5
    STOP_ROW = 6
    BLOCK_ROWS = 7
    FIXED_ROWS = 8
    """The rows of a row loop that has a number of its own, or 0 if it has the step's."""


class CallField(IntEnum):
    FUNCTION = 0
    FIRST_ARGUMENT = 1
    ARGUMENTS = 2
    FIRST_TIME = 3
    TIME_STEP = 4
    TIMES = 5
    """If this call ends a loop over time, the number of that loop's iterations, and otherwise 0."""
    LOOP_CALLS = 6
    """The number of calls in that loop."""


class ArgumentField(IntEnum):
    """An argument is a base address, plus an offset, plus each other field times its counter."""

    BASE = 0
    OFFSET = 1
    PER_STEP = 2
    PER_WORKER = 3
    PER_TASK = 4
    PER_ROW = 5


class TickField(IntEnum):
    """A worker's readings of the processor's cycle counter."""

    FIRST = 0
    LAST = 1
    CALLS = 2
    """The start of a total for each call."""


def clear_sums(lanes: int) -> Builder:
    """Generate the kernel that zeroes partial sums. It takes the number of floats before their buffer."""
    k = Builder()
    *_, count = (k.scalar(0, BIG) for _ in range(SCALARS + 1))
    sums = View(k.buffer("float32"), (1,))
    for vector in k.range(count // lanes):
        k.store(sums[vector * lanes], k.literal(0, lanes=lanes))
    for rest in k.range(count % lanes):
        k.store(sums[count - 1 - rest], k.literal(0))
    return k


def run_task() -> Builder:
    """Generate `run_task(header, number, worker)`, which is a task function for the scheduler."""
    return _Generator().k


class _Generator:
    def __init__(self) -> None:
        k = self.k = Native()
        address, number, self.worker = (k.argument() for _ in range(3))
        words = k.memory(address)
        header = self.header = {field: k.load(words[field]) for field in Header}
        self.calls = self._table(Header.CALLS, len(CallField))
        self.arguments = self._table(Header.ARGUMENTS, len(ArgumentField))
        self.bases = k.memory(header[Header.BASES])
        self.frame = k.memory(header[Header.FRAMES] + self.worker * header[Header.FRAME_BYTES])
        self.ticks = k.memory(header[Header.TICKS] + self.worker * header[Header.TICK_BYTES])

        self.step = number / header[Header.TASKS_PER_STEP]
        tasks = self._table(Header.TASKS, len(TaskField))
        row = k.index(number - self.step * header[Header.TASKS_PER_STEP])
        self.task = {field: k.read(tasks[row, field]) for field in TaskField}
        self._run_task()
        k.returns(k.number(self.task[TaskField.NEXT_STAGE]))

    def _table(self, field: Header, width: int) -> View:
        return View(self.k.memory(self.header[field]).buffer, (width, 1))

    def _run_task(self) -> None:
        k, task, batch = self.k, self.task, self.header[Header.BATCH]
        step_rows = minimum(k.index(self.header[Header.ROWS] - self.step * batch), k.index(batch))
        fixed_rows = k.number(task[TaskField.FIXED_ROWS])
        rows = k.index(k.select(fixed_rows > 0, fixed_rows, k.number(step_rows)))
        self._run_calls(task[TaskField.FIRST_CALL], task[TaskField.FIRST_BLOCK_CALL], Index(0), rows)

        stop = minimum(task[TaskField.STOP_ROW], rows)
        row = k.variable(k.number(task[TaskField.FIRST_ROW]))
        with k.loop_while(lambda: row.get() < k.number(stop)):
            first = k.index(row.get())
            count = minimum(stop - first, task[TaskField.BLOCK_ROWS])
            self._run_calls(task[TaskField.FIRST_BLOCK_CALL], task[TaskField.STOP_CALL], first, count)
            row.set(k.number(first + count))

    def _run_calls(self, first_call: Index, stop_call: Index, first_row: Index, rows: Index) -> None:
        k, calls, arguments, frame = self.k, self.calls, self.arguments, self.frame
        task_number = k.number(self.task[TaskField.NUMBER])
        counters = {
            ArgumentField.PER_STEP: self.step,
            ArgumentField.PER_WORKER: self.worker,
            ArgumentField.PER_TASK: task_number,
            ArgumentField.PER_ROW: k.number(first_row),
        }
        for place, scalar in enumerate((rows, first_row, task_number)):
            k.write(frame[place], scalar)
        for call, iteration in self._calls_in_order(first_call, stop_call):
            time = k.load(calls[call, CallField.FIRST_TIME])
            k.store(frame[SCALARS - 1], time + iteration * k.load(calls[call, CallField.TIME_STEP]))
            first_argument = k.read(calls[call, CallField.FIRST_ARGUMENT])
            for slot in k.range(k.read(calls[call, CallField.ARGUMENTS])):
                argument = first_argument + slot
                address = k.load(self.bases[k.read(arguments[argument, ArgumentField.BASE])])
                address += k.load(arguments[argument, ArgumentField.OFFSET])
                for field, counter in counters.items():
                    address += counter * k.load(arguments[argument, field])
                k.store(frame[slot + SCALARS], address)
            with self._timed(call):
                k.call(k.load(calls[call, CallField.FUNCTION]), k.address(frame[0]))

    def _calls_in_order(self, first: Index, stop: Index) -> Iterator[tuple[Index, Expr]]:
        """Emit a loop that yields each call, with the iteration of the loop over time that it is in."""
        k = self.k
        position, iteration = k.variable(k.number(first)), k.variable(k.word(0))
        with k.loop_while(lambda: position.get() < k.number(stop)):
            call = k.index(position.get(), 0, BIG)
            yield call, iteration.get()
            position.set(position.get() + 1)
            times = k.load(self.calls[call, CallField.TIMES])
            with k.when(times > 0):
                repeats = iteration.get() + 1 < times
                iteration.set(k.select(repeats, iteration.get() + 1, 0))
                loop_calls = k.load(self.calls[call, CallField.LOOP_CALLS])
                position.set(position.get() - k.select(repeats, loop_calls, 0))

    @contextmanager
    def _timed(self, call: Index) -> Iterator[None]:
        k, ticks = self.k, self.ticks
        is_profiling = k.differ(self.header[Header.TICKS], 0)
        with k.when(is_profiling):
            now, first = k.emit("clock", (), "int64", 1), k.load(ticks[TickField.FIRST])
            k.store(ticks[TickField.FIRST], k.select(k.same(first, 0), now, first))
            k.add_to(ticks[call + TickField.CALLS], 0 - now)
        yield
        with k.when(is_profiling):
            now = k.emit("clock", (), "int64", 1)
            k.store(ticks[TickField.LAST], now)
            k.add_to(ticks[call + TickField.CALLS], now)
