"""The cache of compiled kernels only ever saves time."""

import os
from functools import partial

import pytest

from adamas.devices import cache
from adamas.devices.cpu import machine, objects
from adamas.kernels.cpu.native import Native
from tests.support.processes import finish, output_of, start

PREDICT = "print(networks.identity(3, 'tanh').predict([0, 20, -20]).tolist())"
PREDICTED = "[0.0, 1.0, -1.0]"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The folder of an empty cache, which keeps nothing in memory."""
    monkeypatch.setenv("ADAMAS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_remember", lambda _, entry: entry)
    return tmp_path / "kernels"


@pytest.mark.slow
def test_processes_share_a_cold_cache_and_a_later_one_compiles_nothing(tmp_path):
    processes = [start(PREDICT, ADAMAS_CACHE=str(tmp_path)) for _ in range(3)]
    assert [finish(process) for process in processes] == [PREDICTED] * 3
    no_compiler = "import adamas.devices.cpu.objects as objects; objects.compile_object = None\n"
    assert output_of(no_compiler + PREDICT, ADAMAS_CACHE=str(tmp_path)) == PREDICTED


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored, other: b"",
        lambda stored, other: stored[:100],
        lambda stored, other: stored[:-200] + bytes(range(200)),
        lambda stored, other: other,
    ],
    ids=["empty", "cut short", "overwritten", "another key's"],
)
def test_a_damaged_entry_is_built_again(folder, damage):
    code = b"code" * 100
    cache.store("key", code)
    cache.store("other", code[::-1])
    assert cache.fetch("key", pytest.fail) == code
    stored = (folder / "key").read_bytes()
    (folder / "key").write_bytes(damage(stored, (folder / "other").read_bytes()))
    assert cache.fetch("key", lambda: code) == code
    assert (folder / "key").read_bytes() == stored


def test_functions_with_the_same_code_are_compiled_once(tmp_path, monkeypatch):
    def adding(number):
        k = Native()
        k.returns(k.argument() + number)
        return k

    compiled = []
    monkeypatch.setenv("ADAMAS_CACHE", str(tmp_path))
    monkeypatch.setattr(
        objects, "compile_object", lambda *given: compiled.append(given) or machine.compile_object(*given)
    )
    functions = [
        objects.NativeFunction(name, machine.host(), partial(adding, number))
        for name, number in {b"first": 700, b"alike": 700, b"other": 800}.items()
    ]
    assert [function.call(1) for function in functions] == [701, 701, 801]
    assert len(compiled) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ADAMAS_CACHE", str(tmp_path / "file" / "cache"))
    assert [cache.fetch("key", lambda code=code: code) for code in (b"one", b"two")] == [b"one", b"two"]


def test_the_cache_drops_its_oldest_entries(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_ENTRIES_ON_DISK", 2)
    for age, key in enumerate(["old", "newer", "00newest"]):
        assert cache.fetch(key, lambda: b"code") == b"code"
        os.utime(folder / key, (age, age))
    assert sorted(file.name for file in folder.iterdir()) == ["00newest", "newer"]
