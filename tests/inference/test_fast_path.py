"""The fast path, which predicts a few rows in one native call."""

import gc
import pickle
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas.devices.cpu import builtins
from adamas.devices.cpu.device import CpuDevice
from adamas.inference.predictor import Predictor
from tests.support.guarded import assert_close, fenced
from tests.support.layouts import layouts, view_in, whole_shape
from tests.support.networks import cnn, images

ROWS = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)


def tiny(**settings):
    layers = [*(ad.Dense(30, "relu") for _ in range(5)), ad.Dense(4)]
    return ad.Sequential([ad.Input((6,)), *layers], **{"seed": 0, "device": "cpu", **settings})


def by_numpy(model, x):
    *hidden, (kernel, bias) = zip(*[iter(model.get_weights())] * 2, strict=True)
    for own_kernel, own_bias in hidden:
        x = np.maximum(np.asarray(x, float) @ own_kernel + own_bias, 0)
    return x @ kernel + bias


@pytest.fixture
def only_fast(monkeypatch):
    """Call it to make any later prediction fail that does not take the fast path."""
    return lambda: monkeypatch.setattr(Predictor, "__call__", lambda *_: pytest.fail("went the long way"))


def test_this_python_has_the_fast_path():
    assert builtins.AVAILABLE
    assert builtins.address_of(ROWS[5:]) == ROWS[5:].ctypes.data


@pytest.mark.parametrize("way", ["built", "loaded", "unpickled", "moved"])
def test_the_first_call_compiles_nothing_and_is_one_native_call(way, tmp_path, only_fast, monkeypatch):
    model = tiny()
    model.save(tmp_path / "tiny")
    model = {
        "built": lambda: model,
        "loaded": lambda: ad.load(tmp_path / "tiny", "cpu"),
        "unpickled": lambda: pickle.loads(pickle.dumps(model)),
        "moved": lambda: model.to("cpu"),
    }[way]()
    only_fast()
    monkeypatch.delattr(CpuDevice, "build")
    for x in (ROWS[:1], ROWS[0], ROWS[0].astype(float), np.arange(6), np.asfortranarray(ROWS[:300])):
        assert_close(model.predict(x, verbose=0), by_numpy(model, x))


def test_a_large_model_compiles_when_it_is_first_asked(monkeypatch):
    monkeypatch.setattr(CpuDevice, "build", lambda *_: pytest.fail("compiled"))
    assert ad.Sequential([ad.Input((1000,)), ad.Dense(1000)], device="cpu").count_params() == 1_001_000


@pytest.mark.parametrize("widths", [(6, 30, 4), (33, 200, 1), (1100, 300, 139), (2100, 70)])
def test_a_lone_row_has_the_bits_that_it_has_in_a_crowd(widths):
    layers = [ad.Dense(width, "tanh", bias_initializer="ones") for width in widths[1:]]
    model = ad.Sequential([ad.Input(widths[:1]), *layers], seed=0, device="cpu")
    x = np.random.default_rng(0).normal(size=(257, widths[0]))
    crowd = model.predict(x)
    for rows in (0, 256, slice(3, 5), slice(0, 129)):
        np.testing.assert_array_equal(model.predict(x[rows]), crowd[rows], strict=True)


def test_it_sees_every_change_of_the_weights(only_fast):
    model, seen = tiny(), []

    def check():
        seen.append(model.predict(ROWS[0]))
        assert_close(seen[-1], by_numpy(model, ROWS[0]))

    class Asking(ad.Callback):
        def on_epoch_end(self, epoch, logs=None):
            check()

    only_fast()
    check()
    model.set_weights([weight * 1.1 for weight in model.get_weights()])
    check()
    model.fit(ROWS[:64], ROWS[:64, :4], loss="mse", epochs=2, callbacks=[Asking()], verbose=False)
    model.trainer().step(ROWS[:8], ROWS[:8, :4])
    check()
    assert len({y.tobytes() for y in seen}) == 5
    with pytest.raises(ad.DivergenceError):
        model.fit(ROWS, ROWS[:, :4], optimizer=ad.SGD(1e9), verbose=False)
    check()


def test_several_inputs_and_outputs(only_fast):
    a, b = ad.Input((2, 3)), ad.Input(())
    model = ad.Model([a, b], [a * b[:, None, None], ad.ops.sum(a, (1, 2)) + b], device="cpu")
    x = [ROWS[:5].reshape(5, 2, 3), np.arange(5)]
    expected = [x[0] * x[1][:, None, None], x[0].sum((1, 2)) + x[1]]
    buffer = np.zeros(35, np.float32)
    for overlapping in (
        [buffer[:30].reshape(5, 2, 3), buffer[29:34]],
        [buffer[5:].reshape(5, 2, 3), buffer[5:0:-1]],
    ):
        with pytest.raises(ad.AdamasError, match="share memory"):
            model.predict(x, out=overlapping)
    with pytest.raises(ad.AdamasError, match="must be a NumPy array"):
        model.predict(x, out=[buffer[:30].reshape(5, 2, 3), None])
    with pytest.raises(ad.AdamasError, match="same number of rows"):
        model.predict([x[0], x[1][:4]])
    assert not buffer.any()
    only_fast()
    outs = [buffer[:30].reshape(5, 2, 3), buffer[30:]]
    assert [y is out for y, out in zip(model.predict(x, out=outs), outs, strict=True)] == [True, True]
    for fresh, out, wanted in zip(model.predict(tuple(x)), outs, expected, strict=True):
        assert_close(fresh, wanted)
        assert_close(out, wanted)
    assert [y.shape for y in model.predict([x[0][1], np.array(1.0)])] == [(2, 3), ()]


@pytest.mark.parametrize(
    "row", [[5, 0, 0], [-1, 0, 0], [1 + 1e-12, 0, 0], [np.nan, 0, 0], [0, 3, 0], [2**40, 0, 0]]
)
def test_each_index_is_checked_against_its_own_table(row, only_fast):
    x = ad.Input((3,))
    parts = [ad.Embedding(5, 2)(x[:, :2]), ad.Embedding(3, 2)(x[:, 1:2])]
    model = ad.Model(x, ad.ops.concatenate(parts, 1) + x[:, 2:, None], device="cpu")
    with pytest.raises(ad.AdamasError, match="Row 1 of x has index"):
        model.predict(np.array([[0, 0, 0], row]))
    only_fast()
    first, second = model.get_weights()
    assert_close(model.predict(np.array([4, 2, -7.5])), np.array([first[4], first[2], second[2]]) - 7.5)


@st.composite
def arrays(draw, shapes, dtypes):
    """Some view of memory that ends at a forbidden page."""
    shape, dtype = draw(st.sampled_from(shapes)), np.dtype(draw(st.sampled_from(dtypes)))
    layout = draw(layouts(len(shape)))
    whole = whole_shape(shape, layout)
    numbers = np.asarray(np.random.default_rng(draw(st.integers(0, 9))).integers(0, 100, whole)).astype(dtype)
    odd = draw(st.integers(0, 1))
    memory = fenced(np.frombuffer(b"." * odd + numbers.tobytes() + b"." * odd, np.uint8))
    base = memory[odd : odd + numbers.nbytes].view(dtype).reshape(whole)
    view = view_in(base, layout)
    view.flags.writeable = draw(st.sampled_from([True, True, True, False]))
    return view, memory


@cache
def sums():
    x = ad.Input((2, 3))
    return ad.Model(x, (x[:, :, :2] + x[:, :, 1:])[:, ::-1], device="cpu")


_LEADS = [(), (1,), (4,), (4,), (130,), (0,), (1, 1)]
_TYPES = [
    "f4",
    "f4",
    "f4",
    "f8",
    "f8",
    ">f4",
    ">f8",
    "f2",
    "g",
    "i8",
    "q",
    "i4",
    "u1",
    "i1",
    "?",
    "c8",
    "U1",
    "m8[s]",
]


@pytest.mark.slow
@settings(max_examples=800)
@given(st.data())
def test_any_arrays_are_answered_rightly_or_refused_and_nothing_else_is_touched(data):
    lead = data.draw(st.sampled_from(_LEADS))
    x, x_memory = data.draw(
        arrays([(*lead, 2, 3)] * 9 + [(*lead, 3, 2), (*lead, 6), (*lead, 2, 2), ()], _TYPES)
    )
    out, memory = data.draw(
        st.just((None, np.zeros(0)))
        | arrays([(*lead, 2, 2)] * 9 + [(*lead, 2, 1), (*lead, 4), (3, 2, 2), (1, *lead, 2, 2)], _TYPES[:10])
    )
    x_before, before = x_memory.copy(), memory.copy()
    is_valid = x.shape[-2:] == (2, 3) and x.ndim <= 3 and x.dtype.kind in "biuf"
    if out is not None:
        fits = out.shape == (*x.shape[:-1], 2) and out.dtype.kind == "f" and out.itemsize >= 4
        is_valid &= fits and out.flags.writeable
    if is_valid:
        old = None if out is None else out.copy()
        y = sums().predict(x, out=out)
        assert y is out or (out is None and y.dtype == np.float32)
        np.testing.assert_array_equal(y, (x[..., :2].astype("f") + x[..., 1:])[..., ::-1, :])
        if out is not None and out.dtype != "g":  # A long double has bytes that mean nothing.
            out[...] = old
            np.testing.assert_array_equal(memory, before)
    else:
        with pytest.raises(ad.AdamasError):
            sums().predict(x, out=out)
        np.testing.assert_array_equal(memory, before)
    np.testing.assert_array_equal(x_memory, x_before)


@pytest.mark.parametrize("x", [None, 1.0, "abcdef", b"abcdef", object(), {}, np.ma.masked_less(ROWS[0], 0)])
def test_what_is_no_array_of_numbers_is_refused(x):
    with pytest.raises(ad.AdamasError):
        tiny().predict(x)


@pytest.mark.parametrize("arguments", [{"batch_size": 0}, {"batch_size": True}, {"steps": 3}])
def test_a_bad_argument_is_refused_for_one_row_too(arguments):
    with pytest.raises(ad.AdamasError, match=next(iter(arguments))):
        tiny().predict(ROWS[0], **arguments)


@pytest.mark.parametrize("shift", range(-9, 10, 3))
def test_out_may_lie_anywhere_over_the_input(shift, only_fast):
    model, memory = tiny(), ROWS[:9].flatten()
    x, out = memory[12:30].reshape(3, 6), memory[12 + shift :][:12].reshape(3, 4)
    expected = model.predict(x)
    only_fast()
    np.testing.assert_array_equal(model.predict(x, out=out), expected)


def test_no_reference_is_kept_or_lost():
    a = ad.Input((6,))
    one, two = tiny(), ad.Model(a, [a[:, :4], a[:, 2:]], device="cpu")
    x, out, other, wrong = ROWS[0].copy(), np.empty(4, "f"), np.empty(4, "d"), np.empty(5, "f")
    calls = [
        lambda: one.predict(x),
        lambda: one.predict(x, out=out),
        lambda: two.predict(x),
        lambda: two.predict(x, out=[out, other]),
        lambda: one._predictor.quick(wrong, out),
        lambda: one._predictor.quick(x, wrong),
        lambda: two._predictor.quick(x, [out, wrong]),
    ]

    def counts():
        for _ in range(1000):
            for call in calls:
                call()
        return [sys.getrefcount(thing) for thing in (x, out, other, wrong, x.dtype, np.ndarray, None)]

    gc.collect()
    gc.disable()
    try:
        _, first, second = [np.array(counts()) for _ in range(3)]
    finally:
        gc.enable()
    assert first.tolist() == second.tolist()
    fresh = [weakref.ref(y) for y in (one.predict(x), *two.predict(x))]
    assert [y() for y in fresh] == [None] * 3


def test_with_out_nothing_is_allocated():
    predict, x, out, turns = tiny().predict, ROWS[0].copy(), np.empty(4, np.float32), iter([None] * 1000)
    tracemalloc.start()
    try:
        predict(x, out=out)
        tracemalloc.clear_traces()
        for _ in turns:
            predict(x, out=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak == 0


def test_the_callers_floating_point_mode_comes_back():
    tiny().predict(ROWS[0])
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_a_dropped_model_is_freed_at_once_and_its_results_outlive_it():
    model = tiny()
    y, expected, state = model.predict(ROWS[0]), by_numpy(model, ROWS[0]), weakref.ref(model._state)
    gc.disable()
    try:
        del model
        assert state() is None
    finally:
        gc.enable()
    assert_close(y, expected)


@pytest.mark.parametrize("sizes", [(1,), (1, 700, 3)], ids=["holding the GIL", "releasing it"])
def test_eight_threads_get_the_serial_results(sizes):
    model = tiny()
    batches = [ROWS[n : n + sizes[n % len(sizes)]] for n in range(2000)]
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(model.predict, batches))
    assert all(np.array_equal(y, model.predict(x)) for x, y in zip(batches, together, strict=True))


def test_a_long_call_lets_other_threads_run(only_fast):
    model, interval, has_run = tiny(), sys.getswitchinterval(), []
    only_fast()
    go = threading.Event()
    other = threading.Thread(target=lambda: has_run.append(go.wait()))
    sys.setswitchinterval(1000)  # So the GIL changes hands only where it is released.
    try:
        other.start()
        go.set()
        assert any(model.predict(ROWS[:500]) is not None and has_run for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_without_the_fast_path_the_results_are_the_same(monkeypatch):
    x = images(2)[0]
    expected = cnn().predict(x)
    monkeypatch.setattr(builtins, "AVAILABLE", False)
    np.testing.assert_array_equal(cnn().predict(x), expected)


def test_a_small_model_on_a_gpu_answers_one_row_on_the_cpu(opencl, monkeypatch):
    model = tiny(device=opencl)
    for _ in range(2):
        model.fit(ROWS[:64], ROWS[:64, :4], loss="mse", verbose=False)
        expected = by_numpy(model, ROWS[:2])
        assert_close(model.predict(ROWS[:2]), expected)
        with monkeypatch.context() as patch:
            patch.delattr("adamas.devices.gpu.program.GpuProgram.run")
            assert_close(model.predict(ROWS[0]), expected[0])
            patch.delattr(Predictor, "__call__")
            assert_close(model.predict(ROWS[1:2]), expected[1:])
    assert model.device == opencl
