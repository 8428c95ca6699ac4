"""Regularizers, constraints and loss weights train as in Keras, in imported models and in Adamas's layers."""

import json
import zipfile

import numpy as np
import pytest

import adamas as ad

random = np.random.default_rng(0)
X = [random.integers(0, 7, (10, 4)), random.normal(size=(10, 3, 3, 2)).astype(np.float32)]
Y = [random.normal(size=(10, 2)).astype(np.float32), random.normal(size=(10, 1)).astype(np.float32)]


def network(library, layers, regularizers, constraints, **embedding):
    """Build a model in Keras or in Adamas, with a different penalty on each kind of weight."""
    factors = iter(np.arange(1, 40) / 500)

    def on(*names):
        return {f"{name}_regularizer": regularizers.L1L2(next(factors), next(factors)) for name in names}

    words, image = library.Input((4,)), library.Input((3, 3, 2))
    cell = layers.GRU(
        2, **on("kernel", "recurrent", "bias", "activity"), recurrent_constraint=constraints.UnitNorm()
    )
    text = layers.Bidirectional(cell)(layers.Embedding(9, 3, **on("embeddings"), **embedding)(words))
    planes = layers.DepthwiseConv2D(2, **on("depthwise"), depthwise_constraint="non_neg")(image)
    planes = layers.Conv2D(4, 2, **on("kernel"), kernel_constraint=constraints.MaxNorm(0.5, [0, 1, 2]))(
        planes
    )
    planes = layers.LayerNormalization(**on("gamma", "beta"))(layers.Flatten()(planes))
    shared = layers.Dense(2, kernel_regularizer="l2", bias_regularizer="l1", activity_regularizer="l2")
    frozen = layers.Dense(1, **on("kernel", "activity"), trainable=False)
    return library.Model([words, image], [shared(text), frozen(shared(planes))])


def assert_trains_alike(ours, theirs, x, y, **arguments):
    wanted = theirs.fit(x, y, batch_size=4, shuffle=False, verbose=0).history
    history = ours.fit(x, y, 4, optimizer=ad.SGD(0.1), shuffle=False, verbose=False, **arguments)
    assert history["loss"] == pytest.approx(wanted["loss"], rel=1e-5)
    for weight, twin in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(weight, twin, atol=1e-5)


@pytest.mark.parametrize("origin", ["file", "layers"])
def test_the_first_steps_equal_kerass(keras, origin, tmp_path):
    keras.utils.set_random_seed(0)
    theirs = network(keras, keras.layers, keras.regularizers, keras.constraints)
    arguments = {"loss": ["mse", "mae"], "loss_weights": [0.5, 2.0]}
    theirs.compile(keras.optimizers.SGD(0.1), **arguments)
    theirs.set_weights([weight + 0.01 for weight in theirs.get_weights()])
    if origin == "file":
        theirs.save(tmp_path / "m.keras")
        assert_trains_alike(ad.load(tmp_path / "m.keras"), theirs, X, Y)
    else:
        ours = network(ad, ad, ad, ad, sparse_updates=True)
        ours.set_weights(theirs.get_weights())
        assert_trains_alike(ours, theirs, X, Y, **arguments)


def test_nested_models_and_layers_that_only_files_have(keras, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    separable = layers.SeparableConv1D(2, 1, depthwise_regularizer="l1", pointwise_regularizer="l2")
    prelu = layers.PReLU(keras.initializers.Constant(0.3), "l2", keras.constraints.MinMaxNorm(0.6, 1, 0.5))
    inner = keras.Sequential([keras.Input((3, 2)), separable, prelu, layers.ActivityRegularization(0.1, 0.2)])
    x = keras.Input((3, 2))
    stepwise = layers.TimeDistributed(layers.Dense(2, kernel_regularizer="l2"))
    theirs = keras.Model(x, {"scored": stepwise(inner(x)), "free": inner(2 * x)})
    theirs.compile(keras.optimizers.SGD(0.1), {"scored": "mse"}, loss_weights={"scored": 3})
    theirs.save(tmp_path / "m.keras")
    assert_trains_alike(ad.load(tmp_path / "m.keras"), theirs, X[1][:, 0], {"scored": X[1][:, 1]})


def test_an_activity_penalty_is_summed_over_the_batch_where_keras_did_that(keras, tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.ActivityRegularization(1)]).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as new, zipfile.ZipFile(tmp_path / "old.keras", "w") as old:
        for name in new.namelist():
            old.writestr(
                name, json.dumps({"keras_version": "3.13.2"}) if name == "metadata.json" else new.read(name)
            )
    models = [ad.load(tmp_path / name) for name in ("m.keras", "old.keras")]
    assert [model.evaluate([[1], [3]], loss="none")["loss"] for model in models] == [2, 4]


def test_a_run_from_before_files_kept_their_regularizers_resumes_without_them(keras, tmp_path, monkeypatch):
    def fit(name, epochs, **options):
        model = ad.load(tmp_path / f"{name}.keras")
        return model.fit(Y[0], Y[1], epochs=epochs, loss="mse", verbose=False, **options)["loss"]

    kept = {"kernel_regularizer": "l2", "activity_regularizer": "l1", "kernel_constraint": "unit_norm"}
    for name, options in {"plain": {}, "kept": kept}.items():
        dense = keras.layers.Dense(1, kernel_initializer="ones", name="dense", **options)
        keras.Sequential([keras.Input((2,), name="x"), dense]).save(tmp_path / f"{name}.keras")
    with monkeypatch.context() as patch:  # Only a run that an earlier release began may change its graph.
        patch.setattr("adamas.training.checkpoints.resuming.VERSION", 3)
        fit("plain", 1, checkpoint=tmp_path / "run")
    assert fit("kept", 3, checkpoint=tmp_path / "run", resume=True) == fit("plain", 3) != fit("kept", 3)
