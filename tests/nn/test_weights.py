import copy
import pickle

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import classifier, identity, points


def test_a_weight_is_a_copy_of_its_array_until_it_is_assigned():
    array = np.ones((2, 3), np.float32)
    weight = ad.Weight(array, name="scale", device="cpu")
    array[...] = weight.numpy()[...] = 7
    assert (weight.name, weight.shape, weight.trainable, weight.device) == ("scale", (2, 3), True, "cpu")
    weight.assign(2 * weight + weight.mean())
    np.testing.assert_array_equal(weight, np.full((2, 3), 3))


def test_a_models_weights_are_its_own_in_the_order_of_get_weights():
    model = ad.Sequential([ad.Input((2,)), ad.Dense(2, name="a"), ad.BatchNormalization(name="b")])
    assert [(weight.name, weight.trainable) for weight in model.weights] == [
        *(("a/kernel", True), ("a/bias", True), ("b/gamma", True), ("b/beta", True)),
        *(("b/moving_mean", False), ("b/moving_variance", False)),
    ]
    np.testing.assert_equal([weight.numpy() for weight in model.weights], model.get_weights())


def test_an_assignment_reaches_every_way_to_predict():
    model = identity()
    assert model.predict([1.0]) == 1
    model.weights[1].assign([5])
    assert model.predict([1.0]) == model(np.ones(1)) == model.predict(np.ones((999, 1))).mean() == 6


def test_a_weight_keeps_its_identity_through_training_and_a_move():
    model = classifier()
    weights = model.weights
    model.fit(*points(), verbose=False)
    model.to("cpu").fit(*points(), verbose=False)
    assert model.weights == weights
    np.testing.assert_equal([weight.numpy() for weight in weights], model.get_weights())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.assign([1, 2, 3]), r"has shape \(2,\), but was assigned \(3,\)"),
        (lambda w: w.assign([1, 1e39]), "not finite"),
        (lambda w: w.assign(["a", "b"]), "holds text"),
        (lambda w: ad.jit(lambda x: w.assign(x))(np.ones(3)), r"but was assigned \(3,\)"),
        (lambda w: ad.jit(lambda x: x * w.numpy())(1.0), "would be fixed at the value"),
        (lambda w: ad.Lambda(lambda x: x * w.numpy())(ad.Input((2,))), "Use the weight itself"),
        (lambda w: ad.Weight([]), "cannot be empty"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, message):
    weight = ad.Weight([1, 2])
    with pytest.raises(ad.AdamasError, match=message):
        call(weight)
    assert weight.numpy().tolist() == [1, 2]


def test_a_weight_of_its_own_pickles_but_a_models_would_lose_its_identity():
    again = pickle.loads(pickle.dumps(ad.Weight([1, 2], False, name="w")))
    assert (again.numpy().tolist(), again.trainable, again.name) == ([1, 2], False, "w")
    with pytest.raises(ad.AdamasError, match="would not belong to its model"):
        copy.deepcopy(identity().weights)


@pytest.mark.parametrize("wrap", [ad.jit, lambda function: function])
def test_pythons_operators_act_on_its_value(wrap):
    weights = [ad.Weight([1, 2])]

    def decrement():
        for weight in weights:
            weight -= 1
        return weights[0] == 0, len(weights[0]), list(weights[0])

    assert np.hstack(wrap(decrement)()).tolist() == [True, False, 2, 0, 1]
    assert weights[0].numpy().tolist() == [0, 1]
    assert (bool(ad.Weight(0)), f"{ad.Weight(0.5):.2f}") == (False, "0.50")
