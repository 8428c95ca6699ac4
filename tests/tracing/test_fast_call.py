"""After its first call, a small step runs wholly in native code. Nothing that a user sees may change."""

import gc
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.conftest import missing
from tests.support.networks import same_weights

WARM = 3
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(8, 3)).astype(np.float32), RANDOM.normal(size=(8, 1)).astype(np.float32)


def python_functions_in(call):
    """Return the names of the Python functions that run in a call."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def warmed(function, *args):
    for _ in range(WARM):
        function(*args)
    assert "run" not in python_functions_in(lambda: function(*args))
    return function


def training(wrap=lambda x: x):
    """Return a model, its trainer, and a step with two uses of a schedule, dropout and a random op."""
    model = ad.Sequential([ad.Input((3,)), ad.Dense(8, "tanh"), ad.Dropout(0.25), ad.Dense(1)], seed=0)
    trainer = ad.Trainer(model, ad.Adam(ad.CosineDecay(0.01, 1000)))

    @ad.jit
    def step(x, y):
        for _ in range(2):
            loss = ((model(x + 0.1 * ops.random_normal(x.shape), training=True) - y) ** 2).mean()
            trainer.minimize(loss)
        return {"loss": loss}

    return model, trainer, lambda x, y: step(wrap(x), wrap(y))


def test_it_trains_to_the_same_bits_as_calls_on_tensors_which_go_through_python():
    runs = training(), training(ad.tensor)
    for number in range(400):
        for model, trainer, step in runs:
            if number == 100:
                trainer.learning_rate = 0.02
            if number == 200:
                with pytest.raises(ad.DivergenceError):
                    step(X * np.nan, Y)
            if number == 300:
                model.freeze("dense")
        losses = [float(step(X, Y)["loss"]) for _, _, step in runs]
        assert losses[0] == losses[1]
    assert same_weights(runs[0][0], runs[1][0])
    assert "run" not in python_functions_in(lambda: runs[0][2](X, Y))


def test_arguments_of_every_kind_give_what_their_float32_copies_do():
    function = warmed(ad.jit(lambda x, scale: (x * scale, x > 1, None)), X, 1.0)
    whole = np.arange(24).reshape(8, 3)
    others = [whole.astype(dtype) for dtype in ("f8", "i8", "i4", "u1", "i2", "f2", ">f4", "?")]
    others += [np.asfortranarray(X), X[::-1], X[:5], X.reshape(3, 8), X[None], X.tolist(), ad.tensor(X)]
    for x in others:
        for scale in (2.0, np.float32(2), np.float64(2), np.array(2), 2):
            function(X, 1.0)
            product, is_large, nothing = function(x, scale)
            assert np.array_equal(product, np.asarray(x, np.float32) * 2)
            assert np.array_equal(is_large, np.asarray(x, np.float32) > 1)
            assert (np.asarray(product).dtype, np.asarray(is_large).dtype, nothing) == (
                np.float32,
                bool,
                None,
            )
    with pytest.raises(ad.AdamasError, match="masked"):
        function(np.ma.masked_less(X, 0), 1.0)


def test_the_same_arrays_in_another_nesting_or_order_are_another_call():
    function = ad.jit(lambda a, b=10.0: sum(a) - b if isinstance(a, tuple) else a - b)
    one, two = np.float32([1]), np.float32([2])
    for _ in range(WARM):
        results = [function(one, two), function(b=one, a=two), function((one, two)), function(one)]
        assert np.concatenate(results).tolist() == [-1, 1, -7, -9]


def test_results_are_new_arrays_and_a_change_of_what_it_captures_is_seen():
    scale, table = 2.0, np.ones(3)
    function = warmed(ad.jit(lambda x: x * scale * table), X)
    first = function(X)
    scale = 3.0
    assert np.array_equal(warmed(function, X)(X), 3 * X)
    table[0] = 0
    assert np.array_equal(warmed(function, X)(X), 3 * X * [0, 1, 1])
    assert np.array_equal(first, 2 * X)
    assert np.array_equal(ad.jit(lambda x: function(X) + x)(1.0), function(X) + 1)


def test_predict_and_other_functions_see_each_update():
    model, _, step = training()
    call = warmed(ad.jit(model), X)
    warmed(step, X, Y)
    for _ in range(3):
        step(X, Y)
        first, bias, second, last = model.get_weights()
        wanted = np.tanh(X @ first + bias) @ second + last
        for found in (call(X), model.predict(X), [model.predict(row) for row in X]):
            np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_other_threads_see_whole_versions():
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1, kernel_initializer="zeros")])
    kernel, bias = model.weights
    step = warmed(ad.jit(lambda: (kernel.assign(kernel + 1), bias.assign(bias - 2))))
    rows, torn, is_done = np.ones((70_000, 2), np.float32), [], threading.Event()

    def read():
        for _ in range(60):
            torn.append(model.predict(rows).any() or sum(map(np.sum, model.get_weights())))
        is_done.set()

    interval, calls = sys.getswitchinterval(), WARM + 1
    sys.setswitchinterval(1e-5)
    try:
        threading.Thread(target=read).start()
        while not is_done.is_set():
            step()
            calls += 1
    finally:
        sys.setswitchinterval(interval)
    assert not any(torn)
    assert kernel.numpy().tolist() == [[calls]] * 2


def test_threads_that_call_one_function_never_draw_the_same_numbers():
    draw = ad.jit(lambda x: x * ops.random_uniform(x.shape), seed=0)
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda x: tuple(draw(x).numpy()[:4]), [ad.tensor(np.ones(400_000))] * 100))
    assert len(set(draws)) == 100


def test_it_is_refused_while_another_thread_fits_the_model():
    model, _, step = training()
    warmed(step, X, Y)
    errors = []

    def intrude():
        with pytest.raises(ad.AdamasError, match="Another call is changing") as error:
            step(X, Y)
        errors.append(error)

    class Intruder(ad.Callback):
        def on_epoch_end(self, *_):
            thread = threading.Thread(target=intrude)
            thread.start()
            thread.join()

    model.fit(X, Y, loss="mse", callbacks=[Intruder()], verbose=False)
    assert errors


def test_a_child_of_fork_goes_on_and_becomes_fast_again():
    if not hasattr(os, "fork"):
        missing("fork")
    count = ad.Weight(0.0)
    step = warmed(ad.jit(lambda: count.assign(count + 1)))
    if (child := os.fork()) == 0:
        try:
            warmed(step)
            os._exit(int(float(count) != 2 * (WARM + 1)))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_calls_and_declined_calls_leak_nothing():
    _, _, step = training()
    warmed(step, X, Y)
    wide, short = X.astype(np.float64), (X[:4], Y[:4])

    def memory_after(calls):
        for _ in range(calls):
            step(X, Y), step(wide, Y), step(*short)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X), sys.getrefcount(False)

    memory_after(WARM)
    tracemalloc.start()
    try:
        before, after = memory_after(300), memory_after(3000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 30_000
    assert after[1] == before[1]
    assert abs(after[2] - before[2]) < 100
