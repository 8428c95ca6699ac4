"""Whatever changes after a step has been compiled, the next step sees it."""

import itertools

import numpy as np
import pytest

from adamas import keras
from tests.keras_backend.training.linear import KERNEL, X, Y, assert_kernel, batches, fit, linear, trained

FIRST = [0, 1, 2, 3]


def warmed_up(model):
    """Call the model until its calls are native, and then restore its kernel."""
    for _ in range(5):
        model.train_on_batch(X[:4], Y[:4])
        model.predict_on_batch(X[:4])
        model(X[:4])
    model.set_weights([KERNEL])
    return model


def test_new_weights_are_seen(tmp_path):
    model = warmed_up(linear())
    model.save_weights(tmp_path / "first.weights.h5")
    for change, kernel in [
        (lambda: model.set_weights([KERNEL * 2]), KERNEL * 2),
        (lambda: model.weights[0].assign_add(KERNEL), KERNEL * 3),
        (lambda: model.load_weights(tmp_path / "first.weights.h5"), KERNEL),
        (lambda: model.train_on_batch(X[:4], Y[:4]), trained([FIRST])[0]),
    ]:
        change()
        for call in (model, model.predict, model.predict_on_batch):
            np.testing.assert_allclose(call(X[:4]), X[:4] @ kernel, rtol=1e-5)


def test_a_callbacks_learning_rate_is_seen():
    model = linear()
    fit(model, epochs=2, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: [0.1, 0.01][epoch])])
    assert_kernel(model, trained(batches(), trained(batches(), rate=0.1)[0], rate=0.01)[0])


def test_a_schedule_in_place_of_a_rate_and_a_new_compile_are_seen():
    model = warmed_up(linear())
    model.optimizer.learning_rate = lambda: 0.0
    model.train_on_batch(X[:4], Y[:4])
    assert_kernel(model, KERNEL)
    model.compile(keras.optimizers.SGD(0.2), "mse")
    model.train_on_batch(X[:4], Y[:4])
    assert_kernel(model, trained([FIRST], rate=0.2)[0])


@pytest.mark.filterwarnings("ignore:No weight of the model is trainable")
def test_switching_trainable_is_seen_and_traces_each_setting_once():
    traces = itertools.count()

    class Counted(keras.Model):
        def train_step(self, data):
            next(traces)
            return super().train_step(data)

    model = linear(Counted)
    model.optimizer.build(model.trainable_weights)
    for trainable in [True, False] * 3:
        model.layers[1].trainable = trainable
        model.train_on_batch(X[:4], Y[:4])
    assert_kernel(model, trained([FIRST] * 3)[0])
    assert next(traces) == 2


def test_an_attribute_or_a_captured_number_is_seen():
    offset = 0.0

    class Scaled(keras.Model):
        def call(self, x):
            return x * self.scales[0] * self.factor + offset

    model = Scaled()
    model.factor, model.scales = 2.0, [1.0]
    np.testing.assert_allclose(model.predict(X), X * 2)
    model.factor = 3.0
    np.testing.assert_allclose(model.predict(X), X * 3)
    model.scales[0] = 2.0
    np.testing.assert_allclose(model.predict(X), X * 6)
    offset = 1.0
    np.testing.assert_allclose(model.predict(X), X * 6 + 1, atol=1e-6)


def test_a_layer_that_counts_its_calls_is_traced_only_once_for_each_shape():
    class Counting(keras.layers.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            return x

    model = keras.Sequential([linear(), counting := Counting()])
    model.compile(keras.optimizers.SGD(0.05), "mse")
    fit(model, validation_data=(X[:2], Y[:2]))
    calls = counting.calls
    fit(model, validation_data=(X[:2], Y[:2]), epochs=2)
    assert counting.calls == calls


def test_a_callback_may_compile_the_model_again():
    model = linear()
    again = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.compile(keras.optimizers.SGD(0.1), "mse")
    )
    history = fit(model, epochs=2, callbacks=[again])
    kernel, loss = trained(batches(), trained(batches())[0], rate=0.1)
    assert_kernel(model, kernel)
    assert history["loss"][1] == pytest.approx(loss, rel=1e-5)


def test_a_replaced_step_is_seen():
    model = linear()
    model.predict(X)
    model.predict_step = lambda x: x * 2
    np.testing.assert_array_equal(model.predict(X), X * 2)


def test_a_stateless_scopes_weights_count_only_inside_it():
    model = linear()
    with keras.StatelessScope([(model.weights[0], KERNEL * 2)]):
        np.testing.assert_allclose(model.predict(X[:4]), X[:4] @ KERNEL * 2, rtol=1e-5)
    np.testing.assert_allclose(model.predict(X[:4]), X[:4] @ KERNEL, rtol=1e-5)


class Scale:
    factor = 1.0

    def __call__(self, x):
        return x * self.factor


def test_a_callable_object_in_a_layer_is_the_users_code():
    model = keras.Sequential([keras.layers.Activation(scale := Scale())])
    for factor in range(1, 6):
        scale.factor = factor
        np.testing.assert_allclose(model(X[:4]), X[:4] * factor)


def test_a_changed_constraint_is_seen():
    model = linear()
    model.weights[0].constraint = constraint = keras.constraints.MaxNorm(100.0)
    model.train_on_batch(X[:4], Y[:4])
    constraint.max_value = 0.1
    model.train_on_batch(X[:4], Y[:4])
    assert np.linalg.norm(model.get_weights()[0]) == pytest.approx(0.1, rel=1e-5)


def test_an_array_of_a_layer_that_only_a_metric_names_is_seen():
    rescaling = keras.layers.Rescaling(np.ones(1, "float32"))
    model = linear(metrics=[lambda targets, _: rescaling(targets)])
    model.test_on_batch(X[:4], Y[:4])
    rescaling.scale *= 2
    assert model.test_on_batch(X[:4], Y[:4])[1] == pytest.approx(2 * Y[:4].mean(), rel=1e-5)


def test_arrays_that_a_callback_changes_in_place_are_read_again():
    x, y = X.copy(), Y.astype("float64")  # Only one of them has to be converted.

    def reverse(*_):
        x[:], y[:] = x[::-1], y[::-1]

    model = linear()
    fit(model, x, y, epochs=2, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=reverse)])
    assert_kernel(model, trained(batches() + batches(range(9, -1, -1)))[0])
