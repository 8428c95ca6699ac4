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
    """The ticket of the job's task 0."""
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


def run_job(*, x86: bool) -> Builder:
    """Generate `run_job(pool, function, arguments, tasks, first_stage, threads)`, which waits for all tasks.

    `first_stage` is the number of tasks in the first stage. With one thread, `pool` is never read.
    """
    return _Caller(x86).k


def serve(*, x86: bool) -> Builder:
    """Generate `serve(pool, worker, lock)`, a helper thread's endless loop. `lock` starts out held."""
    return _Helper(x86).k


class _Worker:
    """What the calling thread and the helpers have in common."""

    def __init__(self) -> None:
        self.k = Native()
        self.pool = self.k.memory(self.k.argument())

    def get(self, field: Pool) -> Expr:
        return self.k.atomic_load(self.pool[field])

    def is_needed(self) -> Expr:
        """Return whether this worker must keep looking for tasks of the present job."""
        raise NotImplementedError

    def may_claim(self) -> Expr:
        raise NotImplementedError

    def run_task(self, ticket: Expr) -> Expr:
        """Run the task for a ticket that this worker holds, and return the size of the next stage."""
        raise NotImplementedError

    def take_tasks(self) -> None:
        k, pool = self.k, self.pool
        idle = k.variable(k.word(0))
        with k.loop_while(self.is_needed):
            # If the claim succeeds, the job and its stage cannot have changed since the ticket was read.
            ticket = self.get(Pool.NEXT)
            stage_end = self.get(Pool.READY)
            is_ready = (ticket < stage_end) & self.may_claim()
            idle.set(k.select(is_ready, 0, idle.get() + 1))
            with k.when(k.negate(is_ready)):
                self._wait(idle.get())
            with k.when(is_ready), k.when(k.compare_and_swap(pool[Pool.NEXT], ticket, ticket + 1)):
                has_next_stage = stage_end < self.get(Pool.END)
                next_stage = self.run_task(ticket)
                k.do("atomic_add", pool[Pool.DONE], k.word(1))
                # Several workers may see that the stage is done. Only one of them opens the next.
                with k.when(has_next_stage), k.when(k.same(self.get(Pool.DONE), stage_end)):
                    k.compare_and_swap(pool[Pool.READY], stage_end, stage_end + next_stage)

    def _wait(self, idle: Expr) -> None:
        k = self.k
        k.do("pause")
        with k.when(idle > _SPINS):
            function = k.select(idle > _SPINS + _YIELDS, self.get(Pool.NAP), self.get(Pool.YIELD))
            k.call(function, self.get(Pool.NAP_ARGUMENT))

    def wake(self, worker: Expr) -> None:
        """Release a helper's lock if it is blocked on it, or is about to be."""
        k = self.k
        sleeper = self.pool[k.index(worker) + Pool.SLEEPERS]
        lock = k.atomic_load(sleeper)
        with k.when(k.differ(lock, 0)), k.when(k.compare_and_swap(sleeper, lock, k.word(0))):
            k.call(self.get(Pool.RELEASE_LOCK), lock)

    def task_at(self, position: Expr, tasks: Expr) -> Expr:
        """Return the number of the task at a position in a job of one stage.

        The caller takes positions from the front, and helpers from the back, so that a repeated op finds its
        data in the same core's cache. The second half is reversed, or else they would end on neighbouring
        tasks, which share cache lines.
        """
        half = tasks / 2
        return self.k.select(position < half, position, tasks - 1 - position + half)


class _Caller(_Worker):
    def __init__(self, x86: bool) -> None:
        super().__init__()
        k = self.k
        self.function, self.arguments, self.tasks, first_stage, threads = (k.argument() for _ in range(5))
        self.is_one_stage = k.same(first_stage, self.tasks)
        self.own_tasks = k.variable(k.word(0))
        stage_end = k.variable(first_stage)
        with k.flushing_denormals(x86=x86), k.loop_while(lambda: self.own_tasks.get() < self.tasks):
            has_helpers = k.variable(k.literal(False, "bool"))
            with k.when(threads > 1), k.when(k.same(self.get(Pool.IS_BUSY), 0)):
                has_helpers.set(k.try_lock(self.pool[Pool.IS_BUSY]))
            with k.when(k.negate(has_helpers.get())):
                next_stage = self._run_own_task(self.own_tasks.get())
                with k.when(k.same(self.own_tasks.get(), stage_end.get())):
                    stage_end.set(stage_end.get() + next_stage)
            with k.when(has_helpers.get()):
                self._share_the_rest(stage_end.get(), threads)
                self.own_tasks.set(self.tasks)
        k.returns(k.word(0))

    def _share_the_rest(self, stage_end: Expr, threads: Expr) -> None:
        k = self.k
        next_ticket = self.get(Pool.NEXT)
        self.first = next_ticket - self.own_tasks.get()
        job = {
            Pool.FIRST: self.first,
            Pool.FUNCTION: self.function,
            Pool.ARGUMENTS: self.arguments,
            Pool.THREADS: threads,
            Pool.FROM_BACK: k.select(self.is_one_stage, self.tasks - 1, _IN_ORDER),
            Pool.END: self.first + self.tasks,
        }
        for field, word in job.items():
            k.atomic_store(self.pool[field], word)
        # This lets the helpers start. Unlike a store, it is visible before the sleepers' words are read.
        k.compare_and_swap(self.pool[Pool.READY], next_ticket, self.first + stage_end)
        started = self.get(Pool.STARTED)
        for helper in k.each(k.select(threads < started, threads, started) - 1):
            self.wake(helper + 1)
        self.take_tasks()
        k.atomic_store(self.pool[Pool.IS_BUSY], 0)

    def is_needed(self) -> Expr:
        k, end = self.k, self.first + self.tasks
        is_running = k.variable(self.get(Pool.NEXT) < end)
        with k.when(k.negate(is_running.get())):  # To watch DONE any sooner would slow those who add to it.
            is_running.set(self.get(Pool.DONE) < end)
        return is_running.get()

    def may_claim(self) -> Expr:
        return self.k.literal(True, "bool")

    def run_task(self, ticket: Expr) -> Expr:
        return self._run_own_task(ticket - self.first)

    def _run_own_task(self, number_in_order: Expr) -> Expr:
        k, position = self.k, self.own_tasks.get()
        self.own_tasks.set(position + 1)
        number = k.select(self.is_one_stage, self.task_at(position, self.tasks), number_in_order)
        return k.call(self.function, self.arguments, number, k.word(0))


class _Helper(_Worker):
    def __init__(self, x86: bool) -> None:
        super().__init__()
        k = self.k
        self.worker, self.lock = k.argument(), k.argument()
        with k.flushing_denormals(x86=x86), k.loop_while(lambda: k.literal(True, "bool")):
            self._wait_for_job()
            self.take_tasks()
        k.returns(k.word(0))

    def _wait_for_job(self) -> None:
        k = self.k
        spins = k.variable(k.word(0))
        with k.loop_while(lambda: k.negate(self.is_needed())):
            k.do("pause")
            spins.set(spins.get() + 1)
            with k.when(k.same(spins.get() & (_SPINS_PER_YIELD - 1), 0)):
                k.call(self.get(Pool.YIELD))
            with k.when(spins.get() >= _SPINS_BETWEEN_JOBS):
                self._sleep()
                spins.set(k.word(0))

    def _sleep(self) -> None:
        k = self.k
        k.compare_and_swap(self.pool[k.index(self.worker) + Pool.SLEEPERS], k.word(0), self.lock)
        # A job that has just begun may have found this helper still awake.
        with k.when(self.is_needed()):
            self.wake(self.worker)
        k.call(self.get(Pool.ACQUIRE_LOCK), self.lock, k.literal(1, "int32"))

    def is_needed(self) -> Expr:
        return (self.get(Pool.NEXT) < self.get(Pool.END)) & self.may_claim()

    def may_claim(self) -> Expr:
        return self.worker < self.get(Pool.THREADS)

    def run_task(self, ticket: Expr) -> Expr:
        k, first = self.k, self.get(Pool.FIRST)
        number = k.variable(ticket - first)
        is_choosing = k.variable(k.differ(self.get(Pool.FROM_BACK), _IN_ORDER))
        with k.repeat_while(is_choosing):
            position = self.get(Pool.FROM_BACK)
            number.set(self.task_at(position, self.get(Pool.END) - first))
            is_choosing.set(k.negate(k.compare_and_swap(self.pool[Pool.FROM_BACK], position, position - 1)))
        return k.call(self.get(Pool.FUNCTION), self.get(Pool.ARGUMENTS), number.get(), self.worker)
