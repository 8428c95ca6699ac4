"""Integer arithmetic is exact, and what Keras would compute otherwise is refused or kept from training."""

import json

import h5py
import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted_model, network_of


def saved(keras, function, dtype, folder):
    x = keras.Input((3,), dtype=dtype)
    (model := keras.Model(x, function(keras, x))).save(folder / "m.keras")
    return model, folder / "m.keras"


@pytest.mark.parametrize(
    ("dtype", "row", "function"),
    [
        ("uint8", [0, 200, 255], lambda keras, x: keras.layers.Flatten()(x - 128)[:, :2] * 2),
        ("int8", [-128, 100, 3], lambda keras, x: keras.layers.Add()([-x, x**2]) // 3),
        ("int32", [50_000, -7, 2**24 + 1], lambda keras, x: keras.ops.maximum(x * x, x) % 1001),
        ("int32", [1_700_000_001, 5, 0], lambda keras, x: (x - 1_700_000_000) * 0.5),
        ("int64", [2**40, 2**40 + 1, 2**40 + 3], lambda keras, x: x[:, 1:] - x[:, :-1]),
        ("int64", [2**30, 2**30 + 1, 0], lambda keras, x: keras.ops.equal(x, x[:, :1])),
        ("float32", [-1.7, 2.9, 0], lambda keras, x: keras.ops.cast(x, "int16") * 20_000),
        ("int32", [7, 8, 9], lambda keras, x: keras.layers.Embedding(3, 2)(keras.layers.Flatten()(x % 3))),
    ],
)
def test_integer_arithmetic_is_exact(keras, dtype, row, function, tmp_path, nothing_compiled_ahead):
    (model, path), x = saved(keras, function, dtype, tmp_path), np.array([row], dtype)
    np.testing.assert_array_equal(ad.load(path).predict(x), model.predict(x, verbose=0))


@pytest.mark.parametrize("offset", [0, 2])
def test_integers_that_are_moved_stay_exact_and_keep_their_type(
    keras, offset, tmp_path, nothing_compiled_ahead
):
    def function(keras, x):
        ops, layers, x = keras.ops, keras.layers, x + offset if offset else x
        steps = layers.RepeatVector(2)(x)
        moved = [layers.Flatten()(x), ops.concatenate([x, x], 1), ops.roll(x, 1, 1), ops.take(x, [2, 0], 1)]
        chosen = [ops.tril(steps), layers.GlobalMaxPooling1D()(steps), ops.full_like(x, 2**24 + 1)]
        return [*moved, *chosen, ops.prod(x[:, 1:], 1), ops.einsum("ab,ab->a", x[:, 2:], x[:, 1:2])]

    (model, path), x = saved(keras, function, "int32", tmp_path), np.int32([[2**24 + 1, 5001, 7001]])
    for found, expected in zip(interpreted_model(ad.load(path), x), model.predict(x, verbose=0), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_an_average_that_keras_would_wrap_round_is_refused(keras, tmp_path):
    with pytest.raises(ad.AdamasError, match=r"uint8.*Cast its inputs to float32"):
        ad.load(saved(keras, lambda keras, x: keras.layers.Average()([x, x]), "uint8", tmp_path)[1])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_integer_arithmetic_that_is_the_same_loads(keras, dtype, tmp_path):
    def function(keras, x):
        parts = [
            keras.ops.cast(x, "float32") - 128,
            keras.layers.Rescaling(2, -128)(x),
            x / 255 - 1,
            x - 127.5,
            keras.ops.sum(x, -1, keepdims=True),
            keras.ops.sum(x > 0, -1, keepdims=True) - 1,
            keras.ops.where(x > 5, x, 1),
            x if dtype == "uint8" else 2 * x - 1,
        ]
        return keras.ops.concatenate([keras.ops.cast(part, "float32") for part in parts], -1)

    (model, path), x = saved(keras, function, dtype, tmp_path), np.array([[0, 200, 255]], dtype)
    np.testing.assert_allclose(ad.load(path).predict(x), model.predict(x, verbose=0), atol=1e-6)


@pytest.mark.slow
def test_a_layer_with_an_unknown_constraint_is_frozen_so_that_training_keeps_it(keras, tmp_path):
    class NonNeg(keras.constraints.Constraint):
        """A user's own, though Keras has one of this name."""

    def function(keras, x):
        return keras.layers.Dense(1)(keras.layers.Dense(2, kernel_constraint=NonNeg(), name="held")(x))

    with pytest.warns(ad.DataWarning, match="frozen.*unfreeze.*constraint on its weights, in 'held'"):
        model = ad.load(saved(keras, function, "float32", tmp_path)[1])
    assert [w.name.startswith("held") for w in network_of(model).trained] == [False, False]
    model.unfreeze("held")
    assert len(network_of(model).trained) == 4


def layer(kind, name, source, keywords=(), **config):
    nodes = [[[source, 0, 0, dict(keywords)]]] if source else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": nodes}


def write_keras_2(file, layers):
    """Describe a chain of layers from the input "x", as Keras 2 does."""
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    config = {"name": "m", "layers": layers, **ends}
    file.attrs["keras_version"] = "2.13.1"
    file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})


def test_resized_bytes_are_floats_in_keras_2_and_do_not_wrap_round(tmp_path, nothing_compiled_ahead):
    layers = [
        layer("InputLayer", "x", None, batch_input_shape=[None, 1, 2, 1], dtype="uint8"),
        layer("Resizing", "small", "x", height=1, width=1),
        layer("TFOpLambda", "centred", "small", {"y": 128}, function="math.subtract"),
    ]
    layers[-1]["inbound_nodes"] = layers[-1]["inbound_nodes"][0]  # An op's call is not nested.
    with h5py.File(tmp_path / "m.h5", "w") as file:
        write_keras_2(file, layers)
        file.create_group("model_weights").attrs["layer_names"] = []
    (found,) = interpreted_model(ad.load(tmp_path / "m.h5"), np.uint8([[[[0], [5]]]]))
    assert found.item() == -125.5


def test_a_call_with_training_false_in_keras_2_trains_as_in_inference(tmp_path):
    layers = [
        layer("InputLayer", "x", None, batch_input_shape=[None, 1]),
        layer("BatchNormalization", "norm", "x", {"training": False}, epsilon=1.0),
        layer("Dropout", "drop", "norm", {"training": False}, rate=0.5),
    ]
    weights = {"gamma": 1, "beta": 0, "moving_mean": 2, "moving_variance": 3}
    with h5py.File(tmp_path / "m.h5", "w") as file:
        write_keras_2(file, layers)
        file.create_group("model_weights").attrs["layer_names"] = ["norm"]
        group = file.create_group("model_weights/norm")
        group.attrs["weight_names"] = list(weights)
        for name, number in weights.items():
            group[name] = np.float32([number])
    loss, grads = ad.load(tmp_path / "m.h5").gradients([4, 6], [0, 0], loss="mse")
    assert (loss, *np.ravel(grads)) == pytest.approx((2.5, 5, 3))
