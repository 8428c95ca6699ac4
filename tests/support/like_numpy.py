"""Comparing functions that are written for both `ops` and NumPy, wherever ops can run.

Each takes the module and an array of shape (rows, time, 4), and leaves the rows alone.
"""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import as_float, name_of, parameter
from tests.support.c_programs import SANITIZED, Program

X = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)


def network(function, shape=X.shape[1:]):
    x = ad.Input(shape)
    return ad.Model(x, function(x), seed=0)


def interpreted(model, x):
    """Return a model's outputs from the interpreter, which compiles nothing."""
    sized = with_shapes(model._state.network, (x.shape[1:],))
    outputs = expand([port.value for port in sized.outputs], training=False)
    return interpret(outputs, {name_of(sized.inputs[0].value): x}, len(x))


def exported(model, x, folder):
    import onnxruntime

    model.export(folder / "m.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "m.onnx", options).run(None, {"input": x})


def from_c(model, x, folder):
    """Return a model's outputs from its exported C, which stops at any stray access."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        model.export("m.c")
        found = Program(SANITIZED)(x)
    return [found[name] for name in found.dtype.names if name.startswith("output")]


def assert_same(actual, expected, name="", *, flat=False):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert flat or actual.shape == expected.shape, name
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, 1e-5, 2e-6, err_msg=str(name))


def check_all(found, functions, reference, x=X, **options):
    for actual, (name, function) in zip(found, functions.items(), strict=True):
        assert_same(actual, function(reference, x), name, **options)


def over_time(function):
    """Return a function whose result has no time axis, but depends on the order of the steps."""

    def summary(xp, x):
        y = function(xp, x) * 1.0
        return (xp.cumsum(y, 1) ** 2).sum(1) if y.ndim > 2 else y

    return summary


def check_ragged(functions, reference, folder):
    """Check the functions at any length, and with padding before and after the steps."""
    plain = network(lambda x: [f(ops, x) for f in functions.values()], (None, 4))
    plain.save(folder / "model")
    for x in (X, X[:, :3]):
        check_all(interpreted(ad.load(folder / "model"), x), functions, reference, x)
    check_all(exported(plain, X, folder), functions, reference)

    summaries = {name: over_time(function) for name, function in functions.items()}
    masked = network(lambda x: [f(ops, ad.Masking(9)(x)) for f in summaries.values()], (None, 4))
    padded = np.stack([np.pad(row, [(n, 2 - n), (0, 0)], constant_values=9) for n, row in enumerate(X)])
    check_all(interpreted(masked, padded), summaries, reference)
    check_all(exported(masked, padded, folder), summaries, reference)


def check_derivatives(function, reference, x=X, orders=2):
    """Check the result, and compare each order of derivative with finite differences of the one before."""
    given, direction = parameter("x", x.shape), np.random.default_rng(1).normal(size=x.shape)
    (y,) = expand([as_float(function(ops, given))], training=False)
    assert_same(interpret([y], {"x": x})[0], function(reference, x))
    y = (ops.sin(y) * np.random.default_rng(2).normal(size=y.shape)).sum()
    for _ in range(orders):
        slope = (gradients(y, [given])[0] * parameter("direction", x.shape)).sum()
        ahead, behind, exact = (
            interpret([each], {"x": x.astype(float) + by * direction, "direction": direction})[0]
            for each, by in ((y, 1e-6), (y, -1e-6), (slope, 0))
        )
        assert exact == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)
        y = slope
