"""The gradient of a table, as the entries that a batch looked up."""

import numpy as np

from adamas.graph import views
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.sparse import Entries
from adamas.graph.value import ROWS, parameter


def test_a_gradient_that_reaches_a_table_twice_is_listed_twice():
    table, indices = parameter("table", (5, 3)), parameter("indices", (ROWS, 2))
    entries = Entries.of(*gradients(views.take(table + table, indices, 0), [table]))
    found, parts = interpret([entries.indices, entries.parts], {"indices": np.array([[1.0, 3.0]])}, 1)
    assert found.tolist() == [[1, 3, 1, 3]]
    assert parts.sum() == 2 * 2 * 3
