"""The scheduler and its helper threads."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from adamas.devices.cpu import pool
from adamas.devices.cpu.device import CpuDevice
from tests.conftest import missing
from tests.support import networks
from tests.support.devices import install_devices
from tests.support.processes import output_of

PATIENCE = 60


def run_job(stages, threads, task=lambda number, worker: None):
    """Run stages of Python tasks, check that each ran once and in its stage, and return who ran each."""
    stage_of = [stage for stage, size in enumerate(stages) for _ in range(size)]
    events, workers = [], {}

    @ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
    def function(_, number, worker):
        events.append(number)
        workers[number] = worker
        task(number, worker)
        events.append(number)
        return stages[(stage_of[number] + 1) % len(stages)]

    pool.run(ctypes.cast(function, ctypes.c_void_p).value, 0, len(stage_of), stages[0], threads)
    assert sorted(events) == sorted([*range(len(stage_of))] * 2)
    assert [stage_of[number] for number in events] == sorted(stage_of * 2)
    assert max(workers.values()) < threads
    return workers


def wait_until_all_helpers_sleep():
    helpers = sum(thread.name.removeprefix("adamas-").isdigit() for thread in threading.enumerate())
    deadline = time.monotonic() + PATIENCE
    while pool.sleeping_helpers() < helpers:
        assert time.monotonic() < deadline, "a helper is still spinning"
        time.sleep(0.01)


@pytest.mark.parametrize("stages", [[1], [7], [8], [3, 1, 1, 9, 2], [1, 4] * 10], ids=str)
def test_every_task_runs_once_after_all_earlier_stages_whoever_else_is_calling(stages):
    with ThreadPoolExecutor(3) as callers:
        list(
            callers.map(lambda threads: run_job(stages, threads, lambda *_: time.sleep(0)), [4, 1, 2, 3] * 5)
        )


@pytest.mark.parametrize("stages", [[3], [1, 3, 1]], ids=str)
def test_idle_helpers_sleep_and_the_next_job_wakes_them(stages):
    meeting, first = threading.Barrier(3, timeout=PATIENCE), 0 if len(stages) == 1 else 1
    for _ in range(2):
        workers = run_job(stages, 3, lambda number, _: first <= number < first + 3 and meeting.wait())
        assert set(workers.values()) == {0, 1, 2}
        wait_until_all_helpers_sleep()


def test_a_second_caller_works_alone_until_the_helpers_are_free():
    is_busy, may_end, meeting = threading.Event(), threading.Event(), threading.Barrier(2, timeout=PATIENCE)

    def second_task(number, _):
        if number == 1:
            may_end.set()
            first.result()
        elif number > 1:
            meeting.wait()

    with ThreadPoolExecutor(1) as other:
        first = other.submit(run_job, [1], 2, lambda *_: is_busy.set() or may_end.wait(PATIENCE))
        assert is_busy.wait(PATIENCE)
        workers = run_job([2, 2], 2, second_task)
    assert (workers[0], workers[1], {workers[2], workers[3]}) == (0, 0, {0, 1})


def test_the_bits_do_not_depend_on_how_many_helpers_turn_up(monkeypatch):
    install_devices(monkeypatch, "cpu", [CpuDevice(threads=24)])
    crowded, alone = networks.cnn(), networks.cnn()
    crowded.fit(*networks.images(200), 64, 2, False)
    run = pool.run
    monkeypatch.setattr(pool, "run", lambda *job: run(*job[:-1], threads=1))
    alone.fit(*networks.images(200), 64, 2, False)
    assert networks.same_weights(crowded, alone)


@pytest.fixture
def _linux():
    if sys.platform != "linux":
        missing("this forks")


@pytest.mark.slow
@pytest.mark.usefixtures("_linux")
def test_a_forked_child_starts_helpers_of_its_own():
    script = """
        import multiprocessing, threading
        import adamas.devices.cpu.system as system

        system.thread_count = lambda: 2
        model, x, a = networks.cnn(), networks.images(200)[0], np.ones((300, 300), "f")
        before, _ = model.predict(x), ad.matmul(a, a)

        def inherited(_):
            product = ad.matmul(a, a)
            return threading.active_count(), product.min(), model.predict(x)

        with multiprocessing.get_context("fork").Pool(1) as workers:
            threads, product, after = workers.apply(inherited, [0])
            sent = workers.apply(model.predict, [x])
        print(threads, product, np.array_equal(before, after), np.array_equal(before, sent))
    """
    assert output_of(script) == "2 300.0 True True"


@pytest.mark.slow
@pytest.mark.usefixtures("_linux")
def test_a_child_forked_during_another_threads_compile_and_fit_can_train(tmp_path):
    script = """
        import os, signal, threading
        from adamas.devices.cpu import objects, program

        def announcing(event, function):
            return lambda *arguments: event.set() or function(*arguments)

        model, compiling, running = networks.classifier(), threading.Event(), threading.Event()
        objects.compile_object = announcing(compiling, objects.compile_object)
        program.CpuProgram.run = announcing(running, program.CpuProgram.run)
        threading.Thread(target=model.fit, args=(*networks.points(), 8, 10**9, False), daemon=True).start()
        for event in (compiling, running):
            event.wait()
            if os.fork() == 0:
                signal.alarm(200)
                os._exit(len(model.fit(*networks.points(), 8, 7, False)["loss"]))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        os._exit(0)
    """
    assert output_of(script, ADAMAS_CACHE=str(tmp_path)).split() == ["7", "7"]
