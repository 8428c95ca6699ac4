import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.device import CpuDevice
from tests.support.networks import classifier, identity, points, same_weights


def walk(epochs, callbacks, best=8, rate=1):
    """The bias rises by the rate in each epoch, and the validation loss is its distance from `best`."""
    model = identity()
    options = {"loss": "mae", "optimizer": ad.SGD(rate), "validation": ([0], [best]), "verbose": False}
    return model, model.fit([0], [999], epochs=epochs, callbacks=callbacks, **options)


def bias(model):
    return model.predict([0]).item()


@pytest.mark.parametrize(
    ("options", "epochs", "ran", "kept"),
    [
        ({"patience": 5}, 10, 10, 8),
        ({"patience": 5}, 99, 13, 8),
        ({}, 99, 9, 8),
        ({"restore_best_weights": False}, 99, 9, 9),
        ({"mode": "max", "patience": 2}, 99, 3, 1),
        ({"min_delta": 1.5, "patience": 2}, 99, 9, 7),
        ({"start_from_epoch": 11, "patience": 1}, 99, 13, 12),
    ],
)
def test_early_stopping_restores_the_best_epoch_whether_or_not_patience_ran_out(options, epochs, ran, kept):
    stopping = ad.EarlyStopping(**options)
    for _ in "12":
        model, history = walk(epochs, [stopping])
        assert (len(history["loss"]), bias(model)) == (ran, kept)
    assert len(model.fit([0], [999], epochs=3, verbose=False)["loss"]) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ReduceLROnPlateau", {"factor": 0.5, "patience": 2, "cooldown": 2, "min_lr": 0.2}),
        ("ReduceLROnPlateau", {"factor": 0.5, "patience": 1, "min_delta": 1.5}),
        ("EarlyStopping", {"patience": 2, "baseline": -1, "restore_best_weights": True}),
    ],
)
def test_they_count_epochs_as_keras_does(keras, name, options):
    peer = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    peer.compile(keras.optimizers.SGD(1.0), "mae")
    zero, callbacks = np.zeros((1, 1)), [getattr(keras.callbacks, name)(**options)]
    wanted = peer.fit(
        zero, zero + 999, epochs=14, verbose=0, validation_data=(zero, zero + 3), callbacks=callbacks
    )
    model, history = walk(14, [getattr(ad, name)(**options)], best=3)
    assert history == {key: pytest.approx(values, abs=1e-4) for key, values in wanted.history.items()}
    assert bias(model) == pytest.approx(peer.get_weights()[1].item())


def test_auto_mode_knows_that_more_accuracy_is_better():
    stopping, options = ad.EarlyStopping("accuracy", patience=9), {"metrics": ["accuracy"], "verbose": False}
    history = classifier().fit(*points(), epochs=6, optimizer=ad.Adam(0.05), callbacks=[stopping], **options)
    assert stopping.best_epoch == np.argmax(history["accuracy"]) > 0


def test_a_plateau_neither_compiles_nor_resets_moments(monkeypatch):
    lowered, scheduled = classifier(), classifier()
    scheduled.fit(*points(), 25, 3, False, optimizer=ad.Adam(ad.PiecewiseConstantDecay([3], [0.5, 0.25])))
    lowered.fit(*points(), 25, 0, False, optimizer=ad.Adam(0.5))
    monkeypatch.setattr(CpuDevice, "build", None)
    lowered.fit(*points(), 25, 3, False, callbacks=[ad.ReduceLROnPlateau("loss", 0.5, 1, min_delta=99)])
    assert same_weights(lowered, scheduled)


def test_the_best_model_or_each_model_is_saved(tmp_path):
    best, each = tmp_path / "best", str(tmp_path / "{epoch:02d}-{val_loss:.0f}")
    walk(4, [ad.ModelCheckpoint(best, save_best_only=True), ad.ModelCheckpoint(each)], best=2)
    saved = {path.name: bias(ad.load(path)) for path in tmp_path.iterdir()}
    assert saved == {"best": 2, "01-1": 1, "02-0": 2, "03-1": 3, "04-2": 4}


def test_hooks_come_in_order_and_may_read_change_and_stop_the_model():
    seen = []

    class Meddler(ad.Callback):
        def on_train_begin(self, logs=None):
            seen.append(self.model.learning_rate)

        def on_epoch_begin(self, epoch, logs=None):
            self.model.set_weights([[[1]], [10 * epoch]])

        def on_epoch_end(self, epoch, logs=None):
            seen.append((epoch, bias(self.model), logs["val_loss"]))
            logs["mine"], self.model.stop_training = 2 * epoch, epoch == 1
            with pytest.raises(ad.AdamasError, match="A callback may set weights"):
                self.model.fit([0], [0], verbose=False)

        def on_train_end(self, logs=None):
            seen.append(logs["mine"])

    assert walk(9, [Meddler()])[1]["mine"] == [0, 2]
    assert seen == [1, (0, 1, 7), (1, 11, 3), 2]


def test_a_hooks_error_leaves_the_training_so_far():
    class Failing(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            if epoch == 2:
                self.model.evaluate([np.nan], [0])

    with pytest.raises(ad.AdamasError, match=r"leave the row out\.$"):
        walk(9, [failing := Failing()])
    assert bias(failing.model) == 3


class ByBatch(ad.Callback):
    def on_train_batch_end(self, batch, logs=None):
        pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [ad.EarlyStopping()], "monitors 'val_loss', but this fit gives loss. Give fit validation="),
        (lambda: [ad.ReduceLROnPlateau("accuracy")], "monitors 'accuracy'"),
        (lambda: [ad.EarlyStopping("loss", patience=-1)], "patience must be"),
        (lambda: [ad.EarlyStopping("loss", mode="up")], "no mode 'up'"),
        (lambda: [ad.ReduceLROnPlateau(factor=1)], "factor must be"),
        (lambda: [ad.ModelCheckpoint("m", save_weights_only=True)], "does not support the argument"),
        (lambda: [ad.ModelCheckpoint("absent/m")], "not a folder that you can write in"),
        (lambda: [ad.ModelCheckpoint("m.keras")], "not as .keras"),
        (lambda: [ad.ModelCheckpoint("{val_loss}")], "cannot fill in"),
        (lambda: [ad.ModelCheckpoint("./run")], "would both write run"),
        (lambda: ad.EarlyStopping("loss"), "must be a list"),
        (lambda: [ad.EarlyStopping], "must be an instance"),
        (lambda: [ad.EarlyStopping("loss")] * 2, "stands twice"),
        (lambda: [ByBatch()], "on_train_batch_end, which is never called"),
    ],
)
def test_a_callback_that_could_not_work_is_refused_before_training(make, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = classifier()
    with pytest.raises(ad.AdamasError, match=message):
        model.fit(*points(), callbacks=make(), checkpoint="run")
    assert (model.learning_rate, list(tmp_path.iterdir())) == (None, [])
