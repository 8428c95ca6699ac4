"""Attention that is spelled out becomes one op, but only where that gives the same result."""

import numpy as np
import onnx
import pytest

import adamas as ad
from benchmarks import minilm
from tests.conftest import missing
from tests.support.model_files import interpreted, network_of
from tests.support.onnx_graphs import assert_agrees, graph, normal, ops_in, read, reference, small_encoder

pytestmark = pytest.mark.filterwarnings("error::adamas.DataWarning")

INPUTS = "float[N,2,3,4] q, float[N,2,4,3] k, float[N,2,3,5] v, bool[N,1,1,3] m"
ARRAYS = {
    "half": np.float32(0.5),
    "zero": np.float32(0),
    "lowest": np.finfo(np.float32).min,
    "low": np.float32(-3),
    "hidden": np.float32(-np.inf),
    "bias": normal(2, 3, 3),
    "causal": np.triu(np.full((3, 3), -np.inf, np.float32), 1),
    "merged": [-1, 3, 3],
}


def inputs(mask=((1, 1, 0), (0, 0, 0))):
    arrays = {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 4, 3), "v": normal(2, 2, 3, 5)}
    return arrays | {"m": np.array(mask, bool)[:, None, None]}


@pytest.mark.parametrize(
    ("steps", "is_fused"),
    [
        ("p = Softmax(s)", True),
        ("a = Mul(half, s) b = Div(a, half) c = Add(bias, b) p = Softmax(c)", True),
        ("a = Add(s, causal) p = Softmax(a)", True),
        ("a = Add(s, bias) b = Where(m, a, lowest) p = Softmax(b)", True),
        ("a = Where(m, lowest, s) b = Add(a, causal) p = Softmax(b)", True),
        ("a = Where(m, s, hidden) b = Softmax(a) n = IsNaN(b) p = Where(n, zero, b)", True),
        ("a = Where(m, s, low) p = Softmax(a)", False),
        ("a = Add(s, bias) b = Mul(a, half) p = Softmax(b)", False),
        ("a = Mul(s, bias) p = Softmax(a)", False),
        ("a = Div(half, s) p = Softmax(a)", False),
        ("a = Add(s, s) p = Softmax(a)", True),
        ("p = Softmax<axis=2>(s)", False),
        ("a = Softmax(s) p = Dropout(a)", False),
    ],
)
def test_a_pattern_is_fused_only_if_that_changes_nothing(tmp_path, steps, is_fused):
    source = graph(INPUTS, f"s = MatMul(q, k) {steps} y = MatMul(p, v)", **ARRAYS)
    contents = read(source, tmp_path)
    assert_agrees(source, contents, **inputs())
    assert ("attention" in ops_in(contents.network)) == is_fused


def test_a_query_that_sees_no_key_gives_zeros(tmp_path):
    source = graph(
        INPUTS, "s = MatMul(q, k) a = Where(m, s, hidden) p = Softmax(a) y = MatMul(p, v)", **ARRAYS
    )
    (y,) = interpreted(read(source, tmp_path), *inputs().values())
    np.testing.assert_allclose(y[0], reference(source, **inputs())[0], atol=1e-5)
    assert not y[1].any()


def test_a_learned_bias_stays_one_trained_weight(tmp_path):
    source = graph(INPUTS, "s = MatMul(q, k) a = Add(s, bias) p = Softmax(a) y = MatMul(p, v)", **ARRAYS)
    assert [weight.value.size for weight in read(source, tmp_path).network.trained] == [18]


@pytest.mark.parametrize(
    ("body", "is_gelu"),
    [
        ("a = Div(x, root) e = Erf(a) b = Add(e, unit) c = Mul(x, b) y = Mul(c, half)", True),
        ("a = Div(x, root) e = Erf(a) b = Add(unit, e) c = Mul(half, b) y = Mul(x, c)", True),
        ("a = Div(root, x) e = Erf(a) b = Add(e, unit) c = Mul(x, b) y = Mul(c, half)", False),
        ("a = Div(x, root) e = Erf(a) b = Add(e, unit) c = Mul(a, b) y = Mul(c, half)", False),
    ],
)
def test_a_gelu_that_is_spelled_out_becomes_the_ops(tmp_path, body, is_gelu):
    source = graph("float[N,3] x", body, root=np.float32(2**0.5), unit=np.float32(1), half=np.float32(0.5))
    contents = read(source, tmp_path)
    assert_agrees(source, contents, x=normal(4, 3))
    assert (contents.network.outputs[0].value == ad.ops.gelu(contents.network.inputs[0].value)) == is_gelu


@pytest.mark.slow
def test_an_encoder_is_trained_saved_and_exported(tmp_path):
    onnx.save(source := small_encoder(20), tmp_path / "m.onnx")
    model, batch = ad.load(tmp_path / "m.onnx", "cpu"), minilm.sentences(3, 6, 20)
    batch["attention_mask"][2] = 0
    np.testing.assert_allclose(model.predict(batch), reference(source, **batch), atol=1e-5)
    before = model.get_weights()
    losses = model.fit(batch, np.zeros((3, 6, 8)), loss="mse", epochs=3, verbose=False)["loss"]
    assert losses[-1] < losses[0]
    assert [(old != new).any() for old, new in zip(before, model.get_weights(), strict=True)] == [True] * 6
    model.save(tmp_path / "m.safetensors")
    ad.load(tmp_path / "m.safetensors", "cpu").export(tmp_path / "again.onnx")
    again = reference(onnx.load(tmp_path / "again.onnx"), **batch)
    np.testing.assert_allclose(again, model.predict(batch), atol=1e-5)


@pytest.mark.slow
def test_minilm_as_published_agrees_with_onnx_runtime():
    try:
        path = minilm.published()
    except (ImportError, OSError) as error:
        missing(f"MiniLM cannot be downloaded: {error}")
    model, source = ad.load(path, "cpu"), onnx.load(path)
    assert ops_in(network_of(model)).count("attention") == 6
    for shape in [(1, 5), (3, 37)]:
        batch = minilm.sentences(*shape)
        np.testing.assert_allclose(model.predict(batch), reference(source, **batch), 0, 1e-4)
