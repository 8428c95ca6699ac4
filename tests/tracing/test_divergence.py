"""A step that diverges raises, and has changed nothing: what follows is as if it had never been called."""

import signal
import threading
from contextlib import suppress

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.conftest import missing
from tests.support.networks import same_weights

RANDOM = np.random.default_rng(0)


def small():
    layers = [ad.Input((4,)), ad.Dense(8, "relu"), ad.BatchNormalization(), ad.Dropout(0.25)]
    return layers, RANDOM.normal(size=(16, 4))


def wide():
    """Its gradient is too large to store, and is bounded by its operands."""
    return [ad.Input((300,)), ad.Dense(300, "tanh")], RANDOM.normal(size=(16, 300))


def sparse():
    layers = [ad.Input((3,)), ad.Embedding(50, 4, sparse_updates=True), ad.Flatten()]
    return layers, RANDOM.integers(0, 50, (16, 3))


def two_updates(network, device):
    """Return the weights, and a step that fails in its second update unless `y` and `floor` are good."""
    model = ad.Sequential([*network, ad.Dense(1)], seed=0, device=device)
    scale, calls = ad.Weight(1.0, name="scale", device=device), ad.Weight(0.0, device=device)
    first, second = ad.Trainer(model, ad.Adam(0.01)), ad.Trainer(scale, ad.Adam(0.01))

    @ad.jit
    def step(x, y, floor):
        calls.assign(calls + 1)
        outputs = model(x, training=True)
        first.minimize(((outputs - y) ** 2).mean())
        second.minimize(ops.sqrt(floor * scale * (outputs**2).mean()))

    return model, [scale, calls], step


@pytest.mark.parametrize("network", [small, wide, sparse])
def test_a_failed_step_is_as_if_it_had_not_been_called(network, device):
    layers, x = network()
    y = np.ones((16, 1))
    (model, free, step), (twin, twins_free, twins_step) = (two_updates(layers, device) for _ in range(2))
    for _ in range(2):
        step(x, y, 1.0)
        twins_step(x, y, 1.0)
        with pytest.raises(ad.DivergenceError, match=r"the loss is not finite.*has changed nothing"):
            step(x, np.where(np.arange(16)[:, None] == 7, np.nan, y), 1.0)
        with pytest.raises(ad.DivergenceError, match=r"gradient of scale is NaN.*sqrt"):
            step(x, y, 0.0)
    step(x, y, 1.0)
    twins_step(x, y, 1.0)
    assert same_weights(model, twin)
    assert [float(weight) for weight in free] == [float(weight) for weight in twins_free]
    assert float(free[1]) == 3


@pytest.mark.parametrize("network", [small, wide, sparse])
def test_a_gradient_whose_square_overflows_is_refused_though_the_loss_is_finite(network):
    layers, x = network()
    model = ad.Sequential([*layers, ad.Dense(1)], seed=0)
    model.freeze(model.weights[-1].name.partition("/")[0])
    trainer, before = ad.Trainer(model.weights[0]), model.get_weights()
    with pytest.raises(ad.DivergenceError, match=f"gradient of {model.weights[0].name}"):
        ad.jit(lambda x: trainer.minimize(1e24 * model(x).mean()))(x)
    assert all(map(np.array_equal, model.get_weights(), before))


@pytest.mark.parametrize(
    "optimizer",
    [ad.SGD(10.0), ad.SGD(1e9, momentum=0.9), ad.SGD(3e38), ad.Adam(3e38), ad.AdamW(1.0, weight_decay=1e3)],
    ids=repr,
)
def test_a_rate_that_is_too_large_leaves_finite_weights(optimizer):
    weight = ad.Weight([1.0, -2.0])
    trainer = ad.Trainer(weight, optimizer)
    step = ad.jit(lambda: trainer.minimize((weight**2).sum()))
    with pytest.raises(ad.DivergenceError, match="Training diverged"):
        [step() for _ in range(100)]
    assert np.isfinite(weight.numpy()).all()


def test_an_assignment_that_is_not_finite_undoes_the_others(device):
    a, b = (
        ad.Weight([1.0, 2.0], name="a", device=device),
        ad.Weight(np.ones((200, 100)), name="b", device=device),
    )

    @ad.jit
    def step(x):
        a.assign(a + 1)
        b.assign(b / x)

    x = np.full((200, 100), 2.0)
    step(x)
    x[199, 99] = 0
    with pytest.raises(ad.DivergenceError, match="assigned to b is not finite"):
        step(x)
    assert a.numpy().tolist() == [2, 3]
    assert (b.numpy() == 0.5).all()


def test_a_function_that_changes_nothing_may_return_nan():
    weight = ad.Weight(-1.0)
    assert np.isnan(ad.jit(lambda: ops.sqrt(weight))())


@pytest.mark.parametrize("wrap", [np.float32, ad.tensor], ids=["natively", "through Python"])
def test_ctrl_c_leaves_the_weights_and_the_step_count_in_step(wrap):
    if not hasattr(signal, "setitimer"):
        missing("timers")
    schedule = ad.CosineDecay(0.01, 1_000_000)
    weight, calls, x = ad.Weight(np.ones(2000)), ad.Weight(0.0), wrap(np.ones(2000))
    trainer = ad.Trainer(weight, ad.Adam(schedule))
    step = ad.jit(lambda x: (trainer.minimize(((weight * x) ** 2).sum()), calls.assign(calls + 1)))
    for _ in range(70):
        step(x)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 3e-4)
                for _ in range(1000):
                    step(x)
            assert trainer.learning_rate == schedule(np.array([int(float(calls))]))[0]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    other = threading.Thread(target=ad.jit(lambda x: x + 1), args=(1.0,), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()  # No lock has been left taken.
