"""The products of a strip read and write only its own columns of the whole batch's matrices."""

import numpy as np
import pytest

from adamas.compiler.plan import launches
from adamas.graph.value import Value, parameter
from tests.support.guarded import assert_close, build, guarded_device, run

pytestmark = pytest.mark.slow

UNWRITTEN = 99


@pytest.mark.parametrize(
    ("chip", "rows", "length", "units", "strip", "is_split"),
    [
        ("avx2", 5, 1107, 3, range(48, 1107), True),
        ("avx512", 7, 213, 67, range(64, 144), False),
        ("neon", 150, 37, 131, range(16, 37), False),
    ],
)
def test_a_strips_products_keep_to_its_columns(chip, rows, length, units, strip, is_split):
    """Other ranks write the rest meanwhile, where memory is common. Elsewhere it is stale."""
    shapes = {"inputs": (rows, length), "upstream": (rows, units), "matrix": (len(strip), units)}
    inputs, upstream, matrix = (parameter(name, shape) for name, shape in shapes.items())
    products = [
        Value("matmul", (inputs, matrix), upstream.shape, "float32", transposed=False, strip=strip),
        Value("matmul", (upstream, matrix), inputs.shape, "float32", transposed=True, strip=strip),
        Value("outer_sum", (inputs, upstream), matrix.shape, "float32", strip=strip),
    ]
    program = build(guarded_device(chip), products, 1)
    anchors = [each.kernel.anchor for each in launches(program.plan.step) if each.kernel.anchor is not None]
    assert any(anchor.attrs.get("splits", 1) > 1 for anchor in anchors) == is_split

    random, is_own = np.random.default_rng(0), np.isin(np.arange(length), strip)
    for density in (1, 0.1):  # The second goes the way that skips zeros.
        x, g, w = (
            np.float32(random.normal(size=shape) * (random.random(shape) < density))
            for shape in shapes.values()
        )
        x[:, ~is_own] = np.nan
        outputs, back, gradient = run(program, dict(zip(shapes, (x, g, w), strict=True)), 1)
        assert_close(outputs, x[:, is_own] @ w)
        assert_close(back[:, is_own], g @ w.T)
        assert (back[:, ~is_own] == UNWRITTEN).all()
        assert_close(gradient, x[:, is_own].T @ g)
