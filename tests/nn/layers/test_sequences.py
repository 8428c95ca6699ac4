"""Embeddings, masks, and sequences of any length."""

import numpy as np
import pytest

import adamas as ad
from tests.support.guarded import assert_close

SENTENCES = [[3, 1, 4, 1, 5], [2, 7, 1], [6, 6, 6, 2]]


def padded(length, *, before=False):
    return np.array([np.pad(s, (length - len(s), 0) if before else (0, length - len(s))) for s in SENTENCES])


READERS = {
    "recurrent": lambda: [
        ad.Bidirectional(ad.GRU(3, return_sequences=True)),
        ad.BatchNormalization(),
        ad.LSTM(2),
    ],
    "convolutional": lambda: [
        ad.Conv1D(4, 3, padding="same"),
        ad.Conv1D(4, 2, padding="causal", activation="tanh"),
        ad.LayerNormalization(),
        ad.Conv1D(2, 2),
        ad.MaxPooling1D(2, 1),
        ad.GlobalAveragePooling1D(),
    ],
    "reversed": lambda: [ad.Lambda(lambda x: x[:, ::-1, 1:]), ad.GlobalAveragePooling1D(), ad.Dense(2)],
    "maximum": lambda: [ad.Lambda(lambda x: x - 1), ad.GlobalMaxPooling1D(), ad.Dense(2)],
}


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_masked_sequence_gives_the_same_however_it_is_padded(reader):
    model = ad.Sequential(
        [ad.Input((None,)), ad.Embedding(8, 4, "random_normal", mask_zero=True), *READERS[reader]()], seed=0
    )
    y = np.eye(3, 2)
    outputs, (loss, grads) = model.predict(padded(5)), model.gradients(padded(5), y, loss="mse")
    for x in (padded(50), padded(50, before=True)):
        assert_close(model.predict(x), outputs)
        other_loss, others = model.gradients(x, y, loss="mse")
        assert other_loss == pytest.approx(loss, rel=1e-5)
        assert_close(*(np.concatenate([g.ravel() for g in each]) for each in (others, grads)))
    assert_close(model.predict(SENTENCES[0]), outputs[0])
    assert np.isfinite(model.predict([0] * 5)).all()


def test_a_mask_follows_arithmetic_and_concatenation_and_reaches_the_loss():
    x = ad.Input((None, 1))
    marked = ad.Masking(-0.1)(x)
    model = ad.Model(x, ad.Concatenate(axis=1)([2 * marked + 1, x[:, :1]]))
    assert model.evaluate([[[1], [-0.1], [4]]], [[0, 100, 0, 0]], loss="mae") == {
        "loss": pytest.approx(13 / 3)
    }


def test_an_input_of_any_length_that_a_layer_ignores_is_no_obstacle():
    inputs = [ad.Input((2,)), ad.Input((None,))]
    model = ad.Model(inputs, ad.Lambda(lambda both: 2 * both[0])(inputs))
    assert model.predict([[[1, 2]], [[0, 0, 0]]]).tolist() == [[2, 4]]


def test_a_causal_convolution_never_looks_ahead():
    model = ad.Sequential([ad.Input((9, 2)), ad.Conv1D(3, 3, padding="causal", dilation_rate=2)])
    x = np.random.default_rng(0).standard_normal((9, 2))
    changed = model.predict(x + (np.arange(9) == 4)[:, None]) != model.predict(x)
    assert changed.any(axis=1).nonzero()[0].tolist() == [4, 6, 8]


def attention(x):
    scores = ad.ops.sum(x[:, :, None] * x[:, None], -1)
    return ad.ops.sum(ad.ops.softmax(scores)[..., None] * x[:, None], 2)[:, 1:]


def any_length(length):
    layers = [
        ad.Conv1D(2, 3, 2, "same"),
        ad.Lambda(attention),
        ad.GaussianDropout(0.1),
        ad.SimpleRNN(2, dropout=0.5, return_sequences=True),
    ]
    return ad.Sequential([ad.Input((length, 1)), *layers, ad.GlobalAveragePooling1D()], seed=0)


@pytest.mark.slow
def test_an_open_length_is_the_same_as_each_fixed_one_even_from_a_file(tmp_path):
    any_length(None).save(tmp_path / "model")
    for length in (4, 7):
        x, y = np.random.default_rng(0).standard_normal((6, length)), np.ones((6, 2))
        opened, fixed = ad.load(tmp_path / "model"), any_length(length)
        history = opened.fit(x, y, loss="mse", validation=(np.ones((2, 9)), y[:2]), verbose=False)
        assert history["loss"] == pytest.approx(fixed.fit(x, y, loss="mse", verbose=False)["loss"], rel=1e-6)
        assert_close(opened.predict(x), fixed.predict(x))
    lines = []
    opened.summary(print_fn=lines.append)
    assert "(rows, None, 2)" in lines[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: any_length(None).predict(np.ones((3, 2))),
            r"cannot take inputs of shape \(rows, 2, 1\).*empty",
        ),
        (lambda: any_length(None).predict(np.ones((3, 0, 1))), "at least one step"),
        (lambda: any_length(None).predict(np.ones((3, 5, 2))), r"takes \(rows, None, 1\)"),
        (lambda: any_length(None).predict([[1, 2, 3], []]), "at least one step"),
        (lambda: ad.Sequential([ad.Input((None, 2)), ad.Flatten(), ad.Dense(1)]), "pool over time"),
        (
            lambda: ad.Sequential([ad.Input((None, 2)), ad.Lambda(lambda x: x / x.shape[1])]),
            "not known until",
        ),
        (lambda: ad.Model(x := ad.Input((None, 1)), x[:, :3]).predict(np.ones((1, 2, 1))), "too short"),
        (
            lambda: ad.Sequential([ad.Input((6, 1)), ad.Masking(), ad.Conv1D(1, 3, 2, "same")]),
            "depends on the length",
        ),
    ],
)
def test_lengths_that_do_not_fit_are_named(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake()


@pytest.mark.parametrize(("index", "shown"), [(5, "5"), (-1, "-1"), (1.5, "1.5"), (2**32 + 1, "4294967297")])
def test_an_index_out_of_range_is_refused_with_its_row(index, shown):
    x = ad.Input((2,))
    model = ad.Model(x, ad.Embedding(5, 1)(x[:, 1]) + x[:, :1], seed=0)
    rows = np.array([[99, 4]] * 70_000 + [[0, index]])
    for call in (model.predict, lambda x: model.fit(x, x[:, 0], loss="mse")):
        with pytest.raises(
            ad.AdamasError, match=f"Row 70000 of x has index {shown}, but embedding/embeddings has 5"
        ):
            call(rows)


def test_indices_that_are_too_many_to_check_are_refused(monkeypatch):
    monkeypatch.setattr("adamas.devices.cpu.system.free_memory", lambda: 10**9)
    x = many = ad.Input((1,))
    for _ in range(10):
        many = ad.ops.concatenate([many] * 8, 1)
    with pytest.raises(ad.AdamasError, match="Checking one row's indices needs"):
        ad.Model(x, ad.Embedding(2, 1)(many[:, :1]), device="cpu").predict([[0]])


def bag(sparse):
    first, second, table = ad.Input((3,)), ad.Input(()), ad.Embedding(50, 6, sparse_updates=sparse)
    y = ad.Dense(1)(ad.GlobalAveragePooling1D()(table(first)) * (1 + table(second)))
    return ad.Model([first, second], y, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("clip", [{}, {"clipnorm": 0.01}, {"global_clipnorm": 0.01}, {"clipvalue": 0.01}])
def test_with_no_moments_a_sparse_update_is_the_dense_one(clip):
    random = np.random.default_rng(0)
    x, y = [random.integers(0, 9, (21, 3)), random.integers(5, 50, 21)], random.standard_normal(21)
    models = bag(True), bag(False)
    for model in models:
        model.fit(x, y, 8, 2, False, loss="mse", optimizer=ad.SGD(1, **clip))
    for sparse, dense, first in zip(*(each.get_weights() for each in (*models, bag(True))), strict=True):
        assert_close(sparse - first, dense - first, 1e-4)


@pytest.mark.slow
def test_sparse_adam_is_pytorchs(torch):
    layers = [ad.Embedding(7, 3, sparse_updates=True), ad.GlobalAveragePooling1D()]
    model = ad.Sequential([ad.Input((2,)), *layers], seed=0)
    table = torch.nn.Embedding.from_pretrained(
        torch.tensor(model.get_weights()[0]), freeze=False, sparse=True
    )
    theirs, ours = (
        torch.optim.SparseAdam(table.parameters(), 0.1, eps=1e-7),
        model.trainer(loss="mse", optimizer=ad.Adam(0.1)),
    )
    for x in ([[1, 1], [2, 1]], [[3, 4], [4, 2]], [[1, 6], [6, 6]]):
        theirs.zero_grad()
        ((table(torch.tensor(x)).mean(1) - 1) ** 2).mean().backward()
        theirs.step()
        ours.step(x, np.ones((2, 3)))
        assert_close(model.get_weights()[0], table.weight.detach().numpy())


def test_recurrent_layers_start_as_kerass_do():
    kernel, recurrent, bias = ad.Sequential([ad.Input((1, 2)), ad.LSTM(3)]).get_weights()
    assert (kernel.shape, bias.tolist()) == ((2, 12), [0] * 3 + [1] * 3 + [0] * 6)
    assert_close(recurrent @ recurrent.T, np.eye(3))
