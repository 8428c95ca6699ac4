import io
import re
import threading
import tracemalloc

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.device import CpuDevice
from adamas.training import pacing, progress, snapshot
from tests.support import guarded, internals
from tests.support.networks import classifier, cnn, identity, images, points, same_weights

FROZEN = ad.SGD(0)


def test_history_has_a_float_for_each_epoch_and_validation_agrees_with_evaluate():
    model, held_out = classifier(), points(200, seed=1)
    history = model.fit(
        *points(400), 16, 8, False, optimizer=ad.Adam(0.02), metrics=["accuracy"], validation=held_out
    )
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert all(len(values) == 8 and type(values[0]) is float for values in history.values())
    assert history["val_accuracy"][-1] > 0.9
    assert model.evaluate(*held_out) == {
        "loss": history["val_loss"][-1],
        "accuracy": history["val_accuracy"][-1],
    }


def test_an_epochs_loss_is_over_rows_not_batches():
    history = identity().fit(
        [10, 10, 9], [0, 0, 0], 2, loss="mae", optimizer=FROZEN, shuffle=False, verbose=False
    )
    assert history["loss"] == pytest.approx([29 / 3])


def test_shuffling_visits_each_row_once_in_a_new_order_each_epoch():
    powers = 2.0 ** np.arange(20)
    assert (
        identity().fit(powers, 0 * powers, 3, 2, False, loss="mae", optimizer=FROZEN)["loss"]
        == [(2**20 - 1) / 20] * 2
    )
    # At this rate, each step moves the bias to its row's target.
    model, last_rows = identity(), set()
    for _ in range(6):
        model.fit(np.zeros(100), np.arange(100), 1, loss="mse", optimizer=ad.SGD(0.5), verbose=False)
        last_rows.add(model.get_weights()[1].item())
    assert len(last_rows) > 3


def test_sample_weights_weigh_the_loss_and_accuracy():
    model, x, options = identity(1, "sigmoid"), [5, 5], {"sample_weight": [9, 1], "metrics": ["accuracy"]}
    wanted = {"loss": 0.9 * np.logaddexp(0, -5) + 0.1 * np.logaddexp(0, 5), "accuracy": 0.9}
    assert model.evaluate(x, [1, 0], batch_size=1, **options) == pytest.approx(wanted)
    history = model.fit(
        x, [1, 0], 1, optimizer=FROZEN, validation=(x, [1, 0], [1, 9]), verbose=False, **options
    )
    assert [history[name][0] for name in ("loss", "accuracy", "val_accuracy")] == pytest.approx(
        [*wanted.values(), 0.1]
    )


@pytest.mark.parametrize(
    ("choice", "bias", "slope"), [("signed", -1, 1 / 3), ("absolute", -2, 1), ("drop", -2.25, 1)]
)
def test_a_batch_whose_weights_sum_to_zero_trains(choice, bias, slope):
    model, options = identity(), {"sample_weight": [2, -2, 2], "negative_weights": choice}
    model.fit(
        [0, 0, 0], [-9, -9, -9], 2, loss="mae", optimizer=ad.SGD(1), shuffle=False, verbose=False, **options
    )
    # The first batch's weights are (1, -1), (1, 1) or (1.5, 0) once scaled, and the second's is 1, 1 or 1.5.
    assert model.get_weights()[1].item() == pytest.approx(bias)
    assert identity().gradients([0, 0, 0], [-9, -9, -9], loss="mae", **options)[1][1].item() == pytest.approx(
        slope
    )


def test_two_fits_give_the_same_bits_as_one_and_the_second_compiles_nothing(monkeypatch):
    whole, halves = cnn(), cnn()
    expected = whole.fit(*images(), 16, 4, False, optimizer=ad.Adam(0.002))["loss"]
    first = halves.fit(*images(), 16, 2, False, optimizer=ad.Adam(0.002))["loss"]
    monkeypatch.setattr(CpuDevice, "build", None)
    assert first + halves.fit(*images(), 16, 2, False, optimizer=ad.Adam(0.002))["loss"] == expected
    assert same_weights(whole, halves)
    halves.fit(*images(7), 16, optimizer=ad.Adam(0.5e-3), verbose=False)


def test_results_do_not_depend_on_how_time_cuts_an_epoch(monkeypatch):
    usual, stepwise = classifier(), classifier()
    history = usual.fit(*points(500), 8, 2, False)
    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    assert stepwise.fit(*points(500), 8, 2, False) == history
    assert same_weights(usual, stepwise)


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "threads"), [("avx512", 1), ("neon", 7)])
def test_other_chips_and_thread_counts_train_alike_within_their_buffers(chip, threads):
    usual = cnn()
    other, (x, y) = internals.moved(cnn(), guarded.guarded_device(chip, threads)), images()
    other.fit(x, y, 16, 0, False, optimizer="sgd")
    (program,) = internals.training_programs(other)
    guarded.poison(program)
    for model in (usual, other):
        model.fit(guarded.fenced(x), y, 16, 2, False, optimizer="sgd")
    guarded.assert_guards_intact(program)
    for a, b in zip(usual.get_weights(), other.get_weights(), strict=True):
        guarded.assert_close(a, b, 1e-4)


def test_gradients_are_the_next_steps_with_its_dropout_and_change_nothing():
    model, (x, y) = classifier(), points(300)
    model.fit(x, y, optimizer=ad.SGD(1), verbose=False)
    before = model.get_weights()
    loss, gradients = model.gradients(x, y)
    assert same_weights(model, before)
    assert model.fit(x, y, 300, shuffle=False, verbose=False)["loss"] == pytest.approx([loss])
    for old, new, gradient in zip(before, model.get_weights(), gradients, strict=True):
        np.testing.assert_allclose(old - new, gradient, atol=1e-6)


def test_another_optimizer_starts_with_fresh_moments():
    model = identity()
    model.fit([0], [-9], loss="mae", optimizer=ad.SGD(1, 0.5), verbose=False)
    model.fit([0], [-9], verbose=False)
    model.fit([0], [-9], optimizer=ad.SGD(2, 0.5), verbose=False)
    assert model.get_weights()[1].item() == -1 - 1.5 - 2


def test_adams_epsilon_is_where_keras_puts_it():
    model = identity()
    model.fit([0], [-9], loss="mae", optimizer=ad.Adam(1, epsilon=0.1), verbose=False)
    assert model.get_weights()[1].item() == pytest.approx(-(0.001**0.5) / (0.001**0.5 + 0.1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_contiguous_input_is_not_copied(dtype):
    model = ad.Sequential([ad.Input((2000,)), ad.Dense(1)], seed=0)
    x, y = np.ones((5000, 2000), dtype), np.ones(5000)
    model.fit(x[:1], y[:1], loss="mse", verbose=False)
    tracemalloc.start()
    model.fit(x, y, verbose=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def spoiled(row, value):
    x = points()[0].astype(float)
    x[row, 2] = value
    return x


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": spoiled(17, np.nan)}, "Row 17 of x holds nan"),
        ({"x": spoiled(49, -np.inf)}, "Row 49 of x holds -inf"),
        ({"x": spoiled(0, 1e39)}, "too large for float32"),
        ({"x": np.ma.masked_invalid(spoiled(3, np.nan))}, "masked values"),
        ({"x": np.zeros((50, 5))}, r"x has shape \(50, 5\), but the network takes \(rows, 4\)"),
        ({"x": np.zeros((0, 4)), "y": []}, "no rows"),
        ({"x": [[1, 2, 3, 4], [1]]}, "rows of one shape"),
        ({"x": [[1, None, 3, 4]]}, "real numbers"),
        ({"x": np.zeros((50, 4), complex)}, "complex"),
        ({"validation": (spoiled(5, np.nan), points()[1])}, "In the validation data: Row 5 of x"),
        ({"validation": {0.2}}, r"validation must be a share of the rows, \(x, y\)"),
        ({"validation": "all"}, "In the validation data: Cannot read all"),
        ({"validation_data": points()}, "It is called validation"),
        ({"sample_weight": np.ones(49)}, r"shape \(49,\), but x has 50 rows"),
        ({"sample_weight": np.zeros(50)}, "Every sample weight is 0"),
        ({"sample_weight": spoiled(8, np.nan)[:, 2]}, "Row 8 of sample_weight"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"epochs": -1}, "epochs must be"),
        ({"metrics": "accuracy"}, "list of names"),
        ({"metrics": ["top_5"]}, "no metric 'top_5'"),
        ({"optimizer": ad.Adam}, "no optimizer"),
        ({"verbose": "loud"}, "verbose must be"),
    ],
)
def test_a_refused_fit_leaves_the_model_as_it_was(options, message):
    refused, untouched, (x, y) = classifier(), classifier(), points()
    for model in (refused, untouched):
        model.fit(x, y, verbose=False)
    with pytest.raises(ad.AdamasError, match=message):
        refused.fit(**{"x": x, "y": y, "optimizer": "sgd", **options})
    assert refused.fit(x, y, verbose=False) == untouched.fit(x, y, verbose=False)


@pytest.mark.usefixtures("no_later_snapshot")
def test_divergence_names_the_step_and_restores_weights_and_optimizer():
    model, twin, x = identity(), identity(), np.ones(9)
    for each in (model, twin):
        each.fit(x, x * 2, 1, loss="mse", optimizer=ad.SGD(0.01, 0.9), verbose=False)
    x[4] = 1e30
    with pytest.raises(ad.DivergenceError, match=r"the loss was inf at step 14.* as they were after step 9"):
        model.fit(x, np.ones(9), 1, shuffle=False, verbose=False)
    assert model.predict([[1]]) == twin.predict([[1]])
    assert model.fit([1, 2], [3, 4], 1, verbose=False) == twin.fit([1, 2], [3, 4], 1, verbose=False)


@pytest.mark.usefixtures("no_later_snapshot")
def test_a_weight_that_overflows_in_the_last_step_is_divergence():
    model = identity()
    with pytest.raises(ad.DivergenceError, match="no longer finite after step 1"):
        model.fit([1e10], [0], loss="mae", optimizer=ad.SGD(1e30), verbose=False)
    assert same_weights(model, identity())


def test_divergence_goes_back_only_as_far_as_the_last_snapshot(monkeypatch):
    monkeypatch.setattr(snapshot, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(snapshot, "_MAX_TIME_FRACTION", 1e9)
    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    model = identity()
    with pytest.raises(ad.DivergenceError, match=r"at step 4.* after step 3"):
        model.fit(
            [0, 0, 0, 1e30], [1, 2, 3, 0], 1, loss="mse", optimizer=ad.SGD(0.5), shuffle=False, verbose=False
        )
    assert model.get_weights()[1].item() == 3


def test_progress_is_plain_lines_on_standard_error_when_not_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    classifier().fit(*points(), 25, 2, metrics=["accuracy"], validation=points())
    output, errors = capsys.readouterr()
    scores, speed = r"loss [\d.]+  accuracy [\d.]+", r"[\d,]+ samples/s  \d+:\d\d"
    assert output == ""
    assert re.fullmatch(f"epoch 1/2  50%  {scores}  {speed} left", errors.splitlines()[0])
    assert re.fullmatch(
        rf"epoch 2/2  {scores}  val_loss \S+  val_accuracy \S+  {speed} in all", errors.splitlines()[-1]
    )
    classifier().fit(*points(), verbose=False)
    assert capsys.readouterr() == ("", "")


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_FRAMES", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    classifier().fit(*points(), 25)
    assert re.search(r"epoch 1/1 .*━.*samples/s  \d+:\d\d left", terminal.getvalue())


@pytest.mark.usefixtures("no_later_snapshot")
def test_divergence_under_a_new_optimizer_brings_back_the_old_one():
    model, twin = classifier(), classifier()
    for each in (model, twin):
        each.fit(*points(), optimizer=ad.Adam(0.01), verbose=False)
    with pytest.raises(ad.DivergenceError):
        model.fit(*points(), epochs=3, optimizer=ad.SGD(1e30), metrics=["accuracy"], verbose=False)
    nothing = {"resume": False, "distributed": False, "callbacks": []}
    assert model.fit(*points(), verbose=False, **nothing) == twin.fit(*points(), verbose=False)


def test_weights_are_never_read_half_written(monkeypatch):
    model, real_write, seen = identity(), CpuDevice.write, []
    reader = threading.Thread(target=lambda: seen.extend(model.get_weights()))

    def write_then_let_the_reader_try(*arguments):
        real_write(*arguments)
        if reader.ident is None:
            reader.start()
            reader.join(0.2)

    monkeypatch.setattr(CpuDevice, "write", write_then_let_the_reader_try)
    model.set_weights([[[7]], [7]])
    reader.join()
    assert [weight.item() for weight in seen] == [7, 7]
