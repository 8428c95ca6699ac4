"""A call uses one version of the weights, whole, while other threads replace or train them."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu.program import CpuProgram
from adamas.training import pacing
from tests.support.devices import chosen_device, device_names
from tests.support.networks import classifier, points

WIDTH = 128
VERSIONS = [[np.eye(WIDTH) * scale, np.eye(WIDTH) / scale] for scale in (4, 1 / 4)]
ONES = np.ones((300, WIDTH), np.float32)


@pytest.fixture(params=device_names("cpu", "opencl"))
def device(request):
    return chosen_device(request)


@pytest.fixture(autouse=True)
def _frequent_switches(monkeypatch):
    """Threads change places often, and every batch is a run of its own."""
    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    monkeypatch.setattr(pacing, "_FIRST_RUN_OPERATIONS", 0)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def identity(device="cpu"):
    """It gives 16 or 1/16 times its input if it mixes the two versions."""
    layers = [ad.Dense(WIDTH, use_bias=False) for _ in range(2)]
    model = ad.Sequential([ad.Input((WIDTH,)), *layers], device=device)
    model.set_weights(VERSIONS[0])
    return model


def results_during(write, read, count):
    """At least `count` results, over at least as many calls of `write` on another thread."""
    is_done, writes, results = threading.Event(), [], []

    def keep_writing():
        while not is_done.is_set():
            writes.append(write())

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            while not writer.done() and min(len(results), len(writes)) < count:
                results.append(read())
        finally:
            is_done.set()
        writer.result()
    return results


def alternating(model):
    versions = cycle(VERSIONS)
    return lambda: model.set_weights(next(versions))


def test_predictions_never_mix_two_calls_of_set_weights(device):
    model = identity(device)
    for rows, count in ((ONES[0], 300), (ONES[:100], 50), (ONES, 20)):
        results = results_during(alternating(model), partial(model.predict, rows), count)
        assert all((y == 1).all() for y in results)


def test_every_other_reader_sees_one_version(tmp_path):
    model = identity()

    def saved():
        model.save(tmp_path / "model")
        return ad.load(tmp_path / "model", "cpu").get_weights()

    for weights in (model.get_weights, saved, lambda: pickle.loads(pickle.dumps(model)).get_weights()):
        assert all(a[0, 0] * b[0, 0] == 1 for a, b in results_during(alternating(model), weights, 5))
    losses = results_during(alternating(model), lambda: model.evaluate(ONES, ONES, loss="mse")["loss"], 10)
    losses += results_during(alternating(model), lambda: model.gradients(ONES, ONES, loss="mse")[0], 10)
    assert not any(losses)


def test_a_step_sees_one_version():
    layers = [ad.Conv1D(WIDTH, 2, padding="causal", use_bias=False), ad.Dense(WIDTH, use_bias=False)]
    model = ad.Sequential([ad.Input((None, WIDTH)), *layers], device="cpu")
    versions = cycle([[np.stack([first, first]), second] for first, second in VERSIONS])
    model.set_weights(next(versions))
    found = results_during(lambda: model.set_weights(next(versions)), partial(model.step, ONES[:50]), 50)
    assert all((y == 1).all() for y, _ in found)


def test_all_the_batches_of_a_call_get_the_weights_that_it_began_with(monkeypatch):
    model, real_run = identity(), CpuProgram.run
    scales = iter(range(2, 99))

    def run_and_change(*arguments):
        real_run(*arguments)
        model.set_weights([np.eye(WIDTH) * next(scales), np.eye(WIDTH)])

    monkeypatch.setattr(CpuProgram, "run", run_and_change)
    assert (model.predict(ONES) == 1).all()
    assert (model.predict(ONES[0]) == 4).all()


def test_an_iterable_may_set_the_weights_without_changing_its_own_call():
    model = identity()

    def batches():
        for scale in (2, 3, 4, 5):
            yield ONES[:2]
            model.set_weights([np.eye(WIDTH) * scale, np.eye(WIDTH)])

    assert (model.predict(batches()) == 1).all()
    assert (model.predict(ONES[0]) == 5).all()


@pytest.mark.parametrize("through", ["fit", "trainer"])
def test_a_prediction_during_training_is_that_of_some_whole_step(through):
    (x, y), model, twin = points(), classifier(), classifier()
    calls = [x[:1], np.tile(x[:1], (300, 1))]

    def step_of(own):
        trainer = own.trainer()
        return (
            (lambda: trainer.step(x, y)) if through == "trainer" else lambda: own.fit(x, y, len(x), 1, False)
        )

    step, steps = step_of(model), []
    found = results_during(lambda: steps.append(step()), lambda: [model.predict(each) for each in calls], 6)
    step, expected = step_of(twin), [set(), set()]
    for _ in range(len(steps) + 1):
        for each, known in zip(calls, expected, strict=True):
            known.add(twin.predict(each).tobytes())
        step()
    assert all(y.tobytes() in known for both in found for y, known in zip(both, expected, strict=True))


def test_steps_that_each_write_what_the_other_reads_see_whole_versions_and_never_deadlock():
    one, other = identity(), identity()

    def copying(target, source):
        @ad.jit
        def step():
            first, second = source.weights
            target.weights[0].assign(second)
            target.weights[1].assign(first)
            return source(ONES[:2])

        return step

    assert all((y == 1).all() for y in results_during(copying(one, other), copying(other, one), 100))


def test_a_callback_may_wait_for_another_threads_prediction():
    model, (x, y), agreed = classifier(), points(), []

    class Asking(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            with ThreadPoolExecutor(1) as pool:
                agreed.append((pool.submit(model.predict, x).result() == model.predict(x)).all())

    model.fit(x, y, epochs=2, verbose=False, callbacks=[Asking()])
    assert agreed == [True, True]


def test_a_reader_that_met_one_write_does_not_wait_for_the_next():
    model = identity()
    store = model._state.store
    with ThreadPoolExecutor(1) as pool:
        with store.writing():
            waiting = pool.submit(model.predict, ONES[0])
            while not store._locks.has_contention:
                assert not waiting.done()
        with store.writing():
            model.weights[0].memory[...] = 0
            assert (waiting.result() == 1).all()
            assert (pool.submit(model.predict, ONES[0]).result() == 1).all()
    assert not model.predict(ONES[0]).any()
