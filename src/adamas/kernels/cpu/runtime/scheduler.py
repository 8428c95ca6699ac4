"""The CPU's scheduler, which shares a job's tasks between the calling thread and the pool's helper threads.

A *job* is a run of a plan, or one op on tensors. Its tasks are numbered from 0, and grouped into *stages*: a
task starts only when all tasks of earlier stages are done. A task is the native call
`function(arguments, number, worker)`, which returns the number of tasks in the stage after its own. The
calling thread is worker 0.

A worker claims a task by taking the next *ticket* from a counter. There is no barrier at which all must
arrive, so a helper that is late or preempted holds up only the task that it has, and any number of workers
gives the same result. Tickets count on from one job to the next, so a stale ticket can never be claimed, and
a helper that holds no ticket reads nothing but the pool's own memory. A job's memory may therefore be freed
as soon as its last task is done.

The helpers serve one job at a time. Any other calling thread works alone until they are free.
"""

from collections.abc import Callable
from enum import IntEnum

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Builder, Expr

# During a job, a worker that has no task spins, then yields its core, and then naps.
_SPINS = 1000
_YIELDS = 1000
# Waking a thread takes longer than a small job, so after a job a helper watches for the next one for some
# hundreds of microseconds. It yields often, in case the calling thread needs its core.
_SPINS_BETWEEN_JOBS = 8192
_SPINS_PER_YIELD = 32
_IN_ORDER = -1


class Pool(IntEnum):
    """The words of the pool's state. Each group has cache lines of its own."""

    NEXT = 0
    """The next ticket to be taken."""
    READY = 1
    """The ticket after the last one that may start."""
    FIRST = 2
    """The ticket of the job's task 0. The words from here to FROM_BACK describe the job."""
    END = 3
    """The ticket after the job's last."""
    FUNCTION = 4
    ARGUMENTS = 5
    THREADS = 6
    """How many workers the job can use."""
    FROM_BACK = 7
    """The position of the helpers' next task in a job of one stage, or else `_IN_ORDER`."""

    DONE = 16
    """How many tickets' tasks have finished."""
    IS_BUSY = 17

    STARTED = 32
    """How many workers there are: the helpers that have been started, and the calling thread."""
    YIELD = 33
    """The address of a C function, as are the next three."""
    NAP = 34
    ACQUIRE_LOCK = 35
    RELEASE_LOCK = 36
    NAP_ARGUMENT = 37

    SLEEPERS = 48
    """The start of a word for each worker: the lock on which it is blocked, or 0 if it is awake."""


class _Worker(Native):
    """A builder for what the caller and the helpers have in common. The first argument is the pool."""

    def __init__(self) -> None:
        super().__init__()
        self.pool = self.memory(self.argument())

    def get(self, field: Pool) -> Expr:
        return self.atomic_load(self.pool[field])

    def take_tasks(self, worker: Expr, is_needed: Callable[[], Expr], run: Callable[[Expr], Expr]) -> None:
        """Claim tickets while `is_needed()`. `run(ticket)` runs a task, and returns the next stage's size."""
        k, idle = self, self.variable(self.word(0))
        with k.loop_while(is_needed):
            # If the claim succeeds, the job and its stage cannot have changed since the ticket was read.
            ticket = k.get(Pool.NEXT)
            stage_end = k.get(Pool.READY)
            is_ready = (ticket < stage_end) & (worker < k.get(Pool.THREADS))
            idle.set(k.select(is_ready, 0, idle.get() + 1))
            with k.when(k.negate(is_ready)):
                k.do("pause")
            with k.when(idle.get() > _SPINS):
                wait = k.select(idle.get() > _SPINS + _YIELDS, k.get(Pool.NAP), k.get(Pool.YIELD))
                k.call(wait, k.get(Pool.NAP_ARGUMENT))
            with k.when(is_ready), k.when(k.compare_and_swap(k.pool[Pool.NEXT], ticket, ticket + 1)):
                has_next_stage = stage_end < k.get(Pool.END)
                next_stage = run(ticket)
                k.do("atomic_add", k.pool[Pool.DONE], k.word(1))
                # Several workers may see that the stage is done. Only one of them opens the next.
                with k.when(has_next_stage), k.when(k.same(k.get(Pool.DONE), stage_end)):
                    k.compare_and_swap(k.pool[Pool.READY], stage_end, stage_end + next_stage)

    def wake(self, worker: Expr) -> None:
        """Release a helper's lock if it is blocked on it, or is about to be."""
        sleeper = self.pool[self.index(worker) + Pool.SLEEPERS]
        lock = self.atomic_load(sleeper)
        with self.when(self.differ(lock, 0)), self.when(self.compare_and_swap(sleeper, lock, self.word(0))):
            self.call(self.get(Pool.RELEASE_LOCK), lock)

    def task_at(self, position: Expr, tasks: Expr) -> Expr:
        """Return the number of the task at a position in a job of one stage.

        The caller takes positions from the front, and helpers from the back, so that a repeated op finds its
        data in the same core's cache. The second half is reversed, or else they would end on neighbouring
        tasks, which share cache lines.
        """
        return self.select(position < tasks / 2, position, tasks - 1 - position + tasks / 2)


def run_job(*, x86: bool) -> Builder:
    """Generate `run_job(pool, function, arguments, tasks, first_stage, threads)`, which waits for all tasks.

    `first_stage` is the number of tasks in the first stage. With one thread, `pool` is never read.
    """
    k = _Worker()
    function, arguments, tasks, first_stage, threads = (k.argument() for _ in range(5))
    is_one_stage, own_tasks, stage_end = (
        k.same(first_stage, tasks),
        k.variable(k.word(0)),
        k.variable(first_stage),
    )

    def run(number_in_order: Expr) -> Expr:
        number = k.select(is_one_stage, k.task_at(own_tasks.get(), tasks), number_in_order)
        own_tasks.set(own_tasks.get() + 1)
        return k.call(function, arguments, number, k.word(0))

    def share_the_rest() -> None:
        next_ticket = k.get(Pool.NEXT)
        first = next_ticket - own_tasks.get()
        job = first, first + tasks, function, arguments, threads, k.select(is_one_stage, tasks - 1, _IN_ORDER)
        for field, word in enumerate(job, Pool.FIRST):
            k.atomic_store(k.pool[field], word)
        # This lets the helpers start. Unlike a store, it is visible before the sleepers' words are read.
        k.compare_and_swap(k.pool[Pool.READY], next_ticket, first + stage_end.get())
        for helper in k.each(k.least(threads, k.get(Pool.STARTED)) - 1):
            k.wake(helper + 1)

        def is_running() -> Expr:
            count = k.variable(k.get(Pool.NEXT))
            with k.when(count.get() >= first + tasks):  # To watch DONE sooner would slow those who add to it.
                count.set(k.get(Pool.DONE))
            return count.get() < first + tasks

        k.take_tasks(k.word(0), is_running, lambda ticket: run(ticket - first))

    with k.flushing_denormals(x86=x86), k.loop_while(lambda: own_tasks.get() < tasks):
        with (
            k.when(threads > 1),
            k.when(k.same(k.get(Pool.IS_BUSY), 0)),
            k.when(k.try_lock(k.pool[Pool.IS_BUSY])),
        ):
            share_the_rest()
            k.atomic_store(k.pool[Pool.IS_BUSY], 0)
            own_tasks.set(tasks)
        with k.when(own_tasks.get() < tasks):
            next_stage = run(own_tasks.get())
            with k.when(k.same(own_tasks.get(), stage_end.get())):
                stage_end.set(stage_end.get() + next_stage)
    k.returns(k.word(0))
    return k


def serve(*, x86: bool) -> Builder:
    """Generate `serve(pool, worker, lock)`, a helper thread's endless loop. `lock` starts out held."""
    k = _Worker()
    worker, lock = k.argument(), k.argument()

    def is_needed() -> Expr:
        return (k.get(Pool.NEXT) < k.get(Pool.END)) & (worker < k.get(Pool.THREADS))

    def run(ticket: Expr) -> Expr:
        number = k.variable(ticket - k.get(Pool.FIRST))
        is_choosing = k.variable(k.differ(k.get(Pool.FROM_BACK), _IN_ORDER))
        with k.repeat_while(is_choosing):
            position = k.get(Pool.FROM_BACK)
            number.set(k.task_at(position, k.get(Pool.END) - k.get(Pool.FIRST)))
            is_choosing.set(k.negate(k.compare_and_swap(k.pool[Pool.FROM_BACK], position, position - 1)))
        return k.call(k.get(Pool.FUNCTION), k.get(Pool.ARGUMENTS), number.get(), worker)

    with k.flushing_denormals(x86=x86), k.loop_while(lambda: k.literal(True, "bool")):
        spins = k.variable(k.word(0))
        with k.loop_while(lambda: k.negate(is_needed())):
            k.do("pause")
            spins.set(spins.get() + 1)
            with k.when(k.same(spins.get() & (_SPINS_PER_YIELD - 1), 0)):
                k.call(k.get(Pool.YIELD))
            with k.when(spins.get() >= _SPINS_BETWEEN_JOBS):
                k.compare_and_swap(k.pool[k.index(worker) + Pool.SLEEPERS], k.word(0), lock)
                with k.when(is_needed()):  # A job that has just begun may have found this helper awake.
                    k.wake(worker)
                k.call(k.get(Pool.ACQUIRE_LOCK), lock, k.literal(1, "int32"))
                spins.set(k.word(0))
        k.take_tasks(worker, is_needed, run)
    k.returns(k.word(0))
    return k
