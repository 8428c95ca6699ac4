"""Signals, memory limits and full disks end a call cleanly."""

import copy
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu import machine
from adamas.devices.cpu.program import CpuProgram
from adamas.devices.interrupts import exit_on_second_signal
from tests.conftest import missing
from tests.support.networks import classifier, points
from tests.support.processes import output_of, start

STUCK = """
import ctypes, signal
from adamas.devices import interrupts
from adamas.devices.cpu import pool

def never_end(*_, **__):
    "Like a long step, a wait for a mutex is a native call that no signal ends."
    mutex, lock = ctypes.create_string_buffer(128), ctypes.CDLL(None).pthread_mutex_lock
    ctypes.CDLL(None).pthread_mutex_init(mutex, None)
    lock(mutex)
    print("stuck", flush=True)
    lock(mutex)

signal.signal(signal.SIGINT, signal.default_int_handler)
interrupts._GRACE_SECONDS, pool.run = 0, never_end
x = np.ones((200, 1))
"""
MODEL = "ad.Sequential([ad.Input((1,)), ad.Dense(1)], device='cpu')"


@pytest.fixture
def _linux():
    if sys.platform != "linux":
        missing("this needs Linux")


@pytest.mark.slow
@pytest.mark.usefixtures("_linux")
@pytest.mark.parametrize(
    ("call", "number"),
    [
        (f"{MODEL}.fit(x, x, loss='mse', verbose=False)", signal.SIGTERM),
        (f"interrupts.MIN_KILLABLE_WORK = 0; {MODEL}.evaluate(x, x, loss='mse')", signal.SIGINT),
        ("import adamas.cli as cli; cli.app = never_end; cli.main()", signal.SIGINT),
    ],
    ids=["fit", "evaluate", "a command"],
)
def test_a_second_signal_ends_a_call_that_cannot_act_on_the_first(call, number):
    with start(STUCK + call) as process:
        try:
            assert process.stdout.readline() == "stuck\n"
            time.sleep(0.2)
            process.send_signal(number)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(number)
            assert process.wait(120) == 128 + number
        finally:
            process.kill()


@pytest.mark.usefixtures("_linux")
def test_an_event_loop_still_hears_of_signals_during_a_long_call():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    reader.settimeout(120)
    handler, earlier = signal.signal(signal.SIGUSR1, lambda *_: None), signal.set_wakeup_fd(writer.fileno())
    with reader, writer:
        try:
            with exit_on_second_signal():
                signal.raise_signal(signal.SIGUSR1)
                assert reader.recv(1) == bytes([signal.SIGUSR1])
        finally:
            assert signal.set_wakeup_fd(earlier) == writer.fileno()
            signal.signal(signal.SIGUSR1, handler)


@pytest.mark.slow
@pytest.mark.usefixtures("_linux")
def test_a_memory_limit_is_an_error_before_anything_is_allocated():
    said = output_of(f"""
        import resource
        model = {MODEL}
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        for call in (
            lambda: ad.Sequential([ad.Input((8000,)), ad.Dense(8000)], device="cpu"),
            lambda: model.predict(np.broadcast_to(np.ones(1), (10**8, 1))),
        ):
            try:
                call()
            except ad.AdamasError:
                print("refused")
        print(model.predict(np.zeros(1)))
    """)
    assert said.split() == ["refused", "refused", "[0.]"]


def refuse_thread(*_):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (threading.Thread, "start", refuse_thread),
        (CpuProgram, "run", lambda *_: np.empty(2**60, np.uint8)),
        (machine, "address_space_left", lambda: 1 << 20),
    ],
    ids=["threads", "memory", "memory to compile"],
)
def test_running_out_of_memory_or_threads_is_an_adamas_error(monkeypatch, owner, name, replacement):
    model, (x, y) = classifier(), points()
    calls = [lambda: model.predict(iter([x]))]  # Only a stream needs a thread.
    if owner is not threading.Thread:
        calls = [lambda: model.predict(np.tile(x, (2000, 1)), 7), lambda: model.evaluate(x, y)]
    monkeypatch.setattr(owner, name, replacement)
    for call in calls:
        with pytest.raises(ad.AdamasError, match="ulimit -a"):
            call()


@pytest.mark.slow
@pytest.mark.usefixtures("_linux")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("adamas --version > /dev/full", "Cannot write the output: No space left on device."),
        ("adamas --version >&-", "Standard output is closed"),
        ("ulimit -v 300000; adamas predict model rows.csv", "`ulimit -v` allows this process 292 MiB"),
    ],
)
def test_a_command_names_the_limit_that_stopped_it(command, message):
    command = command.replace("adamas", '"$0" -m adamas')
    environment = os.environ | {"PYTHONPATH": str(Path(ad.__file__).parents[1])}
    ended = subprocess.run(
        ["sh", "-c", command, sys.executable], env=environment, capture_output=True, text=True, check=False
    )
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1)
    assert ended.stderr.startswith(f"adamas: {message}")


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_trainer_says_to_pickle_its_model_instead(duplicate):
    with pytest.raises(ad.AdamasError, match="pickle the model"):
        duplicate(classifier().trainer())
