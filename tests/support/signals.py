"""Sending a signal to a fit."""

import signal

from adamas.devices.cpu.program import CpuProgram
from adamas.training import pacing


def signal_during_run(monkeypatch, number, run):
    """As if the signal came while native code was running the given call."""
    real_run, calls = CpuProgram.run, []

    def interrupted(*arguments, **keywords):
        real_run(*arguments, **keywords)
        calls.append(None)
        if len(calls) == run:
            signal.raise_signal(number)

    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    monkeypatch.setattr(CpuProgram, "run", interrupted)
    return calls
