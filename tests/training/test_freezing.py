"""Training leaves a frozen layer alone."""

import numpy as np
import pytest

import adamas as ad
from tests.support import internals
from tests.support.networks import classifier, identity, points, same_weights


def changed(before, model):
    return [not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]


def test_a_frozen_layer_gets_no_gradient_decay_or_momentum_and_stays_frozen_in_a_file(tmp_path):
    first = ad.Dense(8, "relu")
    model = ad.Sequential([ad.Input((4,)), first, ad.Dropout(0.2), ad.Dense(3, "softmax")], seed=0)
    model.fit(*points(), optimizer=ad.AdamW(0.01, 0.5), verbose=False)
    before, gradients = model.get_weights(), model.gradients(*points())[1]
    model.freeze([first])
    np.testing.assert_allclose(model.gradients(*points())[1][0], gradients[2], atol=1e-7)
    model.save(tmp_path / "model")
    for each in (ad.load(tmp_path / "model"), model):
        each.fit(*points(), verbose=False)
        assert changed(before, each) == [False, False, True, True]
    model.unfreeze("dense")
    model.fit(*points(), verbose=False)
    assert changed(before, model) == [True] * 4


def test_moments_wait_for_a_frozen_layer_and_start_afresh_for_one_that_is_new_to_the_optimizer():
    def bias_after(*plan):
        model = identity()
        for is_frozen in plan:
            (model.freeze if is_frozen else model.unfreeze)("dense")
            model.fit([0], [-9], loss="mae", optimizer=ad.SGD(1, 0.5), verbose=False)
        return model.get_weights()[1].item()

    assert bias_after(False, True, False) == bias_after(False, False) == -2.5
    late, fresh = classifier(), classifier()
    for model in (late, fresh):
        model.freeze(["dense"])
        model.fit(*points(), optimizer=ad.Adam(0.01), verbose=False)
        assert len(internals.moments(model)) == 4
        model.unfreeze(["dense"])
    fresh.fit(*points(), epochs=0, optimizer="sgd", verbose=False)
    for model in (late, fresh):
        model.fit(*points(), optimizer=ad.Adam(0.01), verbose=False)
    assert same_weights(late, fresh)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["dense", "dens"], "no layer 'dens'. The layers are dense, dropout"),
        ([ad.Dense(8)], "not one of the layers"),
    ],
)
def test_freezing_what_is_not_a_layer_freezes_nothing(layers, message):
    model = classifier()
    with pytest.raises(ad.AdamasError, match=message):
        model.freeze(layers)
    assert len(model.gradients(*points())[1]) == 4
