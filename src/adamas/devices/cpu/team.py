"""Running an eager op's tasks on this thread and the pool's helpers. See `kernels.cpu.team`."""

import ctypes
import os

import numpy as np

from adamas.devices.base import Array
from adamas.devices.cpu import pool, system
from adamas.devices.cpu.builtins import address_of, keep_for_ever
from adamas.devices.cpu.machine import Machine
from adamas.devices.cpu.objects import Function
from adamas.devices.cpu.program import allocate
from adamas.kernels.cpu import team
from adamas.kernels.cpu.team import MAILBOX_WORDS, Mailbox

_Lead = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 6)
_Linger = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)


class Team:
    """It is never freed, since a helper may linger on while Python shuts down."""

    def __init__(self, machine: Machine, threads: int, scratch_bytes: int) -> None:
        self.threads, self._scratch_bytes = threads, scratch_bytes
        self.lead = Function(b"lead", machine, lambda: team.lead(x86=machine.is_x86))
        self._linger = Function(b"linger", machine, lambda: team.linger(x86=machine.is_x86))
        self._call_lead, self._call_linger = _Lead(self.lead.address), _Linger(self._linger.address)
        self._mailboxes = allocate(8 * MAILBOX_WORDS * threads).view(np.int64).reshape(threads, -1)
        self._scratches = [self.new_scratch() for _ in range(threads - 1)]
        self._mailboxes[: threads - 1, Mailbox.SCRATCH] = list(map(address_of, self._scratches))
        self._mailboxes[:, Mailbox.YIELD] = system.waiting_calls()[0]
        self.mailboxes = address_of(self._mailboxes)
        keep_for_ever(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._mailboxes[:, [Mailbox.OFFER, Mailbox.IS_AWAKE]] = 0

    def new_scratch(self) -> Array:
        return allocate(self._scratch_bytes)

    def rouse(self, threads: int) -> None:
        pool.nudge(self._serve, min(threads, self.threads) - 1)

    def _serve(self, helper: int) -> None:
        self._call_linger(self.mailboxes + 8 * MAILBOX_WORDS * (helper - 1))

    def run(self, function: Function, arguments: int, tasks: int, threads: int) -> None:
        """For tasks that need no scratch."""
        if threads > 1:
            self.rouse(threads)
        self._call_lead(function.address, arguments, tasks, 0, self.mailboxes, min(threads, self.threads) - 1)
