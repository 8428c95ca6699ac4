"""A checkpoint of a user's step holds all that the step uses."""

import signal

import numpy as np
import pytest

import adamas as ad
from tests.support import own_steps
from tests.support.model_files import rewrite
from tests.support.networks import points, same_weights
from tests.support.own_steps import gan, network, outcome, squared_error_step
from tests.support.processes import output_of
from tests.support.signals import signal_during_run

X = points(25)[0]


@pytest.mark.slow
@pytest.mark.usefixtures("default_signal_handlers")
def test_a_restart_in_a_new_process_and_an_interruption_give_the_bits_of_an_unbroken_run(
    tmp_path, monkeypatch
):
    options = {"epochs": 10, "checkpoint": tmp_path / "run", "resume": True}
    weights, history = outcome(gan, epochs=10)
    output_of(f"""
        from tests.support import own_steps
        own_steps.outcome(own_steps.gan, epochs=5, checkpoint={str(tmp_path / "run")!r})
    """)
    # From here on, every model starts from other weights and another seed.
    monkeypatch.setattr(own_steps, "network", lambda sizes, seed, *rest: network(sizes, None, *rest))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal_during_run(patch, signal.SIGINT, 14)  # An epoch has four steps, and two for validation.
        outcome(gan, **options)
    assert ad.load(tmp_path / "run")._state.progress.rows_done == 20
    resumed_weights, resumed_history = outcome(gan, **options)
    assert resumed_history == history
    assert same_weights(resumed_weights, weights)


class Run:
    """A model with a second one behind it."""

    def __init__(self, path, width=8, optimizer=own_steps.SGD, scale=1.0, extra=None):
        self.model, self.head = network((4, 8, 1), 0), network((1, width, 1), 1)
        self.trainer = ad.Trainer([self.model, self.head], optimizer)
        self.path, self.scale, self.extra = path, scale, extra

    def step(self, x):
        loss = self.scale * ((self.head(self.model(x)) - x[:, :1]) ** 2).mean()
        self.trainer.minimize(loss)
        return {"loss": loss} if self.extra is None else {"loss": loss + self.extra}

    def fit(self, epochs=2, **options):
        options = {"step": self.step, "checkpoint": self.path, "resume": True} | options
        return self.model.fit(X[:20], None, 10, epochs, False, **options)

    @property
    def weights(self):
        return self.model.get_weights() + self.head.get_weights()


@pytest.fixture
def path(tmp_path):
    Run(tmp_path / "run").fit(1)
    return tmp_path / "run"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 4}, r"step's weight 1: 'dense/kernel' of shape \(1, 8\) there, and .* \(1, 4\) here"),
        ({"optimizer": ad.SGD(0.06, 0.9)}, "step's optimizer 1: .*0.05.* there, and .*0.06.* here"),
        ({"extra": ad.Weight(0.0, name="offset")}, "step's weight 5: .* there, and 'offset'"),
        ({"scale": 2.0}, "step function, or a number or an array that it captures"),
    ],
)
def test_a_checkpoint_of_another_step_is_refused_and_nothing_changes(path, change, message):
    run, before = Run(path, **change), path.read_bytes()
    with pytest.raises(ad.AdamasError, match=message):
        run.fit()
    assert same_weights(run.weights, Run(path, **change).weights)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_fits_with_a_step_and_without_do_not_resume_each_other(path, tmp_path):
    model, y = network((4, 8, 1), 0), X[:, :1]
    with pytest.raises(ad.AdamasError, match="from a fit with step=, which this one lacks"):
        model.fit(X, y, loss="mse", checkpoint=path, resume=True)
    model.fit(X, y, 10, loss="mse", checkpoint=tmp_path / "plain", verbose=False)
    with pytest.raises(ad.AdamasError, match="from a fit without step=, which this one has"):
        model.fit(X, y, 10, step=squared_error_step(model), checkpoint=tmp_path / "plain", resume=True)


@pytest.mark.slow
def test_the_model_that_a_checkpoint_loads_as_can_resume_it_but_not_replace_it(path):
    unbroken, run = Run(None), Run(path)
    run.model = ad.load(path)
    run.trainer = ad.Trainer([run.model, run.head], own_steps.SGD)
    with pytest.raises(ad.AdamasError, match="holds a run of 2 steps, which this fit would replace"):
        run.fit(resume=None)
    assert run.fit() == unbroken.fit(resume=None)
    assert same_weights(run.weights, unbroken.weights)


@pytest.mark.slow
@pytest.mark.usefixtures("default_signal_handlers")
def test_a_number_that_a_callback_changes_is_set_again_to_resume_in_mid_epoch(tmp_path, monkeypatch):
    def fit(run, epochs):
        doubling = ad.Callback()
        doubling.on_epoch_begin = lambda epoch, logs: setattr(run, "scale", 2.0 if epoch else 1.0)
        return run.fit(epochs, callbacks=[doubling])

    expected, path = fit(Run(tmp_path / "unbroken"), 4), tmp_path / "run"
    fit(Run(path), 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal_during_run(patch, signal.SIGINT, 1)
        fit(Run(path), 4)
    assert fit(Run(path), 4) == expected


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["step", "loss", "loss with a weight"])
def test_a_number_that_a_callback_changes_is_right_after_resuming_or_else_refused(tmp_path, reader):
    def fit(hook, name, epochs, first=1.0):
        run, halving = Run(tmp_path / name, scale=first), ad.Callback()
        weight = ad.Weight(first, trainable=False)

        def halve(epoch, logs):
            run.scale /= 2
            weight.assign(run.scale)

        setattr(halving, hook, halve)
        losses = {"loss": lambda p: run.scale * p**2, "loss with a weight": lambda p: weight * p**2}
        options = {"step": None, "loss": losses[reader]} if reader in losses else {}
        return run.fit(epochs, callbacks=[halving], **options)

    fit("on_epoch_begin", "early", 2)
    assert fit("on_epoch_begin", "early", 3) == fit("on_epoch_begin", "unbroken early", 3)
    fit("on_epoch_end", "late", 2)
    before = (tmp_path / "late").read_bytes()
    with pytest.raises(ad.AdamasError, match="a callback had changed a number"):
        fit("on_epoch_end", "late", 3)
    assert (tmp_path / "late").read_bytes() == before
    assert fit("on_epoch_end", "late", 3, first=0.25) == fit("on_epoch_end", "unbroken late", 3)


@pytest.mark.slow
def test_each_model_of_a_step_can_be_saved_at_the_best_epoch(tmp_path):
    run, paths = Run(None), [tmp_path / "model", tmp_path / "head"]
    best = {"monitor": "loss", "mode": "max"}  # That is the first epoch.
    savers = [
        ad.ModelCheckpoint(path, save_best_only=True, saves=saves, **best)
        for path, saves in zip(paths, [None, run.head], strict=True)
    ]
    run.fit(3, resume=None, callbacks=[*savers, ad.EarlyStopping(patience=3, **best)])
    assert same_weights([array for path in paths for array in ad.load(path).get_weights()], run.weights)
    with pytest.raises(ad.AdamasError, match="saves must be a model"):
        ad.ModelCheckpoint(paths[0], saves="head")


def own_step(metadata):
    return metadata["model"]["training"]["own_step"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, n, t: t.pop("/own_step/0"), "nothing refers to the tensor 'own_step/1'"),
        (lambda m, n, t: t.pop("/own_step/11"), "it was altered"),
        (lambda m, n, t: t.update({"/own_step/0": np.zeros(3, np.float32)}), "it was altered"),
        (lambda m, n, t: t["/own_step/1"].fill(np.nan), "must hold finite float32 numbers"),
        (lambda m, n, t: own_step(m)["trainers"].clear(), "it was altered"),
        (lambda m, n, t: own_step(m)["trainers"][0].update(step=-1), "a trainer's step is out of range"),
        (lambda m, n, t: own_step(m)["trainers"][0].update(rate_scale=-1.0), "rate_scale"),
    ],
)
def test_an_altered_checkpoint_is_refused(path, change, message):
    rewrite(path, change)
    with pytest.raises(ad.AdamasError, match=message):
        Run(path).fit()


@pytest.mark.slow
def test_another_version_of_adamas_may_trace_the_same_step_differently(path):
    def as_an_earlier_version(metadata, *_):
        settings = metadata["model"]["training"]["settings"]
        settings |= {name: "sha256 0" for name in settings if name.startswith("step function")}
        own_step(metadata)["adamas"] = "0.0.1"

    rewrite(path, as_an_earlier_version)
    assert Run(path).fit() == Run(None).fit(resume=None)
