"""Winograd's rounding decides no branch: gradients on nearly blank images are those of float64."""

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import launches
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of
from tests.support import cases
from tests.support.guarded import assert_close, build, guarded_device, run
from tests.support.internals import inference_programs
from tests.support.model_files import network_of
from tests.support.random_networks import weights_by_name

pytestmark = pytest.mark.slow


def network(kind):
    size, widths = (5, (48, 51)) if kind == "5x5" else (3, (24, 35))
    activation = {"leaky": "leaky_relu", "ties": None}.get(kind, "relu")
    options = {"padding": "same" if kind in ("ties", "no bias") else "valid", "use_bias": kind != "no bias"}
    layers = [ad.Conv2D(filters, size, activation=activation, **options) for filters in widths]
    pool = [ad.MaxPooling2D()] * (kind in ("pooled", "ties"))
    return ad.Sequential(
        [ad.Input((22, 21, 1)), *layers, *pool, ad.Flatten(), ad.Dense(1)], seed=0, device="cpu"
    )


def images(brightest, seed):
    """98% zeros. The rest spread over all orders of magnitude, and are signed if `brightest` is negative."""
    random, shape = np.random.default_rng(seed), (4, 22, 21, 1)
    values = abs(brightest) ** random.random(shape) * random.choice([1, np.sign(brightest)], shape)
    return (values * (random.random(shape) < 0.02)).astype(np.float32)


def largest_error(model, x):
    """Of any weight's gradient, relative to its largest element."""
    graph = network_of(model)
    (y,) = expand([graph.outputs[0].value], training=True)
    weights = [weight.value for weight in graph.trained]
    arrays = weights_by_name(model)
    arrays[name_of(graph.inputs[0].value)] = x.astype(float)
    expected = interpret(gradients(ops.sum(y, 1), weights), arrays, len(x))
    _, actual = model.gradients(x, np.zeros(len(x)), loss=lambda _, outputs: outputs * len(x))
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(actual, expected, strict=True))


@pytest.mark.parametrize("kind", ["relu", "5x5", "pooled", "leaky", "ties", "no bias"])
def test_gradients_on_nearly_blank_images_are_those_of_float64(kind):
    model = network(kind)
    for seed, brightest in enumerate([1, 255, 65_535, -65_535]):
        assert largest_error(model, images(brightest, seed)) < 1e-3
    steps = (program.plan.step for program in inference_programs(model) if not program.plan.setup)
    assert any(
        each.kernel.anchor.op == "winograd_conv"
        for step in steps
        for each in launches(step)
        if each.kernel.anchor is not None
    )


def test_small_biases_beside_bright_pixels_keep_their_sign():
    model, random = network("relu"), np.random.default_rng(0)
    model.set_weights([w + (w.ndim == 1) * random.normal(0, 1e-3, w.shape) for w in model.get_weights()])
    assert largest_error(model, images(65_535, 0)) < 1e-3


@pytest.mark.parametrize(("chip", "size"), [("avx512", 3), ("sse", 4), ("neon", 5)])
def test_blank_windows_give_exact_zeros_within_the_buffers_of_any_chip(chip, size):
    case, random = cases.conv((11, 10), 70, 67, (size, size), same=True), np.random.default_rng(0)
    arrays, output = case.arrays(3), case.graph()[0]
    arrays["p0"] *= (random.random((3, 11, 10, 1)) < 0.04) * random.choice([1e-3, 65_535], (3, 11, 10, 1))
    arrays["p2"] *= 0
    program = build(guarded_device(chip, 2), [output], case.batch)
    assert any(each.name.startswith("winograd_conv") for each in launches(program.plan.step))
    (actual,), (expected,) = run(program, arrays, 3), interpret([output], arrays, 3)
    assert (np.sign(actual) == np.sign(expected)).all()
    assert_close(actual, expected)
