"""Every product that skips zeros does skip them, keeps NaN, and owes nothing to the steps before it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import launches
from adamas.graph.interpreter import interpret
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS
from tests.support.cases import Case, dense
from tests.support.guarded import assert_close, build, guarded_device, run

pytestmark = pytest.mark.slow


def pooled(image, channels, filters, window, pool):
    def function(x, w):
        return windows.pool("max_pool", windows.conv(x, w, window), pool)

    return Case("pooled", function, ((ROWS, *image, channels), (*window.size, channels, filters)))


POOLED = pooled(
    (9, 14),
    11,
    67,
    Window((3, 4), (1, 2), (2, 1), before=(4, 0), after=(1, 3)),
    Window((3, 2), (2, 3), before=(2, 1), after=(1, 0)),
)


@dataclass(frozen=True)
class Product:
    op: str
    case: Case
    chip: str
    output: int
    """In the case's graph."""
    skipped: str
    other: str

    def __str__(self):
        return f"{self.op} {self.case} {self.chip}"

    def arrays(self, rows, share):
        """Half of the zeros are negative."""
        arrays = self.case.arrays(rows)
        arrays[self.skipped] *= np.random.default_rng(1).random(arrays[self.skipped].shape) >= share
        return arrays


@cache
def compiled(product):
    output = product.case.graph()[product.output]
    program = build(guarded_device(product.chip, 2), [output], product.case.batch)
    anchors = {launch.kernel.anchor for launch in launches(program.plan.step)} - {None}
    assert product.op in {anchor.op for anchor in anchors}
    return program, output


each_product = pytest.mark.parametrize(
    "product",
    [
        Product("matmul", dense((ROWS,), 1101, 203, 19), "avx2", 0, "p0", "p1"),
        Product("matmul", dense((ROWS,), 70, 1001, 150), "neon", 0, "p0", "p1"),
        Product("matmul", dense((ROWS,), 389, 401, 9), "avx512", 1, "upstream", "p1"),
        Product("outer_sum", dense((ROWS,), 260, 233, 171), "avx2", 2, "p0", "upstream"),
        Product("small_matmul", dense((ROWS, 3), 37, 75, 9), "sse", 0, "p0", "p1"),
        Product("small_outer_sum", dense((ROWS, 3), 37, 275, 9), "avx512", 2, "p0", "upstream"),
        Product("pooled_input_grad", POOLED, "avx512", 1, "upstream", "p1"),
        Product("pooled_kernel_grad", POOLED, "neon", 2, "upstream", "p0"),
    ],
    ids=str,
)


@each_product
def test_any_share_of_zeros_matches_the_interpreter(product):
    (program, output), batch = compiled(product), product.case.batch
    for rows, share in ((batch, 0.6), (batch, 0.97), (batch - 1, 1), (1, 0.9), (batch // 2, 0.45)):
        arrays = product.arrays(rows, share)
        assert_close(*run(program, arrays, rows), *interpret([output], arrays, rows))


@each_product
def test_zeros_of_either_sign_are_skipped(product):
    rows = product.case.batch
    arrays = product.arrays(rows, 1)
    arrays[product.other][...] = np.inf
    assert np.isfinite(run(compiled(product)[0], arrays, rows)).all()


@each_product
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_lone_number_that_is_not_finite_comes_through(product, number):
    (program, output), rows = compiled(product), product.case.batch
    arrays = product.arrays(rows, 1)
    arrays[product.skipped].flat[-1] = number
    with np.errstate(invalid="ignore"):
        (expected,) = interpret([output], arrays, rows)
    assert not np.isfinite(expected).all()
    assert not np.isfinite(run(program, arrays, rows)[0][~np.isfinite(expected)]).any()


@each_product
def test_a_step_that_diverged_leaves_no_trace(product):
    program, batch = compiled(product)[0], product.case.batch
    arrays = product.arrays(batch - 1, 0.95)
    (fresh,) = run(program, arrays, batch - 1)
    run(program, {n: a * np.float32("nan") for n, a in product.arrays(batch, 0).items()}, batch)
    program.run(arrays | {"out0": (after := np.empty_like(fresh))}, batch - 1)
    np.testing.assert_array_equal(after, fresh)


def test_a_mostly_zero_row_is_predicted_with_the_same_bits_in_any_company():
    model = ad.Sequential([ad.Input((1101,)), ad.Dense(203)], seed=0, device="cpu")
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 1101))
    x[10:] *= random.random((10, 1101)) > 0.9
    among_dense = model.predict(x)
    np.testing.assert_array_equal(model.predict(x[10:]), among_dense[10:])
    np.testing.assert_array_equal(model.predict(x[19]), among_dense[19])
