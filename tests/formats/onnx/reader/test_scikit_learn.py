"""The graphs that skl2onnx writes for scikit-learn's multilayer perceptrons."""

import numpy as np
import onnx
import pytest

import adamas as ad
from tests.support.onnx_graphs import assert_agrees, graph, normal, read, references

pytestmark = pytest.mark.filterwarnings("error::adamas.DataWarning")

HIDDEN = """s = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, 1.0]>(X) c = Cast<to=1>(s)
    m = MatMul(c, w) a = Add(m, b) h = Relu(a) n = MatMul(h, v) z = Add(n, d)"""


def weights(outputs):
    return {"w": normal(3, 4), "b": normal(1, 4), "v": normal(4, outputs), "d": normal(1, outputs)}


def classifier(labels, is_zipped):
    is_text, is_binary = isinstance(labels[0], str), len(labels) == 2
    kind, listed = "string" if is_text else "int64", str(labels).replace("'", '"')
    head = "q = Sigmoid(z) r = Sub(unity, q) p = Concat<axis=1>(r, q)" if is_binary else "p = Softmax(z)"
    zipped = f"ai.onnx.ml.ZipMap<classlabels_{kind}s={listed}>" if is_zipped else "Identity"
    body = f"""{HIDDEN} {head} best = ArgMax<axis=1>(p)
        found = ai.onnx.ml.ArrayFeatureExtractor(classes, best) flat = Reshape(found, vector)
        label = Identity(flat) probabilities = {zipped}(p)"""
    outputs = f"{kind} label, {f'seq(map({kind}, float))' if is_zipped else 'float'} probabilities"
    arrays = {
        "unity": np.float32(1),
        "vector": [-1],
        "classes": np.array(labels, object if is_text else None),
    }
    return graph("float[N,3] X", body, 14, outputs, **weights(1 if is_binary else len(labels)), **arrays)


@pytest.mark.parametrize(
    ("labels", "is_zipped"), [([3, 7], True), (["cat", "dog", "eel"], True), (["no", "yes"], False)]
)
def test_a_classifier_gives_probabilities_and_labels_and_is_trained(tmp_path, labels, is_zipped):
    onnx.save(source := classifier(labels, is_zipped), tmp_path / "m.onnx")
    model, x = ad.load(tmp_path / "m.onnx", "cpu"), 2 + normal(16, 3)
    named, probabilities = references(source, X=x)
    expected = np.array([list(row.values()) for row in probabilities] if is_zipped else probabilities)
    assert model.labels == labels
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)
    assert [model.labels[best] for best in model.predict(x).argmax(1)] == named.tolist()
    y = np.arange(16) % len(labels)
    losses = model.fit(x, y, epochs=5, verbose=False)["loss"]
    assert losses[0] == pytest.approx(-np.log(expected[range(16), y]).mean(), 1e-3)
    assert losses[-1] < losses[0]


def test_a_regressor_trains_its_weights_and_not_its_scaler(tmp_path):
    source = graph("float[N,3] X", f"{HIDDEN} y = Reshape(z, column)", column=[-1, 1], **weights(1))
    contents = read(source, tmp_path)
    assert_agrees(source, contents, X=normal(5, 3))
    assert [weight.value.size for weight in contents.network.trained] == [12, 4, 4, 1]


@pytest.mark.parametrize(
    "body",
    [
        *(f'y = ai.onnx.ml.Normalizer<norm="{norm}">(X)' for norm in ("MAX", "L1", "L2")),
        "y = ai.onnx.ml.ArrayFeatureExtractor(X, columns)",
        "y = ai.onnx.ml.Binarizer<threshold=0.5>(X)",
    ],
)
def test_the_steps_of_a_pipeline(tmp_path, body):
    source = graph("float[N,3] X", body, columns=[2, 0])
    assert_agrees(source, read(source, tmp_path), X=normal(9, 3) * np.float32(np.arange(9)[:, None]))
