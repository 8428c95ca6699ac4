"""Every layer's outputs and gradients agree with Keras's. Each file in `cases/` has a table, `CASES`."""

import numpy as np
import pytest

import adamas as ad
from tests.support.against_keras import IMAGE, all_cases, check_against_keras
from tests.support.model_files import network_of

pytestmark = pytest.mark.usefixtures("nothing_compiled_ahead")

CASES = all_cases()


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_agree(keras, torch, name):
    check_against_keras(keras, torch, CASES[name])


def test_every_public_layer_has_a_case():
    classes = {name: each for name in ad.__all__ if isinstance(each := getattr(ad, name), type)}
    public = {name for name, each in classes.items() if issubclass(each, ad.Layer) and each is not ad.Layer}
    compared = {layer.kind for case in CASES.values() for layer in network_of(case.ours()).layers}
    assert public - compared == set()


@pytest.mark.slow
def test_every_layer_is_saved_whole(tmp_path):
    for name, case in CASES.items():
        (model := case.ours()).save(tmp_path / "m.safetensors")
        loaded = ad.load(tmp_path / "m.safetensors", device="cpu")
        assert network_of(loaded) == network_of(model), name
        np.testing.assert_equal(loaded.get_weights(), model.get_weights(), name)


@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "nearest", "constant"])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_a_translation_by_a_fixed_share_agrees(keras, fill_mode, interpolation):
    options = ((0.33, 0.33), (-0.45, -0.45), fill_mode, interpolation)
    x = np.random.default_rng(0).standard_normal((2, *IMAGE), np.float32)
    moved = keras.layers.RandomTranslation(*options, fill_value=0.7)(x, training=True).numpy()
    ours = ad.Sequential([ad.Input(IMAGE), ad.RandomTranslation(*options, fill_value=0.7)], device="cpu")
    assert ours.gradients(x, moved, loss="mae")[0] < 1e-6
    np.testing.assert_array_equal(ours.predict(x), x)
