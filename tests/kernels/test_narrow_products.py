"""Layers with very few inputs or outputs, and rows that are shorter than a vector."""

import numpy as np
import pytest

from adamas.compiler.plan import Computation
from adamas.graph import composites, ops
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, name_of, parameter
from tests.support.cases import dense
from tests.support.guarded import assert_close, build, check_case, guarded_device, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("chip", "positions", "depth", "columns"),
    [
        ("avx2", (), 37, 1),
        ("avx2", (3,), 3, 20),
        ("avx512", (), 18, 3),
        ("neon", (), 9, 2),
        ("sse", (), 1, 1),
    ],
)
def test_a_narrow_layer_and_its_gradients_match_the_interpreter(chip, positions, depth, columns):
    check_case(dense((ROWS, *positions), depth, columns, 43), guarded_device(chip))


@pytest.mark.parametrize(("depth", "columns"), [(37, 3), (4, 21)])
def test_a_narrow_layer_has_the_bits_of_a_register_tile_and_keeps_nan_to_its_row(depth, columns):
    output = ops.tanh(parameter("x", (ROWS, depth)) @ parameter("w", (depth, columns)))
    random = np.random.default_rng(0)
    arrays = {
        "x": random.standard_normal((35, depth), "f"),
        "w": random.standard_normal((depth, columns), "f"),
    }
    arrays["x"][20, -1] = np.nan
    device = guarded_device("avx2", threads=1)
    tiled = device.build(Computation({"out": output}, 35, steady=frozenset("w")))  # Inference uses tiles.
    (narrow,) = run(build(device, [output], 35), arrays, 35)
    np.testing.assert_array_equal(narrow, run(tiled, arrays, 35)[0])
    assert np.flatnonzero(np.isnan(narrow).any(1)).tolist() == [20]


@pytest.mark.parametrize("width", [1, 3])
def test_vectors_span_short_rows_through_slices_broadcasts_and_random_numbers(width):
    x, scale = parameter("x", (ROWS, 2 * width + 1)), parameter("scale", (width,))
    noisy = composites.dropout(ops.exp(x[:, 1::2]) * scale + ops.tanh(x)[:, -1:], 0.5, 1)
    outputs = composites.expand([noisy], training=True)
    random = np.random.default_rng(0)
    arrays = {"x": random.standard_normal((43, 2 * width + 1), "f"), "scale": random.random(width, "f")}
    arrays |= {name_of(RANDOM_KEY): np.array(5, np.uint32), name_of(FIRST_ROW): np.array(2, np.uint32)}
    (actual,) = run(build(guarded_device("avx2"), outputs, 43), arrays, 43)
    assert_close(actual, interpret(outputs, arrays, 43)[0])
