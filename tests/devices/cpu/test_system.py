"""How many threads and how much memory the system allows."""

import os
from pathlib import Path

import pytest

import adamas as ad
from adamas.devices.cpu import system
from tests.support import networks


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
