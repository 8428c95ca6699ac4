"""The native function that runs one task of a plan, and the layout of the tables that it reads.

A run repeats the plan's tasks once for each batch of rows, and the scheduler numbers them all in order. A
task is a list of kernel calls. For each call, this function works out the addresses of the kernel's buffers,
which depend on the step, the worker, the task and the block of rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from adamas.compiler.plan import Arena
from adamas.kernels.cpu.native import BIG, Native, Word
from adamas.kernels.language import Builder, Expr, View

SCALARS = 4
"""The number of integers that come before a kernel's buffers: rows, first row, task number and time."""
BASE_OF_ARENA = {arena: number for number, arena in enumerate(Arena, 1)}
"""Indices in a run's list of base addresses. The first entry is 0, for arguments that are plain numbers."""
FIRST_ARRAY_BASE = 1 + len(Arena)


class Header(NamedTuple):
    """The description of one run, which the scheduler passes to every task."""

    rows: Word
    batch: Word
    tasks_per_step: Word
    first_stage: Word
    """The number of tasks in the first stage."""
    tasks: Word
    """The address of an array of `PlanTask`. The next two are arrays of `KernelCall` and `CallArgument`."""
    calls: Word
    arguments: Word
    bases: Word
    """The address of a list of base addresses, one for each arena and array."""
    frames: Word
    """The address of a matrix with a row for each worker, in which it assembles a kernel's arguments."""
    frame_bytes: Word
    ticks: Word = 0
    """0, or the address of a matrix of readings of the cycle counter. A worker's row has its first reading,
    its last, and a total for each call."""
    tick_bytes: Word = 0


class PlanTask(NamedTuple):
    first_call: Word
    first_block_call: Word
    """Calls from this one on run for each block of the task's rows. Those before it run once."""
    stop_call: Word
    number: Word
    """The task's number within its kernel or its row loop."""
    first_row: Word = 0
    stop_row: Word = 0
    block_rows: Word = 0
    fixed_rows: Word = 0
    """The rows of a row loop that has a number of its own, or 0 if it has the step's."""
    next_stage: Word = 0
    """The number of tasks in the next stage. The first stage follows the last."""


class KernelCall(NamedTuple):
    function: Word
    first_argument: Word
    arguments: Word
    first_time: Word = 0
    time_step: Word = 0
    times: Word = 0
    """If this call ends a loop over time, the number of that loop's iterations."""
    loop_calls: Word = 0
    """The number of calls in that loop."""


class CallArgument(NamedTuple):
    """An offset, plus a base address, plus each other field times its counter."""

    offset: Word
    base: Word = 0
    per_step: Word = 0
    per_worker: Word = 0
    per_task: Word = 0
    per_row: Word = 0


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


def run_steps(
    k: Native, address: Expr, rows: Expr, run_job: Expr, task: Expr, pool: Expr, threads: Expr
) -> None:
    """Emit a call of the scheduler's `run_job`, to take `rows` rows through the header at `address`."""
    header, steps = k.load_record(Header, address), k.variable(k.word(1))
    k.store(k.places(Header, address).rows, rows)
    with k.when(rows > header.batch):  # A division takes a noticeable part of the smallest prediction.
        steps.set((rows + header.batch - 1) / header.batch)
    k.call(run_job, pool, task, address, steps.get() * header.tasks_per_step, header.first_stage, threads)


def run_task() -> Builder:
    """Generate `run_task(header, number, worker)`, which is a task function for the scheduler."""
    k = Native()
    address, number, worker = (k.argument() for _ in range(3))
    header = k.load_record(Header, address)
    step = number / header.tasks_per_step
    task = k.load_record(PlanTask, header.tasks, number - step * header.tasks_per_step)
    frame = k.memory(header.frames + worker * header.frame_bytes)

    def run_calls(first_call: Expr, stop_call: Expr, first_row: Expr, rows: Expr) -> None:
        position, iteration = k.variable(first_call), k.variable(k.word(0))
        with k.loop_while(lambda: position.get() < stop_call):
            call = k.load_record(KernelCall, header.calls, position.get())
            time = call.first_time + iteration.get() * call.time_step
            for place, scalar in enumerate((rows, first_row, task.number, time)):
                k.store(frame[place], scalar)
            for slot in k.each(call.arguments):
                a = k.load_record(CallArgument, header.arguments, call.first_argument + slot)
                moved = (
                    step * a.per_step
                    + worker * a.per_worker
                    + task.number * a.per_task
                    + first_row * a.per_row
                )
                k.store(frame[k.index(slot) + SCALARS], k.peek(header.bases + 8 * a.base) + a.offset + moved)
            with _timed(k, header, worker, position.get()):
                k.call(call.function, k.address(frame[0]))
            position.set(position.get() + 1)
            with k.when(call.times > 0):
                repeats = iteration.get() + 1 < call.times
                iteration.set(k.select(repeats, iteration.get() + 1, 0))
                position.set(position.get() - k.select(repeats, call.loop_calls, 0))

    rows = k.select(
        task.fixed_rows > 0, task.fixed_rows, k.least(header.rows - step * header.batch, header.batch)
    )
    run_calls(task.first_call, task.first_block_call, k.word(0), rows)
    row, stop = k.variable(task.first_row), k.least(task.stop_row, rows)
    with k.loop_while(lambda: row.get() < stop):
        run_calls(
            task.first_block_call, task.stop_call, row.get(), k.least(stop - row.get(), task.block_rows)
        )
        row.set(row.get() + task.block_rows)
    k.returns(task.next_stage)
    return k


@contextmanager
def _timed(k: Native, header: Header, worker: Expr, call: Expr) -> Iterator[None]:
    ticks, is_profiling = k.memory(header.ticks + worker * header.tick_bytes), k.differ(header.ticks, 0)
    first, last, total = ticks[0], ticks[1], ticks[k.index(call) + 2]
    with k.when(is_profiling):
        now = k.emit("clock", (), "int64", 1)
        k.store(first, k.select(k.same(k.load(first), 0), now, k.load(first)))
        k.add_to(total, 0 - now)
    yield
    with k.when(is_profiling):
        k.store(last, now := k.emit("clock", (), "int64", 1))
        k.add_to(total, now)
