"""Callbacks act on all the weights and trainers of a user's step."""

import numpy as np
import pytest

import adamas as ad
from tests.support.networks import identity


class Climbing:
    """A model's bias and a free weight, which each step raises by their trainers' rates."""

    def __init__(self):
        self.model, self.free, self.fixed = identity(), ad.Weight(0.0), ad.Weight(0.0)
        self.trainers = (
            ad.Trainer(self.free, ad.SGD(4.0)),
            self.model.trainer(loss="mse", optimizer=ad.SGD(1.0)),
        )
        self.trains_free = True

    def step(self, x):
        if self.trains_free:
            self.trainers[0].minimize(self.fixed - self.free)
        self.trainers[1].minimize(-(height := self.model(x).mean()))
        return {"error": abs(height - 1), "height": height}

    def fit(self, *callbacks, epochs=9, **options):
        return self.model.fit([0.0], None, 1, epochs, False, step=self.step, callbacks=callbacks, **options)

    @property
    def heights(self):
        return self.model.get_weights()[1].item(), float(self.free)


class AfterEachEpoch(ad.Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch_end(self, epoch, logs):
        self.action()


def test_early_stopping_restores_every_weight_that_the_step_changes_and_no_other():
    run = Climbing()
    raise_fixed = AfterEachEpoch(lambda: run.fixed.assign(run.fixed + 1))
    history = run.fit(ad.EarlyStopping("error", patience=2), raise_fixed)
    assert history["error"] == [1, 0, 1, 2]
    assert (run.heights, float(run.fixed)) == ((2, 8), 4)


def test_a_name_that_gives_no_direction_needs_a_mode():
    with pytest.raises(ad.AdamasError, match="cannot tell whether a higher or a lower 'height' is better"):
        Climbing().fit(ad.EarlyStopping("height"))
    assert len(Climbing().fit(ad.EarlyStopping("height", mode="max"))["height"]) == 9


def test_the_models_learning_rate_is_its_own_trainers_and_moves_the_others_in_proportion():
    run = Climbing()
    history = run.fit(ad.ReduceLROnPlateau("error", 0.5, 1, min_delta=99, min_lr=0.25), epochs=5)
    assert history["learning_rate"] == [1, 1, 0.5, 0.25, 0.25]
    assert run.heights == (3, 12)
    assert [trainer.learning_rate for trainer in run.trainers] == [1, 0.25]


def test_a_callback_may_set_one_trainers_rate():
    run = Climbing()
    run.fit(AfterEachEpoch(lambda: setattr(run.trainers[1], "learning_rate", 0.5)), epochs=2)
    assert run.heights == (1.5, 8)


def test_a_callback_may_bring_in_another_trainer_unless_there_is_a_checkpoint(tmp_path):
    def fit(**options):
        run.trains_free = False
        run.fit(AfterEachEpoch(lambda: setattr(run, "trains_free", True)), epochs=3, **options)

    run = Climbing()
    fit()
    assert run.heights == (3, 8)
    with pytest.raises(ad.AdamasError, match="has begun to use a weight or a trainer"):
        fit(checkpoint=tmp_path / "run")


def test_a_callback_may_not_train_another_of_the_steps_models():
    fitted, other = identity(), identity()
    trainer = ad.Trainer(other)

    def step(x):
        trainer.minimize(loss := other(x).mean())
        return {"loss": loss}

    meddling = AfterEachEpoch(lambda: other.fit(np.ones(2), np.ones(2), loss="mse"))
    with pytest.raises(ad.AdamasError, match="A callback may set weights"):
        fitted.fit([0.0], step=step, callbacks=[meddling], verbose=False)
