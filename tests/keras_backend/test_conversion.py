"""`to_adamas` gives a model that predicts as the Keras model does, or says why it cannot."""

import numpy as np
import onnxruntime
import pytest

import adamas as ad
from adamas import keras
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import name_of

layers, ops = keras.layers, keras.ops
ROWS = 3
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=(ROWS, *shape)).astype("float32")


TOKENS = np.array([[3, 1, 0, 0], [2, 2, 4, 1], [1, 0, 0, 0]], "int32")


def built(x, *steps):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *steps])


def interpreted(model, x):
    """Return what an Adamas model predicts, without compiling it."""
    network = model._state.network
    parameters = [network.inputs[0].value, *(weight.value for weight in network.weights)]
    arguments = dict(zip(map(name_of, parameters), [x, *model.get_weights()], strict=True))
    return interpret(expand([network.outputs[0].value], training=False), arguments, len(x))[0]


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = layers.MultiHeadAttention(2, 3), layers.LayerNormalization()
        self.supports_masking = True

    def call(self, x):
        return self.norm(x + self.attention(x, x, use_causal_mask=True))


class Windows(layers.Layer):
    """Folds the halves of an image into the batch."""

    def __init__(self):
        super().__init__()
        self.conv = layers.Conv2D(2, 2)

    def call(self, x):
        return ops.reshape(self.conv(ops.reshape(x, (-1, 2, 4, 1))), (ops.shape(x)[0], -1))


def moving_the_rows(x):
    stacked = ops.softmax(ops.stack([x, 2 * x, ops.flip(x, 1)]), axis=0)
    return ops.transpose(ops.cumsum(ops.max(stacked, axis=-1), axis=0), (1, 0, 2))[:, 1:]


FUNCTIONS = {
    "rows on a later axis": moving_the_rows,
    "products of a row with itself": lambda x: ops.einsum("bij,bkj->bik", x, x) @ x,
    "a constant for each row": lambda x: ops.concatenate([x, ops.ones((ops.shape(x)[0], 1, 3))], 1),
    "sorting and taking": lambda x: ops.take_along_axis(x, ops.argsort(x[..., :1], axis=1), axis=1),
    "a flat table": lambda x: ops.reshape(ops.take(ops.reshape(x, (-1, 3)).T, [2, 0], axis=0).T, (-1, 8)),
    "booleans": lambda x: x > 0,
    "integers": lambda x: ops.argmax(x, -1),
}
CASES = {
    "images": lambda: (
        normal(6, 6, 2),
        layers.RandomFlip(),
        layers.SeparableConv2D(4, 3, padding="same"),
        layers.BatchNormalization(moving_mean_initializer="ones"),
        layers.MaxPooling2D(),
        layers.Conv2DTranspose(2, 2, 2),
        layers.Resizing(4, 5),
        layers.Dropout(0.5),
    ),
    "masked recurrent layers": lambda: (
        TOKENS,
        layers.Embedding(5, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.GRU(2, return_sequences=True),
        layers.SimpleRNN(2),
    ),
    "a cell in a loop": lambda: (
        normal(4, 3),
        layers.RNN([layers.GRUCell(2), layers.LSTMCell(2)], True, go_backwards=True),
    ),
    "a convolution of a constant state": lambda: (normal(2, 3, 1), layers.ConvLSTM1D(1, 2)),
    "attention": lambda: (
        TOKENS,
        layers.Embedding(5, 4, mask_zero=True),
        Block(),
        layers.GlobalAveragePooling1D(),
    ),
    "steps of a video": lambda: (normal(2, 3, 3, 1), layers.TimeDistributed(layers.Conv2D(2, 2))),
    "windows in the batch": lambda: (normal(4, 4, 1), Windows()),
    **{name: lambda f=f: (normal(4, 3), layers.Lambda(f)) for name, f in FUNCTIONS.items()},
}


@pytest.mark.parametrize("name", CASES)
def test_a_converted_model_predicts_the_same_for_a_batch(name):
    x, *steps = CASES[name]()
    model = built(x, *steps)
    found, expected = interpreted(model.to_adamas(), x), ops.convert_to_numpy(model(x, training=False))
    assert found.dtype.kind == expected.dtype.kind
    assert_close(found, expected)


class Scaled(keras.Model):
    def __init__(self):
        super().__init__(name="scaled")
        self.hidden, self.last = layers.Dense(4, "tanh", name="hidden"), layers.Dense(2, name="last")
        self.gain = self.add_weight(shape=(), initializer=keras.initializers.Constant(3), name="gain")
        self.order = self.add_weight(shape=(2,), initializer="ones", dtype="int32", trainable=False)

    def call(self, x):
        y = self.last(self.hidden(x["a"]) + x["b"])
        return {"y": self.gain * y, "picked": ops.take(y, self.order, axis=1)}


def test_a_subclassed_model_keeps_its_names_and_its_weights(tmp_path):
    model, x = Scaled(), {"a": normal(3), "b": normal(1)}
    expected = model(x)
    model.hidden.trainable = False
    model.to_adamas().save(tmp_path / "model.safetensors")
    converted = ad.load(tmp_path / "model.safetensors")
    assert converted.layer_names == ["hidden", "last", "scaled"]
    names = ["hidden/kernel", "hidden/bias", "last/kernel", "last/bias", "scaled/gain"]
    assert sorted(converted.named_weights) == sorted(names)
    picked, y = converted.predict(x)
    assert_close(y, np.asarray(expected["y"]))
    assert_close(picked, np.asarray(expected["picked"]))

    converted.set_weights({"scaled/gain": 6})
    assert_close(converted.predict(x)[1], 2 * y)
    assert float(model.gain) == 3
    assert [weight.name for weight in converted._state.network.trained] == [names[4], *names[2:4]]


def test_an_example_fixes_an_open_length():
    model = keras.Sequential([keras.Input((None, 2)), layers.LSTM(2)])
    with pytest.raises(ad.AdamasError, match=r"\(None, None, 2\).*Give to_adamas a batch"):
        model.to_adamas()
    x = normal(300, 2)
    with pytest.raises(ad.AdamasError, match=r"takes batches of \(None, None, 2\).*has \(300, 2\)"):
        model.to_adamas(x[0])
    assert_close(interpreted(model.to_adamas(x), x), np.asarray(model(x)))


def test_export_writes_onnx(tmp_path):
    x, *steps = CASES["attention"]()
    model = built(x, *steps)
    signature = [keras.InputSpec(shape=(None, 4), dtype="int32", name="tokens")]
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False, input_signature=signature)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"tokens": x})[0], np.asarray(model(x)))
    with pytest.raises(ad.AdamasError, match="exporting to 'tf_saved_model'"):
        model.export(tmp_path / "model")
    with pytest.raises(ValueError, match="Unrecognized format"):
        model.export(tmp_path / "model", format="other")


class Noisy(layers.Layer):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def call(self, x):
        return x + keras.random.normal(ops.shape(x), seed=self.seed)


REFUSED = {
    "mixes the rows of a batch in or before the layer 'mix'": lambda: layers.Lambda(
        lambda x: ops.where(ops.any(x > 1e6), 0, x), name="mix"
    ),
    "not the same for a row in a batch": lambda: layers.Lambda(lambda x: x / ops.shape(x)[0]),
    "is not the same for a row": lambda: layers.Lambda(lambda x: ops.cumsum(x, axis=0)),
    "changes a variable when it predicts": lambda: Noisy(keras.random.SeedGenerator(0)),
    "draws random numbers": lambda: Noisy(None),
    "must have a row for each input row": lambda: layers.Lambda(lambda x: ops.reshape(x, (-1, 1))),
    "layer 'loop': A loop .* has 300": lambda: layers.RNN(
        [layers.GRUCell(1), layers.GRUCell(1)], name="loop"
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_converted_is_refused(message):
    model = built(normal(300, 1), REFUSED[message]())
    with pytest.raises(ad.AdamasError, match=f"Cannot convert the model .*{message}"):
        model.to_adamas()


def test_a_stateful_model_is_refused_and_left_as_it_was():
    model = keras.Sequential([keras.Input((2, 1), batch_size=1), layers.LSTM(2, stateful=True)])
    with pytest.raises(ad.AdamasError, match="stateful"):
        model.to_adamas()
    assert not np.any(model.layers[0].states[0].numpy())


def test_a_model_without_weights_yet_is_refused():
    with pytest.raises(ad.AdamasError, match="no weights yet"):
        Scaled().to_adamas()
