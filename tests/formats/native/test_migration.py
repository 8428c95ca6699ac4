"""Models stored before version 4 keep their own rules for masks and their own momentum."""

import json
import shutil

import numpy as np
import pytest

import adamas as ad
from tests.formats.native import earlier_networks
from tests.formats.native.earlier_networks import FOLDER, TOKENS, fit, with_mean
from tests.support.guarded import assert_close

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_a_stored_model_of_any_length_predicts_as_it_did():
    model, expected = ad.load(FOLDER / "masked.safetensors"), EXPECTED["masked"]
    assert_close(model.predict(TOKENS), expected["predict"])
    assert_close(model.predict(np.pad(TOKENS, [(0, 0), (1, 2)])), expected["longer"])
    assert_close(model.with_head([ad.Rescaling(2)], after="summary").predict(TOKENS), expected["head"])


def test_a_stored_models_mask_reaches_a_head_or_the_head_is_refused():
    tagger = ad.load(FOLDER / "tagger.safetensors")
    assert_close(with_mean(tagger, "rnn").predict(TOKENS), EXPECTED["tagger"]["head"])
    with pytest.raises(ad.AdamasError, match="would not know its padding"):
        with_mean(ad.load(FOLDER / "masked.safetensors"), "pool")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masked", "normalized"])
def test_a_checkpoint_resumes_with_the_network_that_it_holds(name, tmp_path):
    path, make = shutil.copy(FOLDER / f"{name}.safetensors", tmp_path), getattr(earlier_networks, name)
    fit(make(), 3, path, resume=True)
    model = make()
    model.predict(TOKENS)
    assert fit(model, 4, path, resume=True)["loss"] == pytest.approx(EXPECTED[name]["loss"], rel=1e-4)
    assert_close(model.predict(TOKENS), EXPECTED[name]["resumed"], 1e-4)


def test_a_refused_resumption_leaves_the_models_own_network(tmp_path):
    path, model = shutil.copy(FOLDER / "masked.safetensors", tmp_path), earlier_networks.masked()
    with pytest.raises(ad.AdamasError, match="differ in their shuffle"):
        fit(model, 4, path, resume=True, shuffle=False)
    assert_close(model.predict(np.pad(TOKENS, [(0, 0), (1, 2)])), model.predict(TOKENS))


def test_a_checkpoint_of_other_layers_is_still_refused(tmp_path):
    layers = [ad.Dense(3, "relu"), ad.BatchNormalization(), ad.Dense(2, "softmax"), ad.Activation("softmax")]
    path = shutil.copy(FOLDER / "normalized.safetensors", tmp_path)
    with pytest.raises(ad.AdamasError, match="holds another network"):
        fit(ad.Sequential([ad.Input((6,)), *layers]), 4, path, resume=True)


@pytest.mark.slow
def test_a_checkpoint_of_an_imported_model_resumes_with_the_earlier_importers_weights(tmp_path):
    path = shutil.copy(FOLDER / "imported.safetensors", tmp_path)
    fit(earlier_networks.imported(tmp_path), 3, path, resume=True)
    model = earlier_networks.imported(tmp_path)
    assert "greater" in ad.load(tmp_path / "network.onnx").layer_names
    before = model.predict(TOKENS)
    with pytest.raises(ad.AdamasError, match="differ in their shuffle"):
        fit(model, 4, path, resume=True, shuffle=False)
    assert_close(model.predict(TOKENS), before)
    assert fit(model, 4, path, resume=True)["loss"] == pytest.approx(EXPECTED["imported"]["loss"], rel=1e-4)
    assert_close(model.predict(TOKENS), EXPECTED["imported"]["resumed"], 1e-4)


@pytest.mark.parametrize("change", [{"activation": "Tanh"}, {"head": "relu"}])
def test_a_checkpoint_of_another_import_or_another_head_is_refused(change, tmp_path):
    path = shutil.copy(FOLDER / "imported.safetensors", tmp_path)
    with pytest.raises(ad.AdamasError, match="holds another network"):
        fit(earlier_networks.imported(tmp_path, **change), 4, path, resume=True)


def test_a_run_that_this_version_began_needs_the_very_same_network(tmp_path):
    path = tmp_path / "run.safetensors"
    fit(earlier_networks.imported(tmp_path, "Abs"), 1, path)
    with pytest.raises(ad.AdamasError, match="holds another network"):
        fit(earlier_networks.imported(tmp_path, "Neg"), 2, path, resume=True)
