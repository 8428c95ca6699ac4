import doctest

import numpy as np
import pytest

from adamas import AdamasError, keras
from keras_adamas import GradientTape
from tests.keras_backend.traces import eager, traced

ops = keras.ops
either_way = pytest.mark.parametrize("run", [eager, traced])


def test_the_example_runs():
    names = {"keras": keras, "GradientTape": GradientTape}
    example = doctest.DocTestParser().get_doctest(GradientTape.__doc__, names, "tape", None, 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 3)


def test_reading_a_tensor_does_not_cut_its_gradient():
    weight = keras.Variable(np.full(2000, 3.0))
    with GradientTape() as tape:
        square = weight * weight
        assert square.numpy()[0] == 9
        loss = ops.sum(square * weight)
    assert float(loss) == 54_000
    keras.layers.ReLU()(ops.ones((1, 1)))
    np.testing.assert_array_equal(tape.gradient(loss, weight), np.full(2000, 27))


def test_variables_with_equal_numbers_have_their_own_gradients():
    first, second, unused, stopped = (keras.Variable([1.0]) for _ in range(4))
    with GradientTape(persistent=True) as tape:
        loss = 2 * first + 3 * second + ops.stop_gradient(stopped)
    found = tape.gradient(loss, {"a": first, "b": [second, unused, stopped]})
    assert (float(found["a"]), float(found["b"][0]), found["b"][1:]) == (2, 3, [None, None])
    assert tape.gradient(loss, unused, unconnected_gradients="zero").tolist() == [0]
    assert tape.gradient([loss, loss], first, [10.0, None]).tolist() == [22]


def test_a_variable_that_stands_for_itself_counts_once():
    layer = keras.layers.Dense(1, use_bias=False)
    layer.build((1, 2))
    with GradientTape() as tape:
        y, _ = layer.stateless_call(layer.trainable_variables, [], ops.array([[2.0, 5.0]]))
    assert tape.gradient(y, layer.kernel).tolist() == [[2], [5]]


@either_way
def test_tapes_nest(run):
    def slopes(x):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch(x)
                y = x**3
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    np.testing.assert_allclose(run(slopes, [2.0]), [[12], [12]])


def test_a_gradient_by_an_activation_needs_no_watch():
    weight = keras.Variable(np.arange(4.0).reshape(1, 2, 2, 1))
    with GradientTape() as tape:
        activation = ops.relu(weight * 2)
        score = 5 * ops.max_pool(activation, 2)
    activation.numpy()
    assert tape.gradient(score, activation).numpy().ravel().tolist() == [0, 0, 0, 5]


def test_misuses_of_a_tape_are_refused():
    x, weight = ops.ones(2), keras.Variable([1.0, 2.0])
    with GradientTape() as tape:
        y = x * weight
        with pytest.raises(AdamasError, match="int32 has no gradient"):
            tape.watch(ops.arange(2))
    with pytest.raises(AdamasError, match=r"tape\.watch"):
        tape.gradient(y, x)
    with pytest.raises(AdamasError, match="got a ndarray"):
        tape.gradient(y, np.ones(2))
    tape.gradient(y, weight)
    with pytest.raises(AdamasError, match="persistent=True"):
        tape.gradient(y, weight)


@either_way
def test_grad_tells_arguments_apart(run):
    found = run(lambda x: ops.grad(lambda a, b, _: a * b * b, (0, 1, 2))(x, x, x), [3.0])
    np.testing.assert_array_equal(found, [[9], [18], [0]])


def test_grad_by_a_variable_counts_its_use_in_a_model():
    layer = keras.layers.Dense(1)
    layer.build((1, 2))
    found = ops.grad(lambda _: layer(ops.array([[2.0, 5.0]])))(layer.weights)
    assert [each.tolist() for each in found] == [[[2], [5]], [1]]


@either_way
def test_a_custom_gradient_gets_all_upstream_gradients_at_once(run):
    @ops.custom_gradient
    def pair(a, b):
        return (a + b, ops.sum(b)), lambda upstream: (upstream[0] * upstream[1], 7 * b)

    def loss(a, b):
        first, second = pair(a, b)
        return 2 * ops.sum(first) + 5 * second

    found = run(lambda a, b: (*ops.grad(loss, (0, 1))(a, b), loss(a, b)), [1.0, 2.0], [3.0, 4.0])
    assert [each.tolist() for each in found] == [[10, 10], [21, 28], 55]


@either_way
@pytest.mark.filterwarnings("ignore:vectorized_map repeats its function")
def test_a_custom_gradient_survives_a_branch_and_a_map(run):
    @ops.custom_gradient
    def rounded(x):
        return ops.round(x), lambda *args, upstream: 3 * upstream

    def loss(x):
        return ops.cond(x[0] > 0, lambda: ops.vectorized_map(rounded, x), lambda: x)

    assert run(ops.grad(loss), [0.4, 1.7]).tolist() == [3, 3]


def test_a_custom_gradient_cannot_hide_a_variable():
    weight = keras.Variable(2.0)
    scaled = ops.custom_gradient(lambda x: (x * weight, lambda upstream: upstream))
    with GradientTape() as tape:
        y = scaled(ops.ones(2))
    with pytest.raises(AdamasError, match="Pass it as an argument"):
        tape.gradient(y, weight)
