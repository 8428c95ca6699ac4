import copy
import pickle

import numpy as np
import pytest

from adamas import keras
from adamas.errors import AdamasError
from tests.keras_backend.training.linear import KERNEL, X, Y, linear


def test_a_tensor_and_a_copy_keep_the_numbers_that_the_variable_had():
    model = linear()
    model.predict(X[:4])
    (kernel,) = model.weights
    earlier = [kernel * 1, kernel.value, copy.copy(kernel), pickle.loads(pickle.dumps(kernel))]
    model.train_on_batch(X[:4], Y[:4])
    assert not np.array_equal(kernel, KERNEL)
    for each in earlier:
        np.testing.assert_array_equal(each, KERNEL)


def test_a_step_assigns_variables_of_every_type():
    class Stateful(keras.Model):
        def __init__(self):
            super().__init__()
            self.flag = keras.Variable(False, trainable=False)
            self.counts = [keras.Variable(n, dtype=dtype, trainable=False) for dtype, n in starts.items()]

        def call(self, x):
            self.flag.assign(keras.ops.logical_not(self.flag))
            for count in self.counts:
                count.assign_add(1)
            return keras.ops.take(x[0], keras.ops.cast(x[:, 0], "int32"))  # This could fail, so all is gated.

    starts = {"int32": 2**30, "uint32": 2**32 - 2, "uint8": 254, "int8": 126, "float16": 0.5}
    model = Stateful()
    model.predict(np.zeros((3, 2)), batch_size=1, verbose=0)
    assert model.flag.numpy().item() is True
    assert [count.numpy().item() for count in model.counts] == [2**30 + 3, 1, 1, -127, 3.5]
    assert [count.numpy().dtype.name for count in model.counts] == list(starts)


def test_a_step_takes_no_lock_for_each_of_its_variables():
    class Wide(keras.Model):
        def build(self, _):
            self.many = [self.add_weight((), "ones") for _ in range(1200)]

        def call(self, x):
            return x + [each.value for each in self.many][-1]

    model = Wide()
    np.testing.assert_array_equal(model.predict(X), X + 1)
    assert len({each._storage._weight.store for each in model.many}) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_float_variable_computes_with_the_numbers_that_it_shows(dtype):
    variable = keras.Variable(keras.initializers.RandomNormal(seed=0), (5,), dtype)
    for _ in range(2):
        used = keras.ops.cast(variable, "float32").numpy()
        np.testing.assert_array_equal(used, variable.numpy().astype("float32"))
        variable.assign(variable / 3)


@pytest.mark.filterwarnings("ignore:float64")
def test_a_sequential_model_is_not_left_unbuilt_by_a_type_that_we_lack():
    with pytest.raises(AdamasError, match="float64"):
        keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="float64")])
