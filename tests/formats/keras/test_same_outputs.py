"""Imported models give the outputs that Keras gives."""

import numpy as np
import pytest

import adamas as ad
from adamas.formats import foreign
from adamas.nn.activations import BY_NAME
from adamas.nn.optimization.losses import LossSpec
from tests.formats.keras import zoo
from tests.support.model_files import interpreted_model, network_of

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def agree(path, inputs, expected, compiled=False):
    model = ad.load(path, device="cpu")
    outputs = (
        model.predict(inputs if len(inputs) > 1 else inputs[0])
        if compiled
        else interpreted_model(model, *inputs)
    )
    outputs = outputs if isinstance(outputs, list) else [outputs]
    for port, ours, theirs in zip(network_of(model).outputs, outputs, expected, strict=True):
        assert ours.shape == theirs.shape, port.name
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, err_msg=port.name)
    return model


def round_trip(model, inputs, path, compiled=False):
    model.save(path)
    return agree(path, inputs, zoo.predictions(model, inputs), compiled)


def same(first, second):
    """Without compiling the second."""
    first, second = foreign.read(first), foreign.read(second)
    assert (first.network, first.loss_specs) == (second.network, second.loss_specs)
    np.testing.assert_equal(first.weights, second.weights)


@pytest.mark.slow
@pytest.mark.parametrize("make", zoo.MODELS)
def test_files_of_keras_3(keras, make, tmp_path):
    model, inputs = make(keras)
    ours = round_trip(zoo.scrambled(model), inputs, tmp_path / "m.keras", make in (zoo.planes, zoo.lines))
    np.testing.assert_equal(ours.get_weights(), model.get_weights())
    assert len(network_of(ours).trained) == len(model.trainable_weights)
    model.save(tmp_path / "m.h5")
    if make is zoo.tied:  # HDF5 has a copy for each model.
        agree(tmp_path / "m.h5", inputs, zoo.predictions(model, inputs))
    else:
        same(tmp_path / "m.keras", tmp_path / "m.h5")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [f"2.22/{make.__name__}" for make in zoo.MODELS]
    + [pytest.param(f"2.13/{n}", marks=pytest.mark.slow) for n in ("image", "nested", "sequences", "tied")],
)
def test_files_of_keras_2(keras_2, name):
    with np.load(keras_2 / f"{name}.npz") as arrays:
        inputs, outputs = ([arrays[key] for key in arrays if key[0] == letter] for letter in "xy")
    agree(keras_2 / f"{name}.keras", inputs, outputs, compiled=name.startswith("2.13"))
    if name == "2.22/tied":
        agree(keras_2 / f"{name}.h5", inputs, outputs)
    elif name.startswith("2.22"):
        same(keras_2 / f"{name}.keras", keras_2 / f"{name}.h5")


@pytest.mark.slow
def test_every_activation_and_op_of_keras_3(keras, tmp_path):
    x, ops, layers = keras.Input((2, 6)), keras.ops, keras.layers
    unary = (
        "negative abs exp square tanh relu relu6 sigmoid softplus silu gelu leaky_relu softmax stop_gradient"
        " sin cos log_softmax"
    )
    binary = "maximum minimum equal not_equal greater greater_equal less less_equal arctan2"
    outputs = [
        *(layers.Activation(name)(x) for name in BY_NAME),
        layers.Dense(6, layers.LeakyReLU(0.4))(x),
        *(getattr(ops, name)(x) for name in unary.split()),
        *(ops.cast(getattr(ops, name)(x, x[:, :1]), "float32") for name in binary.split()),
        ops.where(
            ops.logical_or(ops.logical_and(x > 0, x < 1), ops.logical_not(x > -1)), x, ops.ones_like(x)
        ),
        ops.sqrt(abs(x)) + ops.log(abs(x)) + ops.clip(x, -1, 0.5) + ops.zeros_like(x),
        *(
            x - getattr(ops, name)(x, axis=1, keepdims=True)
            for name in ("sum", "mean", "max", "min", "logsumexp")
        ),
        *(x * ops.cast(ops.expand_dims(each(x > -2, axis=-1), -1), "float32") for each in (ops.any, ops.all)),
        ops.reshape(ops.transpose(x, (0, 2, 1)), (-1, 2, 6)),
        ops.squeeze(x[..., None], -1),
        ops.cumsum(ops.stack([x[:, 1], x[:, 0]], axis=1), axis=-1),
        ops.cast((x > 0) * (x < 1) + (x > -1), "float32"),
    ]
    model = keras.Model(x, ops.concatenate(outputs, axis=1))
    round_trip(model, [2 * zoo.numbers(2, 6)], tmp_path / "m.keras")


@pytest.mark.parametrize("name", ["2.22/nested.h5", "2.13/nested.keras"])
def test_names_frozen_layers_and_losses_are_kept(keras_2, name):
    contents = foreign.read(keras_2 / name)
    network = contents.network
    assert [port.name for port in (*network.inputs, *network.outputs)] == ["right", "left", "total", "chance"]
    assert {"base", "still"} <= network.frozen
    assert not {"inner", "shared"} & network.frozen
    assert "still" in network.with_parts(["inner"])
    assert contents.loss_specs == (
        LossSpec("huber", 0.5, 0, ("mae",)),
        LossSpec("binary_cross_entropy", 2, 0.1, ("roc_auc", "accuracy")),
    )


@pytest.mark.slow
def test_dictionaries_of_inputs_and_outputs_go_by_their_keys(keras, tmp_path):
    def pair():
        return {name: keras.Input((2,), name=name) for name in "ba"}

    x, inputs = pair(), pair()
    inner = keras.Model(x, {"z": x["a"] - x["b"], "y": x["a"] * 3})
    keras.Model(inputs, inner(inputs)).save(tmp_path / "m.keras")
    model = ad.load(tmp_path / "m.keras")
    assert [port.name for port in network_of(model).outputs] == ["y", "z"]
    np.testing.assert_equal(model.predict({"b": [1, 2], "a": [5, 5]}), [[15, 15], [4, 3]])


@pytest.mark.slow
def test_an_imported_model_fine_tunes_saves_and_reloads(keras_2, tmp_path):
    model, x, y = ad.load(keras_2 / "2.22/image.h5", device="cpu"), zoo.numbers(9, 7, 3), [0, 1, 2]
    model.freeze("first")
    before, loss = model.get_weights(), model.evaluate(x, y)["loss"]
    assert "accuracy" in model.fit(x, y, optimizer=ad.Adam(0.01), verbose=False)
    after = model.get_weights()
    np.testing.assert_equal(after[:2], before[:2])
    # Settled statistics move by 1 - momentum, towards a variance that is nearly 0 here.
    np.testing.assert_allclose(after[5], 0.9 * before[5], atol=0.01)
    model.fit(x, y, epochs=20, verbose=False)
    assert model.evaluate(x, y)["loss"] < loss
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_equal(ad.load(tmp_path / "m.safetensors", device="cpu").predict(x), model.predict(x))


@pytest.mark.slow
def test_gradients_pass_through_an_imported_model(keras, torch, tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3, 2, 2)),
            layers.Conv2DTranspose(2, 3, 2, "same"),
            layers.Normalization(),
            layers.PReLU(),
            layers.UpSampling2D(2, interpolation="bilinear"),
            layers.SeparableConv2D(1, 3),
        ]
    )
    x = zoo.numbers(3, 2, 2)
    zoo.scrambled(model).save(tmp_path / "m.keras")
    (y := model(x)).square().mean().backward()
    _, gradients = ad.load(tmp_path / "m.keras").gradients(x, np.zeros(y.shape), loss="mse")
    for ours, weight in zip(gradients, model.trainable_weights, strict=True):
        np.testing.assert_allclose(ours, weight.value.grad.numpy(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["float16", "bfloat16", "mixed_float16"])
def test_other_precisions_are_computed_in_float32(keras, policy, tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype=policy, name="low")])
    model.save(tmp_path / "m.keras")
    with pytest.warns(ad.DataWarning, match=f"computed in float32.*{policy}, in 'low'"):
        ours = ad.load(tmp_path / "m.keras")
    np.testing.assert_equal(ours.get_weights(), [w.astype(np.float32) for w in model.get_weights()])


@pytest.mark.slow
def test_what_only_training_would_notice_is_named_in_one_warning(keras, tmp_path):
    dense = keras.layers.Dense(2, kernel_regularizer=keras.regularizers.OrthogonalRegularizer(), name="held")
    model = keras.Sequential([keras.Input((4, 4, 1)), dense])
    # Without from_logits, Keras takes these outputs for probabilities, and we would take them for logits.
    model.compile("sgd", "categorical_crossentropy", metrics=["accuracy", keras.metrics.Precision(0.9)])
    with pytest.warns(ad.DataWarning) as caught:
        ours = round_trip(model, [zoo.numbers(4, 4, 1)], tmp_path / "m.keras")
    (warning,) = (each for each in caught if each.category is ad.DataWarning)
    assert warning.filename == __file__
    for words in (
        "kernel_regularizer, in 'held'",
        "the loss",
        "Precision",
    ):
        assert words in str(warning.message)
    with pytest.raises(ad.AdamasError, match="Pass it as loss="):
        ours.evaluate(zoo.numbers(4, 4, 1), zoo.numbers(4, 4, 2))
