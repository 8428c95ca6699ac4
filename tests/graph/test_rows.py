"""A network's values with a fixed number of rows have the same results and gradients as with `ROWS`."""

import numpy as np
import pytest

from adamas.graph import ops, views
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.rows import with_row_count
from adamas.graph.sparse import Entries
from adamas.graph.value import ROWS, parameter
from tests.support.cases import CASES

SMALL_CASES = [case for case in CASES if case.is_small]


@pytest.mark.parametrize("rows", [pytest.param(1, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_results_and_gradients_are_those_of_a_batch(case, rows):
    arrays = case.arrays(rows)
    expected = interpret(case.graph(), arrays, rows)
    for actual, wanted in zip(interpret(case.fixed_graph(rows), arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-10, atol=1e-12)


def test_a_replacement_of_another_shape_is_refused():
    x = parameter("x", (ROWS, 3))
    with pytest.raises(ValueError, match="cannot replace"):
        with_row_count([x * 2], {x: parameter("y", (5, 3))}, 4)


def test_a_sparse_gradient_adds_up_lookups_by_batches_of_different_sizes():
    table, indices = parameter("table", (9, 2)), parameter("indices", (ROWS, 3))
    looked_up = ops.square(views.take(table, indices, 0))
    losses = [with_row_count([looked_up], {indices: parameter(f"i{n}", (n, 3))}, n)[0].sum() for n in (4, 6)]
    (gradient,) = gradients(losses[0] + losses[1], [table])
    entries = Entries.of(gradient)
    updated = entries.written(table, entries.read(table) - entries.totals)

    random = np.random.default_rng(0)
    arrays = {"table": random.normal(size=(9, 2))} | {
        f"i{n}": random.integers(7, size=(n, 3)) for n in (4, 6)
    }
    actual, expected = interpret([updated, table - gradient], arrays)
    np.testing.assert_allclose(actual, expected)
