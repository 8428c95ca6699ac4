"""Threads, forks, memory and the kernel cache."""

import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.devices import cache
from adamas.devices.cpu import pool, system
from adamas.devices.cpu.device import CpuDevice
from tests.support import networks
from tests.support.processes import finish, output_of, start

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or forks")

PREDICT = "print(networks.identity(3, 'tanh').predict([0, 20, -20]).tolist())"
PREDICTED = "[0.0, 1.0, -1.0]"


def test_importing_loads_nothing_heavy():
    heavy = "{'llvmlite', 'rich', 'typer', 'pooch', 'numpy.random'}"
    assert (
        output_of(f"import sys; [getattr(ad, name) for name in dir(ad)]; print({heavy} & set(sys.modules))")
        == "set()"
    )


def test_eight_processes_share_a_cold_cache_and_a_ninth_compiles_nothing(tmp_path):
    processes = [start(PREDICT, ADAMAS_CACHE=str(tmp_path)) for _ in range(8)]
    assert [finish(process) for process in processes] == [PREDICTED] * 8
    no_compiler = "import adamas.devices.cpu.objects as objects; objects.compile_object = None\n"
    assert output_of(no_compiler + PREDICT, ADAMAS_CACHE=str(tmp_path)) == PREDICTED


def test_damaged_cache_entries_are_built_again(tmp_path):
    output_of(PREDICT, ADAMAS_CACHE=str(tmp_path))
    entries = {file: file.read_bytes() for file in (tmp_path / "kernels").iterdir()}
    first, second, third, *rest = entries
    first.write_bytes(b"")
    second.write_bytes(entries[second][:-200] + bytes(range(200)))
    third.write_bytes(entries[first])
    for file in rest:
        file.write_bytes(entries[file][:100])
    assert output_of(PREDICT, ADAMAS_CACHE=str(tmp_path)) == PREDICTED
    assert {file: file.read_bytes() for file in entries} == entries


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert output_of(PREDICT, ADAMAS_CACHE=str(tmp_path / "file" / "cache")) == PREDICTED


def test_the_cache_drops_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAMAS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_MAX_ENTRIES_ON_DISK", 2)
    for age, key in enumerate(["old", "newer", "00newest"]):
        assert cache.fetch(key, lambda: b"code") == b"code"
        os.utime(tmp_path / "kernels" / key, (age, age))
    assert sorted(file.name for file in (tmp_path / "kernels").iterdir()) == ["00newest", "newer"]


@on_linux
def test_predict_fork_predict():
    script = """
        import multiprocessing, threading
        import adamas.devices.cpu.system as system
        system.thread_count = lambda: 2
        model, x = networks.cnn(), networks.images(200)[0]
        before = model.predict(x)
        def inherited(_):
            return model.predict(x), threading.active_count()
        with multiprocessing.get_context("fork").Pool(1) as workers:
            after, threads = workers.apply(inherited, [0])
            sent = workers.apply(model.predict, [x])
        print(np.array_equal(before, after), np.array_equal(before, sent), threads)
    """
    assert output_of(script) == "True True 2"


@on_linux
def test_memory_is_flat_over_many_calls_and_many_models():
    script = """
        import gc, mmap
        model, x = networks.classifier(), networks.points(300)[0]
        def use(calls, models):
            for call in range(calls):
                model.predict(x[: 1 + call * 37 % (7 if call % 100 else 299)])
            for _ in range(models):
                networks.cnn().fit(*networks.images(4), verbose=False)
                gc.collect()  # Or the peak depends on how many dropped models wait for the collector.
            return int(open('/proc/self/statm').read().split()[1]) * mmap.PAGESIZE / 2**20
        before = use(500, 10)
        print(use(1_000_000, 100) - before)
    """
    assert float(output_of(script)) < 4


def test_idle_helpers_are_blocked_and_not_spinning(monkeypatch):
    monkeypatch.setattr(system, "thread_count", lambda: 3)
    networks.cnn().predict(networks.images(200)[0])
    helpers = [thread.ident for thread in threading.enumerate() if thread.name.startswith("adamas-")]
    assert len(helpers) >= 2
    deadline = time.monotonic() + 60
    while pool.sleeping_helpers() < len(helpers):
        assert time.monotonic() < deadline, "a helper never came back from native code"
        time.sleep(0.01)


def test_the_bits_do_not_depend_on_how_many_helpers_turn_up(monkeypatch):
    monkeypatch.setattr("adamas.model.open_device", lambda _: CpuDevice(threads=24))
    crowded, alone = networks.cnn(), networks.cnn()
    crowded.fit(*networks.images(200), 64, 2, False)
    run = pool.run
    monkeypatch.setattr(pool, "run", lambda *job: run(*job[:-1], threads=1))
    alone.fit(*networks.images(200), 64, 2, False)
    assert networks.same_weights(crowded, alone)


def test_denormals_are_flushed_inside_kernels_and_nowhere_else():
    model = networks.identity()
    model.set_weights([[[1e-20]], [0]])
    assert model.predict([[1e-20]]).item() == 0
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_a_program_refuses_an_array_that_is_not_what_it_was_built_for():
    model = networks.classifier()
    model.predict(x := networks.points()[0])
    (program,) = model._state._programs.values()
    for wrong in (x[:49], x.astype(float), np.asfortranarray(x)):
        with pytest.raises(ValueError, match="not a contiguous"):
            program.run(model._state.weights | {"x 0": wrong, "result 0": np.empty((50, 3), np.float32)}, 50)


@pytest.mark.parametrize(
    ("files", "asked", "threads"),
    [
        ({"cpu.max": "max 100000"}, "", 64),
        ({"cpu.max": "200000 100000"}, "", 2),
        ({"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, "", 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "", 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "5", 5),
        ({}, "1000", 64),
    ],
)
def test_threads_are_the_least_of_affinity_quota_and_the_variable(
    tmp_path, monkeypatch, files, asked, threads
):
    fake_system(tmp_path, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("ADAMAS_THREADS", asked)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    assert system.thread_count(tmp_path) == threads


def test_a_containers_memory_limit_counts(tmp_path):
    fake_system(tmp_path, {"job/memory.max": "123456"})
    assert system.free_memory(tmp_path) == 123456


def fake_system(root, cgroup_files):
    files = {Path("sys/fs/cgroup", name): text for name, text in cgroup_files.items()}
    for name, text in {**files, "proc/self/cgroup": "4:cpu,cpuacct:/docker/1\n0::/job/step\n"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize("asked", ["0", "-2", "two", "1.5"])
def test_a_bad_thread_limit_is_named(monkeypatch, asked):
    monkeypatch.setenv("ADAMAS_THREADS", asked)
    with pytest.raises(ad.AdamasError, match=f"ADAMAS_THREADS .* but is '{asked}'"):
        networks.classifier()


@on_linux
def test_a_child_forked_during_another_threads_compile_and_fit_can_train(tmp_path):
    script = """
        import os, signal, threading
        from adamas.devices.cpu import objects
        model, compiling, real = networks.classifier(), threading.Event(), objects.compile_object
        objects.compile_object = lambda *arguments: compiling.set() or real(*arguments)
        threading.Thread(target=model.fit, args=(*networks.points(), 8, 10**9, False), daemon=True).start()
        for wait in (compiling.wait, lambda: [0 for _ in iter(lambda: model._state.progress.step > 0, True)]):
            wait()
            if os.fork() == 0:
                signal.alarm(200)
                os._exit(len(model.fit(*networks.points(), 8, 7, False)["loss"]))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        os._exit(0)
    """
    assert output_of(script, ADAMAS_CACHE=str(tmp_path)).split() == ["7", "7"]


@on_linux
def test_compiling_leaks_no_memory():
    script = """
        import gc, mmap
        from adamas.devices.cpu import machine
        def use(times):
            for _ in range(times):
                machine.compile_object("define void @f() { ret void }", machine.host())
            gc.collect()
            return int(open('/proc/self/statm').read().split()[1]) * mmap.PAGESIZE / 2**20
        before = use(100)
        print(use(400) - before)
    """
    assert float(output_of(script)) < 4
