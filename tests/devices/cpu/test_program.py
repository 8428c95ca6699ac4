"""Programs on the CPU: what they accept, and that they leak nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adamas.compiler.plan import Computation
from adamas.devices import cache
from adamas.devices.cpu import builtins
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.cpu.objects import callable_function
from adamas.graph.primitives import gather
from adamas.graph.value import ANY, ROWS, parameter
from adamas.kernels.cpu.data import shuffle
from tests.conftest import missing
from tests.support import networks
from tests.support.processes import output_of


@pytest.fixture
def program():
    """It reads an array of each kind, in batches of two rows."""
    rows = gather(parameter("table", (ANY, 3)), parameter("order", (ROWS,), "int64"))
    result = rows * parameter("scale", (3,)) + parameter("shift", ())
    return CpuDevice().build(Computation({"result": result}, 2, per_step=frozenset({"shift"})))


def arrays_for(rows, table_rows=7):
    return {
        "table": np.arange(3 * table_rows, dtype="f").reshape(-1, 3),
        "order": np.arange(rows, dtype=np.int64) * 3 % table_rows,
        "scale": np.float32([1, 2, 3]),
        "shift": np.arange((rows + 1) // 2, dtype="f"),
        "result": np.zeros((rows, 3), "f"),
    }


def assert_right(arrays):
    shifts = arrays["shift"].repeat(2)[: len(arrays["order"]), None]
    np.testing.assert_array_equal(
        arrays["result"], arrays["table"][arrays["order"]] * arrays["scale"] + shifts
    )


def warm_up(program):
    """The first runs' arrays are checked by Python, and later ones natively."""
    for _ in range(50):
        program.run(arrays_for(5), 5)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("result", lambda x: x[:4]),
        ("result", read_only),
        ("shift", lambda x: x[:2]),
        ("scale", lambda x: x[:2]),
        ("scale", lambda x: x[None]),
        ("scale", lambda x: x.astype(float)),
        ("scale", lambda x: x.astype(">f4")),
        ("order", lambda x: x.astype(np.int32)),
        ("table", np.asfortranarray),
        ("table", lambda x: x[:, :2].copy()),
    ],
)
def test_every_run_refuses_an_array_that_is_not_what_the_program_was_built_for(program, name, spoil):
    wrong = arrays_for(5) | {name: spoil(arrays_for(5)[name])}
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name} is .* not a contiguous"):
            program.run(wrong, 5)
        assert not wrong["result"].any()
        warm_up(program)


@pytest.mark.parametrize("has_builtins", [True, False])
def test_each_run_may_have_other_arrays_and_lengths(program, monkeypatch, has_builtins):
    class Subclass(np.ndarray):
        pass

    monkeypatch.setattr(builtins, "AVAILABLE", has_builtins)
    warm_up(program)
    for rows, table_rows, kind in [
        (5, 7, np.ndarray),
        (2, 1, np.ndarray),
        (9, 4, Subclass),
        (0, 4, np.ndarray),
    ]:
        arrays = arrays_for(rows, table_rows)
        program.run(arrays | {"table": read_only(arrays["table"]).view(kind)}, rows)
        assert_right(arrays)


def test_a_program_that_runs_often_checks_its_arrays_natively(program, monkeypatch):
    warm_up(program)
    monkeypatch.delattr("adamas.devices.cpu.program.check_array")
    program.run(arrays := arrays_for(9, 4), 9)
    assert_right(arrays)


def test_runs_never_wait_for_another_threads_compilation(program):
    with ThreadPoolExecutor(1) as other, cache.building:
        other.submit(warm_up, program).result(timeout=60)


def test_a_program_sees_changes_to_its_arrays_and_runs_on_many_threads(program):
    fixed = {name: arrays_for(0)[name] for name in ("table", "scale")}

    def run(rows):
        others = {name: array for name, array in arrays_for(rows).items() if name not in fixed}
        program.run(fixed | others | {"unused": np.zeros(1)}, rows)
        assert_right(fixed | others)

    with ThreadPoolExecutor(4) as threads:
        for _ in range(2):
            list(threads.map(run, range(1, 100)))
            fixed["scale"] += 1


def test_denormals_are_flushed_inside_kernels_and_nowhere_else():
    model = networks.identity()
    model.set_weights([[[1e-20]], [0]])
    assert model.predict([[1e-20]]).item() == 0
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_generated_functions_refuse_an_array_of_another_type():
    permute = callable_function("permutation ()", shuffle.permutation, "int64")
    with pytest.raises(TypeError, match="got int32 for int64"):
        permute(np.zeros(4, np.int32), 4, 0)
    permute(places := np.zeros(4, np.int64), 4, 0)
    assert sorted(places) == [0, 1, 2, 3]


@pytest.mark.slow
def test_importing_loads_nothing_heavy():
    heavy = "{'llvmlite', 'rich', 'typer', 'pooch', 'numpy.random'}"
    script = f"import sys; [getattr(ad, name) for name in dir(ad)]; print({heavy} & set(sys.modules))"
    assert output_of(script) == "set()"


@pytest.mark.slow
def test_memory_is_flat_over_many_calls_many_models_and_much_compiling():
    if sys.platform != "linux":
        missing("this reads /proc")
    script = """
        import ctypes, gc, mmap
        from adamas.devices.cpu import machine

        model, x = networks.classifier(), networks.points(300)[0]
        gc.freeze()  # Collections are then quick.

        def megabytes_after(calls, models, compilations):
            for call in range(calls):
                model.predict(x[: 1 + call * 37 % (7 if call % 100 else 299)])
            for _ in range(models):
                networks.cnn().fit(*networks.images(4), verbose=False)
                gc.collect()  # Or the peak depends on how many dropped models wait for the collector.
            for _ in range(compilations):
                machine.compile_object("define void @f() { ret void }", machine.host())
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)  # Memory that has been freed is no leak.
            return int(open('/proc/self/statm').read().split()[1]) * mmap.PAGESIZE / 2**20

        before = megabytes_after(500, 8, 100)
        print(megabytes_after(500_000, 50, 200) - before)
    """
    assert float(output_of(script)) < 2
