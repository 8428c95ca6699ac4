"""Products that skip zeros, or use a repeated lookup once, give what the plain ones do."""

from dataclasses import replace

import numpy as np
import pytest

from adamas.compiler.plan import launches
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.cpu.machine import host
from adamas.graph import ops, views
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from tests.support.cases import Case, conv, dense
from tests.support.guarded import CHIPS, GUARD_BYTES, assert_close, build, check_case, guarded_device, run

pytestmark = pytest.mark.slow


def with_zeros(case, rows, share):
    arrays = case.arrays(rows)
    arrays["p0"] *= np.random.default_rng(1).random(arrays["p0"].shape) >= share
    return arrays


@pytest.mark.parametrize("chip", CHIPS)
def test_inputs_with_any_share_of_zeros_match_the_interpreter(chip):
    case = dense((ROWS, 9), 37, 275, 20)
    outputs = case.graph()
    program = build(guarded_device(chip), outputs, case.batch)
    for rows, share in ((20, 0.97), (20, 0.875), (13, 0.5), (1, 0.95), (7, 1)):
        arrays = with_zeros(case, rows, share)
        arrays["p0"][0, 3] = share < 1  # A full line among the sparse ones.
        for actual, expected in zip(
            run(program, arrays, rows), interpret(outputs, arrays, rows), strict=True
        ):
            assert_close(actual, expected)


def test_a_sparse_row_has_the_same_bits_among_dense_ones():
    case = dense((ROWS, 4), 64, 256, 6)
    program = build(guarded_device(threads=1), case.graph()[:1], case.batch)
    sparse, mixed = with_zeros(case, 6, 0.93), case.arrays(6)
    mixed["p0"][0] = sparse["p0"][0]
    np.testing.assert_array_equal(run(program, sparse, 6)[0][0], run(program, mixed, 6)[0][0])


def test_zeros_are_skipped_but_nan_is_not():
    case = dense((ROWS, 4), 64, 256, 2)
    arrays = with_zeros(case, 2, 1)
    arrays["p0"][1, 2, 63] = np.nan
    arrays["p1"][5] = np.inf
    (result,) = run(build(guarded_device(), case.graph()[:1], 2), arrays, 2)
    assert np.isnan(result[1, 2]).all()
    assert np.isfinite(result).sum() == 7 * 256


def looked_up(entries, spread, then=lambda x, w, v: ops.tanh(x @ w) + x @ v):
    """Indices reach past both ends of the table."""

    def function(table, x, w, v):
        return then(views.take(table, ops.floor(x * spread + entries / 2), 0), w * 0.2, v * 0.2)

    return Case(f"{entries} entries", function, ((entries, 35), (ROWS, 41), (35, 44), (35, 44)), batch=11)


def told(program):
    anchors = (launch.kernel.anchor for launch in launches(program.plan.step))
    return sorted(a.attrs["merged"] for a in anchors if a is not None and "merged" in a.attrs)


@pytest.mark.parametrize(
    ("chip", "threads", "case"),
    [
        ("avx2", 1, looked_up(9, 4)),
        ("avx512", 3, looked_up(1, 1)),
        ("neon", 1, looked_up(300, 90)),
        ("sse", 2, looked_up(20011, 5000)),  # More entries than buckets.
    ],
    ids=str,
)
def test_products_beside_a_lookup_match_the_interpreter(chip, threads, case):
    assert told(check_case(case, guarded_device(chip, threads))) == [False] * 4 + [True] * 2


def test_lookups_that_were_scaled_one_by_one_do_not_count_as_repeats():
    case = looked_up(9, 4, lambda x, w, v: (x * ops.sum(x, 1, keepdims=True)) @ (w + v))
    assert told(check_case(case, guarded_device())) == []


def test_a_gradient_that_is_also_read_by_place_is_not_merged():
    case = looked_up(9, 4)
    table, x, w, _ = case.parameters
    found = views.take(table, ops.floor(abs(x) * 4), 0)
    outputs = gradients(found @ w, [table, found], parameter("upstream", (ROWS, 41, 44)))
    program, arrays = build(guarded_device(), outputs, 11), case.arrays(11)
    for actual, expected in zip(run(program, arrays, 11), interpret(outputs, arrays, 11), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("size", [3, 5])
def test_the_gradient_of_an_image_that_overflows_the_cache_has_the_same_bits(size):
    case = conv((22, 13), 35, 41, (size, size), same=size == 3, batch=2)
    outputs, arrays, results = case.graph()[1:2], case.arrays(2), []
    for cache in (16 << 10, 1 << 20):
        machine = replace(host(), chip=replace(host().chip, l2_bytes=cache))
        program = build(CpuDevice(machine, 1, GUARD_BYTES), outputs, 2)
        assert any("winograd_input_grad" in launch.name for launch in launches(program.plan.step))
        results += run(program, arrays, 2)
    np.testing.assert_array_equal(*results)
    assert_close(results[0], interpret(outputs, arrays, 2)[0])
