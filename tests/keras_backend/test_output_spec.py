import numpy as np
import pytest

from adamas import keras
from keras_adamas.src import programs

ops = keras.ops


class Calling(keras.Layer):
    """A layer that does not say its output's shape."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda x: ops.concatenate([x, x], -1), (None, None, 3), (None, None, 6)),
        (lambda x: ops.reshape(x, (-1, 4, 6)), (None, None, 3), (None, 4, 6)),
        (lambda x: ops.reshape(ops.reshape(x, (50, 3)), ops.shape(x)), (None, 3), (None, 3)),
        (lambda x: x[:, ::16], (None, None), (None, None)),
        (lambda x: x + ops.repeat(ops.max_pool(x, 32), 32, 1), (None, None, 2), (None, None, 2)),
        (lambda x: x + ops.ones((20, 3))[: x.shape[1]], (None, None, 3), (None, None, 3)),
        (lambda x: x * 2, (None, None, None, None, 512), (None, None, None, None, 512)),
        (lambda x: ops.while_loop(lambda y: y[0] < 1, lambda y: y + 1, x), (3,), (3,)),
    ],
)
def test_a_length_is_none_if_it_follows_from_one_that_is(function, shape, expected, monkeypatch):
    layer, x = Calling(function), keras.KerasTensor(shape)
    float(ops.sum(ops.ones(2000)))
    monkeypatch.setattr(programs, "run", None)
    assert layer(x).shape == expected


def test_types_and_nesting_are_found():
    found = Calling(lambda x: {"best": ops.argmax(x, -1), "is_set": [x > 0]})(keras.Input((3,)))
    assert (found["best"].shape, found["best"].dtype, found["is_set"][0].dtype) == ((None,), "int32", "bool")


def test_a_model_inside_a_layer_takes_any_length():
    x = keras.Input((None, 3))
    model = keras.Model(x, Calling(keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(2)]))(x))
    assert model.output_shape == (None, None, 2)
    assert model(np.ones((2, 5, 3))).shape == (2, 5, 2)


def test_a_mistake_that_no_length_mends_is_raised():
    with pytest.raises(Exception, match="broadcast"):
        Calling(lambda x: x + ops.ones(4))(keras.Input((3,)))
