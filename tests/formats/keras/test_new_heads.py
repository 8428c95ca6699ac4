"""New heads on imported models with nested, frozen parts."""

import numpy as np
import pytest

import adamas as ad
from tests.formats.keras import zoo

X, Y = zoo.numbers(5, 4, 2), [0, 1, 1]


@pytest.fixture
def imported(keras, tmp_path):
    """A classifier on a frozen base, and the features that Keras finds."""
    layers, x = keras.layers, keras.Input((5, 4, 2))
    y = layers.BatchNormalization(name="norm")(layers.Conv2D(3, 2, name="conv")(x))
    base = keras.Model(x, layers.Dense(3, name="mix")(layers.Flatten(name="flat")(y)), name="base")
    model = zoo.scrambled(keras.Sequential([keras.Input((5, 4, 2)), base, layers.Dense(4)]))
    base.trainable = False
    model.save(tmp_path / "m.keras")
    features = {name: keras.Model(x, base.get_layer(name).output) for name in ("flat", "mix")}
    return ad.load(tmp_path / "m.keras", device="cpu"), {
        name: zoo.predictions(each, [X])[0] for name, each in features.items()
    }


def changed_by_training(model):
    before = model.get_weights()
    model.fit(X, Y, loss="cross_entropy", optimizer=ad.SGD(0.1), verbose=False)
    return [not np.array_equal(old, new) for old, new in zip(before, model.get_weights(), strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(("after", "same", "kept"), [("base", "mix", 8), ("flat", "flat", 6)])
def test_a_head_after_or_inside_a_frozen_base(imported, after, same, kept, tmp_path):
    model, features = imported
    model.with_head([ad.Dense(2)], after=after, seed=0).save(tmp_path / "m.safetensors")
    tuned = ad.load(tmp_path / "m.safetensors", device="cpu")
    tuned.summary()
    assert changed_by_training(tuned) == [False] * kept + [True] * 2
    kernel, bias = tuned.get_weights()[kept:]
    np.testing.assert_allclose(tuned.predict(X), features[same] @ kernel + bias, atol=1e-5)


@pytest.mark.slow
def test_unfreezing_a_base_reaches_its_layers_and_a_frozen_norm_keeps_its_statistics(imported):
    tuned = imported[0].with_head([ad.Dense(2)], after="base", freeze=True, seed=0)
    tuned.unfreeze("base")
    tuned.freeze("norm")
    assert changed_by_training(tuned) == [True] * 2 + [False] * 4 + [True] * 4
