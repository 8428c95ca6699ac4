"""GELU as one op."""

import numpy as np

from adamas import ops
from adamas.graph import gelu
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological
from tests.support.guarded import build, guarded_device, run


def test_only_a_graph_with_attention_gets_the_single_op():
    x = parameter("x", (ROWS, 5, 2, 4))
    for training in (False, True):
        for y, fuses in ((x, False), (ops.dot_product_attention(x, x, x), True)):
            found = {value.op for value in topological(expand([ops.gelu(y)], training=training))}
            assert ("gelu" in found, "erf" in found) == (fuses, not fuses)


def test_it_and_its_slope_are_as_accurate_as_the_docs_say_for_any_float():
    sizes = np.concatenate([np.linspace(0, 15, 50_000), np.geomspace(1e-30, 3e38, 5000)])
    arrays = {"x": np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)}
    x = parameter("x", arrays["x"].shape)
    spelled_out, single = ([y, *gradients(y, [x])] for y in (ops.gelu(x), gelu.fused(ops.gelu(x))))
    found = run(build(guarded_device(), single, 1), arrays, 1)
    for result, exact, scale in zip(found, interpret(spelled_out, arrays), (arrays["x"], 1), strict=True):
        assert (abs(result - exact) <= 5e-7 * abs(scale))[:-1].all()
        assert np.isnan(result[-1])
