"""Attention's kernels against the interpreter, and the memory that their plans take."""

import numpy as np
import pytest

from adamas.compiler.plan import Computation, launches
from adamas.compiler.planner import make_plan
from adamas.devices.choice import open_device
from adamas.devices.gpu.device import gpu_plan
from adamas.graph.attention import nodes
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from adamas.kernels.cpu.families import generate
from adamas.kernels.gpu.attention_tiles import Geometry
from adamas.kernels.gpu.limits import Limits
from tests.support.anywhere import Compiled
from tests.support.attention_cases import Scene, random_scene
from tests.support.cases import Case
from tests.support.devices import CHOSEN, chosen_device, device_names
from tests.support.guarded import CHIPS, assert_close, build, guarded_device, run, seeds


def as_case(scene):
    return Case(scene.name, scene, scene.shapes, scene.batch)


def check(scene, device):
    case = as_case(scene)
    outputs, arrays = case.graph(), case.arrays(case.batch)
    program = build(device, outputs, case.batch)
    results = run(program, arrays, case.batch)
    for actual, expected in zip(results, interpret(outputs, arrays, case.batch), strict=True):
        assert_close(actual, expected, floor=1)  # With one key, the gradient of the scores is 0.
    return [launch for launch in launches(program.plan.step) if launch.name.startswith("attention")]


@pytest.mark.parametrize("seed", seeds(quick=0, slow=2))
def test_random_mixtures_of_features_match_the_interpreter(seed):
    check(random_scene(seed), guarded_device(list(CHIPS)[seed % 4]))


@pytest.mark.slow
def test_a_few_queries_of_a_great_depth_have_a_kernel_of_their_own():
    scene = Scene(2, 37, (6, 2), (141, 9), bias="hk", masks=("bk",))
    forward, _ = check(scene, guarded_device("avx2"))
    assert "head_block" in forward.kernel.anchor.attrs


@pytest.mark.slow
def test_threads_share_one_long_head_by_its_queries_and_by_its_keys():
    scene = Scene(430, 430, (1, 1), (16, 9), bias="k", masks=("bk",), is_causal=True, batch=1)
    device = guarded_device("avx2")
    kernels = [launch.kernel for launch in check(scene, device)]
    assert len(kernels) == 3
    assert all(generate(kernel, device.target.chip).task_count > 1 for kernel in kernels)


@pytest.fixture(params=device_names("cpu", "opencl", "cuda"))
def device(request):
    return open_device(chosen_device(request))


@pytest.mark.slow
@pytest.mark.parametrize("device", device_names("opencl", "cuda"), indirect=True)
@pytest.mark.parametrize("seed", range(2 if CHOSEN is None else 12))
def test_every_tile_of_a_gpu_matches_the_interpreter(device, seed, monkeypatch):
    """The largest tile is slow to compile for PoCL, where only one of the shared op cases has it."""
    geometry = [Geometry(16, 2), Geometry(4, 1), Geometry(16, 4), Geometry(16, 1)][seed % 4]
    monkeypatch.setattr("adamas.kernels.gpu.attention.geometry_for", lambda *_: geometry)
    case = as_case(random_scene(seed + 3, (1, 7, 17, 33, 70, 139)))
    outputs, rows = case.graph(), max(case.batch - 1, 1)
    arrays = case.arrays(rows)
    results = Compiled(device, outputs, case.batch)(arrays, rows)
    for actual, expected in zip(results, interpret(outputs, arrays, rows), strict=True):
        assert_close(actual, expected, floor=1)


@pytest.mark.slow
def test_second_derivatives_with_a_depth_of_one(device):
    """Each head is then a column, whose elements are not neighbours in memory."""
    q, k, v = (parameter(name, (ROWS, 3, 2, 1)) for name in "qkv")
    (first,) = gradients(nodes.attention(nodes.Attention(q, k, v)), [v], q)
    outputs = gradients(first, [k], v)
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal((2, 3, 2, 1), np.float32) for name in "qkv"}
    assert_close(Compiled(device, outputs, 2)(arrays, 2)[0], interpret(outputs, arrays, 2)[0])


@pytest.mark.parametrize("length", [512, 8192])
def test_a_gpu_keeps_no_scores(length):
    scene = Scene(length, length, (4, 2), (32, 32), "hk", ("bk", "bq"), is_causal=True, rate=0.1)
    outputs = dict(zip("abcde", as_case(scene).graph(), strict=False))
    plan = gpu_plan(Computation(outputs, 1), Limits(132, 1024, 48 << 10, 4096))
    assert sum(plan.arena_bytes.values()) < 4 * length * 4 * 32 * 4  # This is four times the query.


@pytest.mark.slow
def test_what_is_hidden_changes_nothing_and_what_is_seen_is_not_swallowed(device):
    q, k, v, g = (parameter(name, (ROWS, 20, 2, 5)) for name in "qkvg")
    keys, queries = parameter("keys", (ROWS, 1, 1, 20)), parameter("queries", (ROWS, 1, 20, 1))
    y = nodes.attention(nodes.Attention(q, k, v, masks=(keys > 0, queries > 0), is_causal=True))
    outputs = [y, *gradients(y, [q, k, v], g)]
    program = Compiled(device, outputs, 3)
    random = np.random.default_rng(0)
    clean = {name: random.standard_normal((3, 20, 2, 5), np.float32) for name in "qkvg"}
    is_real = random.random((3, 20)) < 0.6
    is_real[0, 9], is_real[2] = True, False
    clean |= {"keys": is_real[:, None, None].astype("f4"), "queries": is_real[:, None, :, None].astype("f4")}
    expected = program(clean, 3)
    assert not any(array[~is_real].any() for array in expected)
    for junk in (np.nan, np.inf, 3e38):
        dirty = clean | {
            name: np.where(is_real[..., None, None], clean[name], np.float32(junk)) for name in "qkvg"
        }
        np.testing.assert_array_equal(program(dirty, 3), expected)

    for name in "qkv":
        dirty = clean | {name: clean[name].copy()}
        dirty[name][0, 9, 1, 3] = np.nan
        is_spoiled = np.zeros((3, 20, 2), bool)
        is_spoiled[0, 9 : 10 if name == "q" else None, 1] = True
        is_spoiled &= is_real[..., None]
        for result in (program(dirty, 3)[0], interpret([y], dirty, 3)[0]):
            np.testing.assert_array_equal(np.isnan(result).any(3), is_spoiled)
            assert_close(result[~is_spoiled], expected[0][~is_spoiled])


@pytest.mark.parametrize("batch", [1, 8])
def test_memory_grows_in_proportion_to_the_length(batch):
    target = guarded_device("avx2", threads=2).target

    def planned_bytes(length):
        scene = Scene(length, length, (4, 2), (32, 32), "hk", ("bk", "bq"), is_causal=True, rate=0.1)
        plan = make_plan(Computation(dict(zip("abcde", as_case(scene).graph(), strict=False)), batch), target)
        kernels = (launch.kernel for launch in launches(plan.step) if launch.name.startswith("attention"))
        scratch = max(sum(generate(kernel, target.chip).scratch_bytes) for kernel in kernels)
        return sum(plan.arena_bytes.values()) + scratch

    short, long = planned_bytes(512), planned_bytes(8192)
    assert long <= 16 * short
    assert long < 8192 * 8192  # One head's scores would take four times as much.
