"""`fit(step=)`: what it computes, how it calls the step, and what it refuses."""

from unittest import mock

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.devices.cpu.program import CpuProgram
from tests.support.networks import classifier, identity, points, same_weights
from tests.support.own_steps import network, squared_error_step

X, LABELS = points(25)
Y = X[:, :1] * X[:, 1:2]


def fit(model, step, y=Y, **options):
    return model.fit(X, y, **{"batch_size": 10, "verbose": False, "step": step} | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer", [ad.Adam(0.01), ad.SGD(0.5, gradient_accumulation_steps=2, use_ema=True, ema_momentum=0.5)]
)
def test_the_usual_step_trains_as_fit_does_with_its_shuffling_dropout_weights_and_validation(optimizer):
    plain, own = classifier(), classifier()
    trainer = ad.Trainer(own, optimizer)

    @ad.jit
    def step(x, y, sample_weight):
        chosen = (own(x, training=True) * ops.one_hot(y, 3)).sum(-1)
        trainer.minimize(loss := -(sample_weight * ops.log(chosen)).mean())
        return {"loss": loss}

    weights = {"sample_weight": np.linspace(-1, 9, 25), "class_weight": {0: 3}}
    for _ in range(2):
        options = {"epochs": 2, "validation": 0.2, "batch_size": 8, **weights}
        expected = fit(plain, None, LABELS, optimizer=optimizer, **options)
        assert fit(own, step, LABELS, **options) == {
            k: pytest.approx(v, rel=1e-5) for k, v in expected.items()
        }
    for found, wanted in zip(own.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_results_are_means_by_rows_and_a_short_batch_has_its_own_shape(capsys):
    total = ad.Weight(0.0)

    def step(x):
        total.assign(total + x.sum())
        return {"mean": x.mean(), "rows": len(x)}

    history = identity().fit([[10.0], [10], [9]], batch_size=2, step=step, shuffle=False)
    assert history == {"mean": [pytest.approx(29 / 3)], "rows": [pytest.approx(5 / 3)]}
    assert float(total) == 29
    assert "epoch 1/1  mean 9.667  rows 1.667" in capsys.readouterr().err


@pytest.mark.slow
def test_one_native_call_runs_many_steps_and_a_second_fit_traces_nothing(monkeypatch):
    model, traces = network((4, 8, 1), 0), []
    inner, x = squared_error_step(model), points(175)[0]

    def step(x, y):
        traces.append(len(x))
        return inner(x, y)

    monkeypatch.setattr("adamas.training.pacing.SECONDS_IN_A_RUN", 1e9)
    with mock.patch.object(CpuProgram, "run", autospec=True, side_effect=CpuProgram.run) as run:
        for _ in range(2):
            model.fit(x, x[:, :1], 10, step=step, verbose=False)
    assert [call.args[2] for call in run.call_args_list] == [10, 160, 5] * 2
    assert traces == [10, 5]


def test_the_step_gets_the_arguments_that_it_needs():
    count, seen = ad.Weight(0.0), []

    def note(*arguments):
        count.assign(count + 1)
        seen.append([None if each is None else each.shape for each in arguments])
        return {"last": next(each for each in arguments[::-1] if each is not None).mean()}

    def fitted(step, y=None, **options):
        results = identity().fit(np.full(3, 5.0), y, step=step, verbose=False, **options)
        return seen.pop(), results["last"][0]

    assert fitted(lambda x: note(x)) == ([(3,)], 5)
    assert fitted(lambda x, y: note(x, y)) == ([(3,), None], 5)
    assert fitted(lambda x, y=0: note(x) if y == 0 else None) == ([(3,)], 5)
    assert fitted(lambda x, y, w: note(x, y, w)) == ([(3,), None, (3,)], 1)
    assert fitted(lambda x, *, sample_weight: note(sample_weight), sample_weight=[-4] * 3) == ([(3,)], -1)
    assert fitted(note, np.ones(3)) == ([(3,), (3,)], 1)


@pytest.mark.slow
def test_noise_is_new_at_each_step_and_in_each_use_and_follows_the_fitted_models_seed():
    def draws(seed):
        dropout, seen = ad.Sequential([ad.Input((50,)), ad.Dropout(0.5)]), ad.Weight(np.zeros((4, 4, 50)))

        def step(x):
            calls = [dropout(x, training=True)[0] for _ in range(2)]
            noises = [
                draw(50) for draw in (ops.random_normal, ad.jit(lambda n: ops.random_normal(n), seed=1))
            ]
            seen.assign(ops.concatenate([seen[1:], ops.stack(calls + noises)[None]]))
            return {"noise": noises[0].sum()}

        x = np.ones((2, 50))
        history = classifier(seed).fit(x, None, 1, 2, False, step=step, validation=x)
        assert history["val_noise"][0] == history["val_noise"][1] != 0
        return seen.numpy().reshape(16, 50)

    assert len(np.unique(np.concatenate([draws(0), draws(1)]), axis=0)) == 32
    assert np.array_equal(draws(0), draws(0))


@pytest.mark.slow
def test_validation_runs_the_models_as_in_inference_and_changes_nothing():
    validated, alone = (
        network((4, 8, 1), 0, between=[ad.BatchNormalization(), ad.Dropout(0.5)]) for _ in "ab"
    )
    history = fit(validated, squared_error_step(validated), epochs=2, validation=(X[:20], Y[:20]))
    fit(alone, squared_error_step(alone), epochs=2)
    assert same_weights(validated, alone)
    assert history["val_loss"][-1] == pytest.approx(np.mean((alone.predict(X[:20]) - Y[:20]) ** 2), rel=1e-5)


@pytest.mark.slow
def test_a_step_that_diverges_keeps_those_before_it_and_the_fit_can_go_on():
    def run(limit):
        model, limit, count = identity(), ad.Weight(limit), ad.Weight(0.0)
        trainer = ad.Trainer(model, ad.Adam(0.1))

        def step(x):
            count.assign(count + 1)
            trainer.minimize(loss := (model(x) ** 2).mean() + 0 * ops.sqrt(limit - count))
            return {"loss": loss}

        return model, limit, count, lambda: model.fit(Y, None, 2, verbose=False, step=step)

    model, limit, count, train = run(4.5)
    with pytest.raises(ad.DivergenceError, match=r"At step 5: .* not finite.* as they were after step 4"):
        train()
    assert float(count) == 4
    limit.assign(12.5)
    with pytest.raises(ad.DivergenceError, match="At step 13, on a last batch of only 1 row:"):
        train()
    limit.assign(99.0)
    unbroken, _, _, train_unbroken = run(99.0)
    assert train() == train_unbroken()
    assert same_weights(model, unbroken)


@pytest.mark.slow
def test_an_index_out_of_range_names_its_step():
    model = ad.Sequential([ad.Input((1,)), ad.Embedding(3, 1), ad.Flatten()], seed=0)
    options = {"batch_size": 1, "step": squared_error_step(model), "shuffle": False, "verbose": False}
    with pytest.raises(ad.AdamasError, match=r"At step 3: .* has an index that"):
        model.fit([0, 1, 3, 2], np.ones((4, 1)), **options)
    with pytest.raises(ad.AdamasError, match=r"In the validation data: .* has an index that"):
        model.fit([0], np.ones((1, 1)), validation=([3], np.ones((1, 1))), **options)


def returning(results):
    return {"step": lambda x, y: results(x)}


REFUSALS = {
    "no use for loss=": {"loss": "mse"},
    "no use for optimizer=. Give it to the adamas.Trainer": {"optimizer": "sgd"},
    "no use for metrics=": {"metrics": ["mae"]},
    "no use for loss_weights=": {"loss_weights": [1]},
    "no use for label_smoothing=": {"label_smoothing": 0.1},
    "leave local_steps out": {"local_steps": 2, "distributed": True},
    "step must be a function": {"step": "adam"},
    r"but takes \(\)": {"step": lambda: None},
    r"but takes \(x, y, \*, beta\)": {"step": lambda x, y, *, beta: {}},
    "was given y, which the step would ignore": {"step": lambda x: {}},
    r"Define it as step\(x, y, sample_weight\)": {"step": lambda x, y, beta=1: {}, "sample_weight": LABELS},
    "class_weight needs y to be one label": {"class_weight": {0: 2}},
    "but returned one value": returning(lambda x: x.mean()),
    "but returned None": returning(lambda x: None),
    r"its 'rows' has shape \(10,\). Take its mean": returning(lambda x: {"rows": x.sum(1)}),
    "has the key 'val_loss'": returning(lambda x: {"val_loss": x.mean()}),
    "changes no weight": returning(lambda x: {"loss": x.mean()}),
    "ops.where": returning(lambda x: {"loss": x.mean() if x.sum() > 0 else 0}),
    "NumPy's or Python's random generator": returning(lambda x: {"noise": np.random.normal()}),
    r"25 rows, but y\['mass'\] has shape \(24,\)": {"y": {"label": LABELS, "mass": LABELS[1:]}},
    r"Row 1 of y\['mass'\] holds nan": {"y": {"mass": np.where(np.arange(25) == 1, np.nan, 0)}},
    r"y\['mass'\] must be an array with an entry for each row": {"y": {"mass": 125.0}},
    "The step's y is None": {"y": None},
    "y holds no array": {"y": {}},
    "validation data: y is a dictionary of 'a', but in the first rows it was one array": {
        "validation": (X, {"a": Y})
    },
    "monitors 'val_loss', but this fit gives loss": {"callbacks": [ad.EarlyStopping()]},
}


@pytest.mark.parametrize(("message", "options"), REFUSALS.items(), ids=range(len(REFUSALS)))
def test_a_refused_fit_names_the_fix_and_changes_nothing(message, options):
    model = network((4, 8, 1), 0)
    with pytest.raises(ad.AdamasError, match=message):
        fit(model, **{"step": squared_error_step(model)} | options)
    assert same_weights(model, network((4, 8, 1), 0))


def test_a_step_that_assumes_the_batch_size_is_refused_before_the_first_update():
    model = network((4, 8, 1), 0)
    step = squared_error_step(model)
    with pytest.raises(ad.AdamasError, match=r"last batch, of 5 rows. Take sizes from len\(x\)"):
        fit(model, lambda x, y: step(x, y.reshape(10, 1)))
    assert same_weights(model, network((4, 8, 1), 0))


def test_the_fitted_model_must_be_on_the_steps_device(opencl):
    with pytest.raises(ad.AdamasError, match="weights are on cpu, but the model that is fitted is on opencl"):
        fit(identity(device=opencl), squared_error_step(network((4, 8, 1), 0)))


def test_a_column_of_outputs_is_not_paired_with_a_vector_of_targets():
    model = network((4, 8, 1), 0)
    with pytest.raises(ad.AdamasError, match=r"outputs of shape \(10, 1\).*pair every row"):
        model.fit(X, LABELS, 10, step=squared_error_step(model))
    pairs = squared_error_step(model)
    expected = ((model.predict(X) - LABELS) ** 2).mean()
    history = model.fit(X, LABELS, 25, step=lambda x, y: pairs(x, y[None, :]), verbose=False)
    assert history["loss"] == pytest.approx([expected], rel=1e-5)
