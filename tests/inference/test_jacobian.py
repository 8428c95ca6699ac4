"""`model.jacobian` on arrays."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.device import CpuDevice
from tests.support.devices import chosen_device, device_names, record_programs
from tests.support.guarded import assert_close, seeds
from tests.support.random_networks import random_network
from tests.support.twins import copies, dense_network

X = np.random.default_rng(0).normal(size=(300, 3))


def small(device="cpu"):
    layers = [ad.Dense(5, "tanh"), ad.Dropout(0.5), ad.Dense(2)]
    return ad.Sequential([ad.Input((3,)), *layers], seed=0, device=device)


def noisy(x):
    return x * ad.ops.random_normal(x.shape)


def by_hand(model, x):
    first, bias, second, _ = model.get_weights()
    return np.einsum("ih,...h,ho->...oi", first, 1 - np.tanh(x @ first + bias) ** 2, second)


@pytest.fixture(params=device_names("cpu", "opencl", "cuda"))
def device(request):
    return chosen_device(request)


def test_any_number_of_rows_in_any_form_gets_the_derivatives_of_inference(device, monkeypatch):
    model, programs = small(device), record_programs(monkeypatch, CpuDevice)
    for x in (
        X,
        X[0],
        X[:1],
        X[:7],
        X[::-2].astype(np.float32),
        np.asfortranarray(X[:7]),
        X[:0],
        X[1].tolist(),
    ):
        for _ in range(2):  # The second call may take the fast path.
            assert_close(model.jacobian(x), by_hand(model, np.asarray(x)))
    assert len(programs) == 1


def test_it_follows_the_weights_and_never_hides_a_bad_row():
    model = small()
    model.jacobian(X[0]), model.jacobian(X[0])
    model.set_weights([2 * weight + 0.1 for weight in model.get_weights()])
    assert_close(model.jacobian(X[0]), by_hand(model, X[0]))
    found = model.jacobian([[0, np.inf, 0], [1, 2, 3], [np.nan, 0, 0]])
    assert np.isnan(found).reshape(3, -1).sum(1).tolist() == [6, 0, 6]


def test_threads_get_the_serial_results():
    model = small()
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(model.jacobian, X)), model.jacobian(X))


def test_several_inputs_and_outputs_give_blocks_and_indices_give_none():
    state, action, mode = (
        ad.Input((3,), name="state"),
        ad.Input((2,), name="action"),
        ad.Input((), name="mode"),
    )
    gain = ad.Embedding(4, 1)(mode)
    outputs = [state * gain + action[:, :1], (action * action).sum(axis=1)]
    model = ad.Model([state, action, mode], outputs, seed=0, device="cpu")
    x = [X[:4], X[4:8, :2], np.arange(4)]
    (a, b, by_mode), (zeros, doubled, _) = model.jacobian(
        dict(zip(("state", "action", "mode"), x, strict=True))
    )
    assert_close(a, model.get_weights()[0][:, None] * np.eye(3))
    assert (b.tolist(), by_mode) == ([[[1, 0]] * 3] * 4, None)
    assert_close(zeros, np.zeros((4, 3)))
    assert_close(doubled, 2 * x[1])
    for _ in range(2):
        assert_close(model.jacobian([each[3, ...] for each in x])[1][1], doubled[3])
    with pytest.raises(ad.AdamasError, match="has index 4"):
        model.jacobian([x[0][3], x[1][3], np.array(4)])


@pytest.mark.slow
def test_a_sequence_of_any_length_has_a_derivative_for_each_pair_of_times():
    model = ad.Sequential([ad.Input((None, 2)), ad.GRU(3, return_sequences=True)], seed=0, device="cpu")
    for x in (X[:4, :2], X[:2, :2]):
        steps = 0.01 * np.eye(x.size).reshape(-1, *x.shape)
        measured = (model.predict(x + steps) - model.predict(x - steps)) / 0.02
        assert_close(model.jacobian(x), np.moveaxis(measured, 0, -1).reshape(len(x), 3, len(x), 2), 1e-3)


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
def test_a_random_network_agrees_with_grad(seed):
    model, (x, tokens), directions = random_network(seed)
    expected = ad.grad(
        lambda x: sum((y * d).sum() for y, d in zip(model([x, tokens]), directions, strict=True))
    )
    found = sum(
        np.einsum("ro,roi->ri", d.reshape(len(x), -1), block.reshape(len(x), -1, x[0].size))
        for (block, _), d in zip(model.jacobian([x, tokens]), directions, strict=True)
    )
    assert_close(found.reshape(x.shape), expected(x), 1e-4)


@pytest.mark.slow
def test_memory_beyond_the_result_does_not_grow_with_the_rows():
    model, x = small(), np.zeros((2_000_000, 3))
    model.jacobian(x[:1000])
    tracemalloc.start()
    result = model.jacobian(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * result.nbytes + 30e6


def test_a_traced_jacobian_is_the_same_and_can_be_trained_on(torch):
    model = small()
    trainer, starts, twins = ad.Trainer(model, ad.SGD(1.0)), model.get_weights(), copies(torch, model)
    expected = by_hand(model, X)

    @ad.jit
    def step(x):
        found = model.jacobian(x), model.jacobian(x[0])
        trainer.minimize((found[0] ** 2).mean())
        return found

    of_rows, of_one = step(X)
    assert_close(of_rows, expected)
    assert_close(of_one, expected[0])
    twin = torch.func.vmap(torch.func.jacrev(lambda x: dense_network(twins, x, torch.tanh)))(torch.tensor(X))
    gradients = torch.autograd.grad((twin**2).mean(), twins[:3])
    for start, weight, gradient in zip(starts, model.weights, gradients, strict=False):
        assert_close(start - weight.numpy(), gradient.numpy(), 1e-4)


@pytest.mark.slow
def test_a_traced_jacobian_has_a_block_for_each_output_and_input():
    model, (x, tokens), _ = random_network(0)
    found = ad.jit(model.jacobian)([x, tokens])
    for (block, by_tokens), (wanted, _) in zip(found, model.jacobian([x, tokens]), strict=True):
        assert by_tokens is None
        assert_close(block, wanted, 1e-4)


def test_a_traced_jacobian_leaves_the_added_losses_of_the_latest_call():
    model = ad.Sequential([ad.Input((1,)), ad.Rescaling(1, activity_regularizer=ad.L1(1))])
    losses = ad.jit(lambda x: (model(x), model.jacobian(10 * x), model.losses))(np.ones((2, 1)))[2]
    assert losses == [1]


def test_a_frames_columns_are_bound_as_in_training():
    import polars as pl  # `make gpu-check` imports this module on machines that may lack it.

    model, frame = small(), pl.DataFrame(X[:4], ["a", "b", "c"])
    model.fit(frame, X[:4, :2], loss="mse", verbose=False)
    assert_close(model.jacobian(frame["c", "a", "b"]), by_hand(model, X[:4]))
    assert model.jacobian_columns is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.jacobian(X.T), r"has shape \(3, 300\), but the network takes \(rows, 3\)"),
        (lambda model: model.jacobian(iter([X])), "one batch at a time"),
        (lambda model: model.jacobian(X, columns="a"), "with a pipeline"),
        (lambda model: ad.jit(lambda x: model.jacobian(x, columns="a"))(X), "skips the pipeline"),
        (lambda _: ad.jit(ad.Sequential([ad.Input((3,)), ad.Lambda(noisy)]).jacobian)(X), "no one Jacobian"),
        (
            lambda _: ad.Sequential([ad.Input((3,)), ad.Activation(noisy)]).jacobian(X),
            "no one Jacobian",
        ),
        (lambda _: ad.Sequential([ad.Input((2,)), ad.Embedding(3, 2)]).jacobian([0, 1]), "no derivative"),
    ],
)
def test_a_mistake_is_explained(call, message):
    with pytest.raises(ad.AdamasError, match=message):
        call(small())
