"""Sharing the tasks of one eager op with helpers, in a microsecond if they are awake.

Waking a thread takes longer than a mid-sized product. So a helper *lingers* for a moment, watching its
mailbox for the next offer. The leader never depends on one: it takes tasks too, and withdraws any offer that
nobody took. A task is `function(arguments, number, scratch)`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Builder, Expr, Variable, View

_PAUSES_FOR_A_YIELD = 32
_LINGERING_YIELDS = 256
_ONE_FROM_THE_BACK = 2**32


class Mailbox(IntEnum):
    OFFER = 0
    """0, or a job's address, to which the helper adds 1 for as long as it works on it."""
    IS_AWAKE = 1
    SCRATCH = 2
    YIELD = 3
    """The address of a C function that lets another thread run."""


MAILBOX_WORDS = 16


class _Job(IntEnum):
    TAKEN = 0
    FUNCTION = 1
    ARGUMENTS = 2
    TASKS = 3


def _take_tasks(k: Native, job: View, scratch: Expr, *, x86: bool, leading: bool) -> None:
    """The leader starts at the front and helpers at the back, so a repeated op finds its data in cache."""
    going, tasks = k.variable(k.literal(1, "bool")), k.load(job[_Job.TASKS])
    with k.flushing_denormals(x86=x86), k.repeat_while(going):
        taken = k.atomic_load(job[_Job.TAKEN])
        front, back = taken & _ONE_FROM_THE_BACK - 1, taken / _ONE_FROM_THE_BACK
        going.set(front + back < tasks)
        number, after = (front, taken + 1) if leading else (tasks - 1 - back, taken + _ONE_FROM_THE_BACK)
        with k.when(going.get()), k.when(k.swap(job[_Job.TAKEN], taken, after)):
            # The second half is turned round, or they would end on neighbours, which share cache lines.
            number = k.select(number < tasks / 2, number, tasks - 1 - number + tasks / 2)
            k.call(k.load(job[_Job.FUNCTION]), k.load(job[_Job.ARGUMENTS]), number, scratch)


@contextmanager
def _watching(k: Native, mailbox: View) -> Iterator[tuple[Expr, Variable, Variable]]:
    """A loop that gives the offer, the turns that it has idled, and the flag that ends it."""
    going, idle = k.variable(k.literal(1, "bool")), k.variable(k.word(0))
    with k.repeat_while(going):
        idle.set(idle.get() + 1)
        yield k.atomic_load(mailbox[Mailbox.OFFER]), idle, going
        with k.when(going.get()):
            k.do("pause")
            with k.when(k.same(idle.get() & _PAUSES_FOR_A_YIELD - 1, 0)):
                k.call(k.load(mailbox[Mailbox.YIELD]))


def lead(*, x86: bool) -> Builder:
    """`lead(function, arguments, tasks, scratch, mailboxes, helpers)` returns once all tasks are done."""
    k = Native()
    function, arguments, tasks, scratch, first, helpers = (k.argument() for _ in range(6))
    job = k.stack(len(_Job))
    for field, word in zip(_Job, (k.word(0), function, arguments, tasks), strict=True):
        k.write(job[field], word)
    offer = k.address(job[0])

    def mailboxes() -> Iterator[View]:
        return (k.memory(first + number * (8 * MAILBOX_WORDS)) for number in k.each(helpers))

    for mailbox in mailboxes():
        k.swap(mailbox[Mailbox.OFFER], k.word(0), offer)
    _take_tasks(k, job, scratch, x86=x86, leading=True)
    for mailbox in mailboxes():
        k.swap(mailbox[Mailbox.OFFER], offer, k.word(0))
        with _watching(k, mailbox) as (found, _, going):
            going.set(k.same(found, offer + 1))
    k.returns(k.word(0))
    return k


def linger(*, x86: bool) -> Builder:
    """`linger(mailbox)` returns once no offer has come for some hundreds of microseconds."""
    k = Native()
    mailbox = k.memory(k.argument())
    k.atomic_store(mailbox[Mailbox.IS_AWAKE], 1)
    with _watching(k, mailbox) as (offer, idle, going):
        with k.when(k.differ(offer, 0)), k.when(k.swap(mailbox[Mailbox.OFFER], offer, offer + 1)):
            _take_tasks(k, k.memory(offer), k.load(mailbox[Mailbox.SCRATCH]), x86=x86, leading=False)
            k.atomic_store(mailbox[Mailbox.OFFER], 0)
            idle.set(k.word(0))
        going.set(idle.get() < _PAUSES_FOR_A_YIELD * _LINGERING_YIELDS)
    k.atomic_store(mailbox[Mailbox.IS_AWAKE], 0)
    k.returns(k.word(0))
    return k
