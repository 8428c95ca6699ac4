import numpy as np

from adamas import keras


def test_numbers_survive_conversion():
    x = keras.ops.convert_to_tensor([[1.5, -2.0]])
    assert (x.shape, x.dtype) == ((1, 2), "float32")
    np.testing.assert_array_equal(keras.ops.cast(x, "int8"), [[1, -2]])
