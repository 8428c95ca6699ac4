import numpy as np
import pytest

from adamas import AdamasError, keras
from adamas.tracing.step import CompiledStep
from tests.keras_backend.training.linear import (
    KERNEL,
    X,
    Y,
    assert_kernel,
    batches,
    fit,
    linear,
    shuffled,
    trained,
)


def on_each_batch(function):
    return [keras.callbacks.LambdaCallback(on_train_batch_end=function)]


@pytest.mark.parametrize("way", ["in runs", "batch by batch", "two at a time", "eagerly"])
def test_a_fit_shuffles_and_logs_as_on_other_back_ends(way):
    model = linear(run_eagerly=way == "eagerly", steps_per_execution=1 + (way == "two at a time"))
    seen = []
    callbacks = None if way == "in runs" else on_each_batch(lambda batch, logs: seen.append(batch))
    history = fit(model, epochs=2, shuffle=True, callbacks=callbacks)
    middle, first_loss = trained(shuffled(0))
    kernel, second_loss = trained(shuffled(1), middle)
    assert_kernel(model, kernel)
    assert history == {"loss": pytest.approx([first_loss, second_loss], rel=1e-5)}
    assert seen == {"in runs": [], "two at a time": [1, 3] * 2}.get(way, [0, 1, 2] * 2)
    assert int(model.optimizer.iterations) == 6


def test_many_steps_share_a_native_call_beside_the_usual_callbacks(monkeypatch, tmp_path, capsys):
    calls, run = [], CompiledStep.run
    monkeypatch.setattr(CompiledStep, "run", lambda *arguments: calls.append(run(*arguments)))
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "a.weights.h5", save_weights_only=True)
    callbacks = [checkpoint, keras.callbacks.EarlyStopping("loss")]
    fit(linear(), np.tile(X, (400, 1)), np.tile(Y, (400, 1)), shuffle=True, verbose=1, callbacks=callbacks)
    assert len(calls) < 100
    assert {"1/1000", "1000/1000"} <= set(
        capsys.readouterr().out.replace("\x1b[0m", " ").replace("m", " ").split()
    )


def test_steps_per_epoch_goes_on_where_the_last_epoch_ended():
    model = linear()
    with pytest.warns(UserWarning, match="ran out of data"):
        history = fit(model, epochs=4, initial_epoch=1, steps_per_epoch=2)
    assert_kernel(model, trained(batches() + batches()[:2])[0])
    assert (len(history["loss"]), model.history.epoch) == (3, [1, 2, 3])


def test_validation_takes_the_last_rows_as_often_as_asked():
    model = linear()
    history = fit(model, epochs=3, validation_split=0.2, validation_freq=[2])
    kernel = trained(batches(range(8)) * 2)[0]
    assert history["val_loss"] == pytest.approx([trained([[8, 9]], kernel)[1]], rel=1e-5)


def test_sample_weights_scale_each_rows_loss():
    model, weights = linear(), np.linspace(0, 2, 10)
    fit(model, sample_weight=weights)
    assert_kernel(model, trained(batches(), weights=weights)[0])


def test_single_batches_report_their_own_loss():
    model, kernel = linear(), KERNEL
    for _ in range(4):  # The later calls take the native path.
        kernel, loss = trained([[0, 1, 2, 3]], kernel)
        assert model.train_on_batch(X[:4], Y[:4]) == pytest.approx(loss, rel=1e-5)
    loss = trained([[4, 5, 6, 7]], kernel)[1]
    assert model.test_on_batch(X[4:8], Y[4:8], return_dict=True) == {"loss": pytest.approx(loss, rel=1e-5)}
    assert_kernel(model, kernel)


def test_a_users_metric_is_reset_in_python():
    class Remembering(keras.metrics.MeanSquaredError):
        def reset_state(self):
            earlier.append(float(self.count))
            super().reset_state()

    earlier, model = [], linear(metrics=[Remembering()])
    for _ in range(3):
        model.test_on_batch(X[:4], Y[:4])
    assert earlier == [0, 4, 4]


def test_stop_training_ends_the_fit_at_that_batch():
    model = linear()
    fit(
        model,
        epochs=3,
        callbacks=on_each_batch(lambda batch, logs: setattr(model, "stop_training", batch == 1)),
    )
    assert_kernel(model, trained(batches()[:2])[0])


def test_an_interrupted_fit_leaves_a_usable_model():
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    model = linear()
    with pytest.raises(KeyboardInterrupt):
        fit(model, callbacks=on_each_batch(interrupt))
    fit(model)
    assert_kernel(model, trained(batches()[:1] + batches())[0])


def test_a_callback_sees_nan():
    model, x = linear(), X.copy()
    x[5, 0] = np.nan
    history = fit(model, x, Y, epochs=3, callbacks=[keras.callbacks.TerminateOnNaN()])
    assert np.isnan(history["loss"]).tolist() == [True]
    assert int(model.optimizer.iterations) == 2


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_bad_label_or_index_changes_no_weight(run_eagerly):
    model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(5, 3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, run_eagerly=run_eagerly)
    before, good = model.get_weights()[0], np.arange(8) % 3

    def error(message):
        return pytest.raises(AdamasError, match="label|index" if run_eagerly else message)

    with error("Row 2 has a label, 3, that is not from 0"):
        model.train_on_batch(good[:4], good[:4] + 1)
    with error("Row 0 has an index, 5, that is out of range"):
        model.train_on_batch(good[:4] + 5, good[:4])
    if not run_eagerly:
        with error("Row 7 has a label, -1,"):
            fit(model, good, np.append(good[:7], -1))
    np.testing.assert_array_equal(model.get_weights()[0], before)
    assert int(model.optimizer.iterations) == 0
    model.train_on_batch(good[:4], good[:4])
    assert int(model.optimizer.iterations) == 1


def test_a_weight_that_the_loss_ignores_is_named():
    model = linear()
    model.layers[1]._tracker.unlock()
    model.layers[1].add_weight((2,), name="forgotten")
    with pytest.warns(UserWarning, match="does not depend on .*forgotten"):
        model.train_on_batch(X[:4], Y[:4])


def test_a_saved_model_resumes_with_its_optimizers_state(tmp_path):
    model = linear()
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse")
    model.train_on_batch(X[:4], Y[:4])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(X[4:8], Y[4:8])
    np.testing.assert_array_equal(loaded.get_weights(), model.get_weights())
    assert int(loaded.optimizer.iterations) == 2


def test_a_model_moves_to_the_device_that_is_asked_for(opencl):
    with keras.device(opencl):
        model = linear()
    fit(model, X[:8], Y[:8], epochs=2, shuffle=True)
    order = [rows for epoch in (1, 2) for rows in batches(np.random.default_rng(epoch).permutation(8))]
    kernel = trained(order)[0]
    assert model.weights[0]._storage._weight.device == opencl
    np.testing.assert_allclose(model.predict(X[:8], batch_size=4, verbose=0), X[:8] @ kernel, rtol=1e-5)
    with keras.device("/CPU:0"):
        fit(model)
    assert model.weights[0]._storage._weight.device == "cpu"
    assert_kernel(model, trained(batches(), kernel)[0])
    assert int(model.optimizer.iterations) == 7


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(AdamasError, match="no device 'tpu:0'"), keras.device("tpu:0"):
        pass
