"""Padding changes no answer. Ops on the features keep a mask, and ops over time honour it or are refused."""

from functools import partial

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import constant, parameter
from adamas.nn.assembly import assemble
from adamas.nn.optimization import losses
from tests.support.guarded import assert_close

WIDTH = 3


class Attention(ad.Layer):
    def build(self, x, scope):
        weights = ops.softmax(x @ ops.transpose(ad.Dense(WIDTH)(x), (0, 2, 1)))
        return weights @ x


def wide(h):
    return ad.Dense(WIDTH, "tanh")(h)


def across(h):
    return ops.transpose(h, (0, 2, 1))


# Each keeps the steps in their places, and the width.
STEPWISE = {
    "dense": wide,
    "concatenate": lambda h: wide(ops.concatenate([h, h * h], -1)),
    "slice of features": lambda h: wide(h[..., :2]),
    "one feature": lambda h: h * ops.sigmoid(h[:, :, 0])[..., None],
    "pad features": lambda h: wide(ops.pad(h, [(0, 0), (0, 0), (1, 0)])),
    "unit length": lambda h: h / ops.sqrt(ops.sum(h * h + 0.1, -1, keepdims=True)),
    "split features": lambda h: ops.max(ad.Dense(2 * WIDTH)(h).reshape(-1, h.shape[1], WIDTH, 2), -1),
    "layer norm": lambda h: ad.LayerNormalization()(h),
    "batch norm": lambda h: ad.BatchNormalization()(h),
    "less the mean": lambda h: h - 0.5 * h.mean(1, keepdims=True),
    "less the mean of all": lambda h: ad.Lambda(lambda x: x - x.mean((1, 2), keepdims=True))(h),
    "by the deviation": lambda h: h / ops.sqrt(h.var(1, keepdims=True) + 1),
    "less the least": lambda h: h - 0.5 * h.min(1)[:, None],
    "less the first": lambda h: h - 0.5 * h[:, :1],
    "softmax over time": lambda h: h * ops.softmax(h, 1),
    "softmax of scores": lambda h: h * ad.Activation("softmax")(ad.Flatten()(ad.Dense(1)(h)))[..., None],
    "attention": lambda h: Attention()(h),
    "transposed": lambda h: across(ad.Activation("softmax")(across(h))),
    "same": lambda h: ad.Conv1D(WIDTH, 3, padding="same", activation=partial(ops.softmax, axis=1))(h),
    "causal": lambda h: ad.Conv1D(WIDTH, 2, padding="causal", dilation_rate=2)(h),
    "gru": lambda h: ad.GRU(WIDTH, return_sequences=True)(h, initial_state=h.mean(1)),
    "both ways": lambda h: ad.Bidirectional(ad.SimpleRNN(WIDTH, return_sequences=True), "sum")(h),
    "differences": lambda h: h + ops.sum(abs(h[:, 1:] - h[:, :-1]), 1, keepdims=True),
    "reversed twice": lambda h: h + ad.LSTM(WIDTH, return_sequences=True, go_backwards=True)(h)[:, ::-1],
}
MOVING = {
    "valid": lambda h: ad.Conv1D(WIDTH, 3)(h),
    "strided": lambda h: ad.Conv1D(WIDTH, 2, 3, "causal")(h),
    "max pool": lambda h: ad.MaxPooling1D(3, 1)(h),
    "average pool": lambda h: ad.AveragePooling1D(3, 2)(h),
    "pool of two": lambda h: ad.MaxPooling1D()(h),
    "inner steps": lambda h: h[:, 1:-1],
    "odd steps": lambda h: h[:, 1::2],
    "first steps": lambda h: h[:, :9],
    "last steps": lambda h: h[:, -9:-1],
    "reversed": lambda h: h[:, ::-1],
    "every third backwards": lambda h: h[:, -2::-3],
    "joined": lambda h: ad.Concatenate(1)([h, wide(h)]),
    "with its reverse": lambda h: h + h[:, ::-1],
    "merged": lambda h: wide(ad.Reshape((-1, 1))(h)),
    "as an image": lambda h: ad.Conv2D(WIDTH, (2, 1))(h[:, :, None])[:, :, 0],
    "padded": lambda h: ops.pad(h, [(0, 0), (1, 2), (0, 0)]),
}
ENDS = {
    "sequence": wide,
    "sum": lambda h: h.sum(1),
    "mean": lambda h: ops.mean(h, (1, 2))[:, None],
    "max": lambda h: ops.max(across(h) - 5, -1),
    "last": lambda h: h[:, -1],
    "second": lambda h: h[:, 1],
    "flattened": lambda h: ops.reshape(h, (-1, h.size)).mean(1, keepdims=True),
    "products": lambda h: ad.Flatten()(across(h) @ h),
    "lstm": lambda h: ad.LSTM(2)(h),
    "global": lambda h: ad.GlobalMaxPooling1D()(h) + ad.GlobalAveragePooling2D()(h[:, :, None]),
}


def random_network(seed, length):
    random = np.random.default_rng(seed)
    x, first, second = ad.Input((length, 2)), ad.Input((length,)), ad.Input((length,))
    h = ad.Dense(WIDTH)(x, mask=first > 0)
    other = ad.Dense(WIDTH)(x, mask=second > 0)
    merges = ad.Add(), ad.Multiply(), ad.Lambda(lambda both: wide(ops.concatenate(both, -1)))
    h = merges[seed % 3]([h, other]) if seed % 4 == 0 else h + 0 * second[..., None]
    names = [*random.choice([*STEPWISE, *MOVING], 3), random.choice(list(ENDS))]
    for name in names[:-1]:
        h = h + STEPWISE[name](h) if name in STEPWISE else MOVING[name](h)
    return assemble([x, first, second], ENDS[names[-1]](h)).network, names


def padded_rows(seed, length, *, starts):
    """The same rows for any length. They have gaps, and their padding holds other numbers each time."""
    real, noise = np.random.default_rng(seed), np.random.default_rng([seed, length])
    x, masks = 3 * noise.standard_normal((4, length, 2)), np.zeros((2, 4, length))
    for row, (steps, start) in enumerate(zip((20, 13, 5, 0), starts, strict=True)):
        own = np.ones((2, steps))
        own[:, 3:4] = own[1, -2:] = 0
        masks[:, row, start : start + steps] = own
        x[row][masks[0, row] > 0] = real.standard_normal((int(own[0].sum()), 2))
    return x, *masks


def results(network, inputs):
    """The outputs at real steps, the loss in training, and its gradients, all in float64."""
    network = with_shapes(network, tuple(each.shape[1:] for each in inputs))
    (port,), random = network.outputs, np.random.default_rng(0)
    arrays = {w.value.attrs["name"]: random.uniform(-1, 1, w.value.shape) for w in network.weights}
    arrays |= {w.value.attrs["name"]: np.ones(w.value.shape) for w in network.weights if "variance" in w.name}
    arrays |= {p.value.attrs["name"]: each for p, each in zip(network.inputs, inputs, strict=True)}
    loss = losses.resolve("mse").row_losses(constant(0.3), port.value, port.mask)
    (loss,) = expand([loss], training=True)
    grads = gradients(loss, [weight.value for weight in network.trained], parameter("share", ()))
    shown = expand([port.value, constant(1) > 0 if port.mask is None else port.mask], training=False)
    y, is_real, *rest = interpret([*shown, loss, *grads], arrays | {"share": 1}, 4)
    return np.concatenate([y[is_real].ravel(), *map(np.ravel, rest)])


@pytest.mark.slow
def test_random_networks_give_the_same_outputs_losses_and_gradients_under_two_paddings():
    built, refused = [], []
    for seed in range(100):
        try:
            networks = [random_network(seed, length) for length in ((None, None) if seed % 2 else (21, 27))]
            found = [
                results(network, padded_rows(seed, length, starts=starts))
                for (network, _), length, starts in zip(
                    networks, (21, 27), ([0] * 4, [5, 0, 7, 0]), strict=True
                )
            ]
        except ad.AdamasError as error:
            refused.append(str(error))
            continue
        built += (names := networks[0][1])
        np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-9, equal_nan=False, err_msg=f"{seed}: {names}")
    assert {*STEPWISE, *MOVING, *ENDS} - set(built) == {"as an image"}
    assert len(refused) < 20


def masked(function, length=None):
    x = ad.Input((length, 1))
    return ad.Model(x, function(ad.Masking()(x)), seed=0)


def computed(function, row):
    """In the interpreter, which needs no compiling."""
    x = ad.Input((len(row), 1))
    (port,) = assemble(x, function(ad.Masking()(x))).network.outputs
    values = expand([port.value, constant(1) > 0 if port.mask is None else port.mask], training=False)
    y, is_real = interpret(values, {"input 0": np.reshape(row, (1, -1, 1))})
    return y[is_real].ravel().tolist()


@pytest.mark.parametrize(
    "key", [0, 2, -1, -3, *np.s_[1:, :-2, :3, -2:, 1:4, -4:-1, ::2, 1::3, ::-1, ::-2, 3:0:-1, :7]]
)
def test_an_index_counts_from_the_real_steps(key):
    steps = np.array([1.0, 2, 3, 4, 5])
    for widths in ((0, 0), (0, 4), (3, 1)):
        assert computed(lambda h: h[:, key], np.pad(steps, widths)) == np.ravel(steps[key]).tolist()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ad.MaxPooling1D(3), [-1]),
        (ad.AveragePooling1D(3), [-2]),
        (lambda h: (h + 1).sum(1), [-2]),
        (lambda h: h.mean(1), [-2]),
        (lambda h: h.max(1), [-1]),
        (lambda h: h - h[:, ::-1], [2, -2]),
        (lambda h: ad.Lambda(lambda x: (x * h).mean(1))(h + 1), [3]),
        (lambda h: ad.ZeroPadding1D()(h) + 1, [1, 0, -2, 1]),
        (lambda h: h.var(1, ddof=1), [2]),
        (lambda h: ops.softmax(h * 0, 1), [0.5, 0.5]),
        (lambda h: ops.concatenate([h + 1, h], -1)[..., :1].mean(1), [-1]),
        (lambda h: ad.Flatten()(ops.concatenate([h + 5, h], -1)), [4, -1, 0, 0, 2, -3, 0, 0]),
    ],
)
def test_a_gap_takes_no_part(function, expected):
    assert computed(function, [-1, 0, -3, 0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda h: ops.concatenate([h, h], 1) + ops.concatenate([h[:, ::-1], h], 1), "which steps meet"),
        (MOVING["as an image"], "Use the 1D layers"),
        (ad.Reshape((2, 3)), "use Flatten"),
        (lambda h: ad.Conv1D(1, 2)(ops.concatenate([h, h], 1)), "before concatenating"),
        (lambda h: h[:, -4:5], "Use two slices"),
        (lambda h: ad.GlobalMaxPooling1D()(h * across(h)), "another axis than axis 1"),
        (lambda h: across(h), "padded along axis 2"),
    ],
)
def test_ops_that_cannot_leave_the_padding_out_are_refused_when_built(function, message):
    with pytest.raises(ad.AdamasError, match=message):
        masked(function, 6)


def test_an_op_between_layers_is_refused_at_its_own_line():
    with pytest.raises(ad.AdamasError, match=r"^Reshaping \(rows, 6, 1\)"):
        ad.Masking()(ad.Input((6, 1))).reshape(-1, 2, 3)


def test_a_layer_that_sets_its_mask_may_move_steps_in_any_way():
    class Pairs(ad.Layer):
        def build(self, x, scope):
            scope.mask = scope.mask[:, ::2] & scope.mask[:, 1::2]
            return ops.reshape(x, (-1, 3, 2))

    class Unmasked(ad.Layer):
        def build(self, x, scope):
            scope.mask = None
            return x

    assert computed(lambda h: Pairs()(h).sum(1), [1, 2, 3, 4, 5, 0]) == [4, 6]
    assert computed(lambda h: Unmasked()(h).mean(1), [3, 0, 0]) == [1]


@pytest.mark.slow
def test_compiled_saved_and_stepped_models_leave_the_padding_out(tmp_path):
    def reader(h):
        h = wide(h)
        return ad.Dense(1)(ad.AveragePooling1D(3, 2)(Attention()(h)).mean(1) + h[:, -1] + h[:, 1])

    masked(reader).save(tmp_path / "model")
    model, row = ad.load(tmp_path / "model"), np.array([[1, 0, 2, -1, 3]])
    found = []
    for x in (row, np.pad(row, [(0, 0), (3, 2)])):
        loss, grads = model.gradients(x, [1], loss="mse")
        found.append(np.concatenate([model.predict(x)[0], [loss], *map(np.ravel, grads)]))
    assert_close(*found)

    model, state = masked(lambda h: ad.Conv1D(2, 2, padding="causal")(h)[:, -1]), None
    for step in (1, 2, 0):
        y, state = model.step([step], state)
    assert_close(y, model.predict([[1], [2]]))


def test_padding_of_zeros_gives_no_infinite_gradient():
    model = masked(lambda h: ops.mean(ops.sqrt(abs(ad.Dense(2)(h))), 1), 3)
    assert all(np.isfinite(g).all() for g in model.gradients([[1, 0, 0]], [[0, 0]], loss="mse")[1])


def test_an_output_with_one_number_a_step_is_scored_on_the_real_steps():
    x = np.array([[np.log(3), -np.log(3), 0]])
    tagger = masked(lambda h: ops.sigmoid(h[..., 0]), 3)
    found = tagger.evaluate(x, [[1, 0, 1]], metrics=["accuracy", "recall"])
    assert found == pytest.approx({"loss": -np.log(0.75), "accuracy": 1, "recall": 1})
    pointer = masked(lambda h: h[..., 0], 3)
    assert pointer.evaluate(x, [0], loss="cross_entropy")["loss"] == pytest.approx(-np.log(0.9))


@pytest.mark.parametrize(
    "op", [lambda lib, h: lib.diff(h, 2, 1), lambda lib, h: lib.diff(lib.flip(h, 1), 1, 1)]
)
def test_differences_are_between_real_steps(op):
    x = ad.Input((6, 1))
    y = op(ops, ad.Masking()(x))
    model = ad.Model(x, ops.concatenate([y[:, 0], y[:, -1], ops.mean(y * y, 1)], 1))
    rows = np.array([[1, 4, 9, 20, 0, 0], [0, 0, 1, 4, 9, 20], [1, 0, 4, 0, 9, 20]])
    (expected,) = op(np, rows[:1, :4])
    assert_close(model.predict(rows[..., None]), np.array([[*expected[[0, -1]], np.mean(expected**2)]] * 3))
