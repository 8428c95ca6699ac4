from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas import data
from tests.conftest import missing
from tests.support.c_programs import Program, difference, stirred


@pytest.fixture
def session():
    try:
        import onnxruntime
    except ImportError:
        missing("onnxruntime is not installed")
    return onnxruntime.InferenceSession


@pytest.fixture
def saved(adamas, points):
    """Fits a model with these steps, and saves it as model.safetensors."""

    def fit(*steps):
        pipeline = data.Pipeline(steps, target="y").fit(points)
        model = ad.Sequential([ad.Input(pipeline.shape), ad.Dense(2, "softmax")], seed=0, device="cpu")
        model.fit(points, pipeline=pipeline, verbose=False)
        model.save("model.safetensors")
        return model

    return fit


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_each_format_predicts_as_the_model_does(adamas, saved, points, session):
    wanted, raw = saved(data.Standardize()).predict(points), points.drop("y").to_numpy()
    for out, written in {"m.onnx": "m.onnx", "m.c": "m.c, m.h", "m.safetensors": "m.safetensors"}.items():
        assert adamas("export", "model.safetensors", out) == (0, "", f"adamas: Wrote {written}.\n")
    np.testing.assert_allclose(session("m.onnx").run(None, {"numbers": raw})[0], wanted, atol=1e-5)
    assert difference(Program()(raw), wanted) < 1e-5
    copy = ad.load("m.safetensors", device="cpu")
    assert copy.labels == ["down", "up"]
    np.testing.assert_array_equal(copy.predict(points), wanted)


def test_a_length_takes_a_bidirectional_model_to_c(adamas, session):
    layers = [ad.Input((None, 2)), ad.Masking(), ad.Bidirectional(ad.LSTM(3)), ad.Dense(1)]
    model = stirred(ad.Sequential(layers, seed=0, device="cpu"))
    model.save("model.safetensors")
    x = np.random.default_rng(0).normal(size=(3, 5, 2))
    x[0, 3:] = x[1, :2] = 0
    assert "--length" in adamas("export", "model.safetensors", "m.c").err
    for out in ("m.c", "m.onnx"):
        assert adamas("export", "model.safetensors", out, "--length", 5).code == 0
    assert difference(Program()(x), model.predict(x)) < 1e-5
    assert session("m.onnx").get_inputs()[0].shape == ["rows", 5, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["./model.safetensors"], "is the model itself"),
        (["m.pt"], "must end in .onnx, .c or .safetensors"),
        (["m.safetensors", "--no-preprocessing"], "--no-preprocessing is for .onnx and .c"),
        (["m.safetensors", "--length", 3], "--length is for .onnx and .c"),
        (["m.c", "--length", 3], "its pipeline sets the length"),
        (["nowhere/m.c"], "not a folder that you can write in"),
        (["nowhere/m.safetensors"], "nowhere"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(adamas, saved, arguments, message):
    saved()
    before, run = files(), adamas("export", "model.safetensors", *arguments)
    assert run.code == 1
    assert message in run.err
    assert files() == before


@pytest.mark.parametrize("out", ["m.onnx", "m.c"])
@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([data.Derive("a", "a * b")], "step 1, Derive"),
        ([data.Log("a", offset=9), data.OneHot("a", most=2)], "step 2, OneHot, of logarithms"),
    ],
)
@pytest.mark.usefixtures("session")
def test_a_step_that_cannot_be_exported_is_named_and_never_dropped(adamas, saved, out, steps, message):
    saved(*steps)
    assert adamas("export", "model.safetensors", out, "--no-preprocessing").code == 0
    before, run = files(), adamas("export", "model.safetensors", out)
    assert run.code == 1
    assert message in run.err
    assert "--no-preprocessing" in run.err
    assert files() == before
