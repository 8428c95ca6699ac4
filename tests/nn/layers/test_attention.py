"""The attention layers against Keras, with masks, in files and in exports. Most run in the interpreter."""

import numpy as np
import pytest

import adamas as ad
from tests.support.devices import install_devices
from tests.support.guarded import assert_close, interpreter_device

X = np.random.default_rng(0).standard_normal((4, 6, 5), np.float32)
TOKENS = np.array([[3, 1, 4, 1, 5, 2], [2, 7, 1, 0, 0, 0], [0, 0, 6, 0, 2, 8], [5, 0, 0, 0, 0, 0]])
BAND = abs(np.arange(6)[:, None] - np.arange(6)) < 3


@pytest.fixture
def exact(monkeypatch):
    """The name of a device that compiles nothing."""
    install_devices(monkeypatch, "interpreter", [interpreter_device()])
    return "interpreter"


def heads(lib, *arguments, **options):
    return lib.MultiHeadAttention(2, 3, *arguments, **options)


def padded(lib, x):
    embedded = lib.Embedding(9, 4, mask_zero=True)(x)
    return lib.GlobalAveragePooling1D()(heads(lib)(embedded, embedded, use_causal_mask=True))


def shared(lib, x):
    layer = heads(lib)
    return layer(layer(x, x, use_causal_mask=True), x)


def scores_of(shape, **options):
    return shape, lambda lib, x: heads(lib, **options)(x, x, return_attention_scores=True)[1]


NETWORKS = {
    "self": ((6, 5), lambda lib, x: heads(lib)(x, x)),
    "cross": ((6, 5), lambda lib, x: heads(lib, 4, output_shape=(2, 7))(x[:, :2], x[..., :3], x[..., 1:])),
    "no bias": ((6, 5), lambda lib, x: heads(lib, use_bias=False, output_shape=3)(x, x)),
    "mask": ((6, 6), lambda lib, x: heads(lib)(x, x, attention_mask=x > -0.7, use_causal_mask=False)),
    "window and gate": ((6, 5), lambda lib, x: heads(lib, sliding_window=2, use_gate=True)(x, x)),
    "padding": ((6,), padded),
    "shared": ((6, 5), shared),
    "image": ((3, 4, 5), lambda lib, x: heads(lib)(x, x[:, :2])),
    "one axis": ((3, 4, 5), lambda lib, x: heads(lib, attention_axes=2)(x, x[:, :, 1:])),
    "two of three axes": ((2, 3, 2, 5), lambda lib, x: heads(lib, attention_axes=(1, 3))(x, x)),
    "scores": scores_of((6, 5)),
    "scores of one axis": scores_of((3, 4, 5), attention_axes=1),
    "groups": ((6, 5), lambda lib, x: lib.GroupQueryAttention(3, 6, 2)(x, x, use_causal_mask=True)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_and_gradients_agree_with_keras(name, keras, torch, exact):
    shape, network = NETWORKS[name]
    random = np.random.default_rng(1)
    x = TOKENS if name == "padding" else random.standard_normal((4, *shape), np.float32)
    theirs = keras.Model(given := keras.Input(shape), network(keras.layers, given))
    ours = ad.Model(given := ad.Input(shape), network(ad, given), device=exact)
    weights = [random.normal(0, 0.5, w.shape).astype("f4") for w in theirs.get_weights()]
    theirs.set_weights(weights)
    ours.set_weights(weights)

    outputs = theirs(x)
    assert_close(ours.predict(x), outputs.detach().numpy())
    y = random.standard_normal(outputs.shape, np.float32)
    loss = ((outputs - torch.tensor(y)) ** 2).mean()
    expected = torch.autograd.grad(loss, [w.value for w in theirs.weights], materialize_grads=True)
    gradients = ours.gradients(x, y, loss="mse")[1]
    assert_close(*(np.concatenate([np.ravel(g) for g in each]) for each in (gradients, expected)))


def test_kernels_start_with_the_fans_of_their_matrices(exact):
    x = ad.Input((2, 60))
    kernels = ad.Model(x, ad.MultiHeadAttention(4, 10)(x, x), seed=0, device=exact).get_weights()[::2]
    assert [abs(kernel).max() for kernel in kernels] == pytest.approx([(6 / 100) ** 0.5] * 4, rel=0.01)


def encoder(length, device, **options):
    """A masked sequence with a bias from its own pairs of steps, and a learned query that pools it."""
    x = ad.Input((length,))
    h = ad.Embedding(9, 4, mask_zero=True)(x)
    pairs = (h[:, :, None] * h[:, None]).sum(-1)
    h = heads(ad, **options)(h, h, attention_bias=pairs, use_causal_mask=True)
    query = ad.GlobalAveragePooling1D()(h)[:, None]
    return ad.Model(x, ad.GroupQueryAttention(2, 2, 1)(query, h)[:, 0], seed=0, device=device)


def test_padding_on_either_side_changes_nothing_at_any_length(exact):
    model = encoder(None, exact, sliding_window=3)
    expected = model.predict(TOKENS)
    assert_close(model.predict(np.pad(TOKENS, [(0, 0), (2, 5)])), expected)
    assert_close(model.predict(TOKENS[1:2, :3]), expected[1:2])


@pytest.mark.parametrize("length", [None, 6])
def test_a_window_counts_a_masked_step_between_real_ones(length, exact):
    x, layer = ad.Input((length, 5)), heads(ad, sliding_window=2)
    h, gapped = ad.Masking()(x), X.copy()
    gapped[:, 1] = 0
    y, own = ad.Model(x, [layer(h, h), layer(h[:, :1], h[:, :1])], device=exact).predict(gapped)
    assert_close(y[:, :1], own)  # The first step sees only itself.


@pytest.mark.parametrize("length", [None, 6])
def test_padding_after_a_class_token_moves_no_position(length, exact):
    x = ad.Input((length,))
    h = ad.Embedding(9, 4, mask_zero=True)(x)
    h = ad.ops.concatenate([ad.GlobalAveragePooling1D()(h)[:, None], h], 1)
    h += ad.PositionEmbedding(7)(h)
    model = ad.Model(x, heads(ad, sliding_window=3)(h, h)[:, 0], seed=0, device=exact)
    assert_close(*model.predict([[2, 7, 1, 0, 0, 0], [0, 0, 0, 2, 7, 1]]))


CROSSINGS = {
    "pooled scores": lambda a, b: heads(ad)(a, b, return_attention_scores=True)[1].mean((2, 3)),
    "largest scores": lambda a, b: heads(ad)(a, b, return_attention_scores=True)[1].max(3).mean(2),
    "causal": lambda a, b: heads(ad)(a, b, use_causal_mask=True).mean(1),
    "window": lambda a, b: heads(ad, sliding_window=2)(a, b).mean(1),
    "one head": lambda a, b: ad.Attention()([a, b], use_causal_mask=True).mean(1),
}


@pytest.mark.parametrize("name", CROSSINGS)
def test_two_sequences_may_be_padded_differently(name, exact):
    x, embed = [ad.Input((6,)), ad.Input((6,))], ad.Embedding(9, 5, X.reshape(-1, 5)[:9], mask_zero=True)
    model = ad.Model(x, CROSSINGS[name](*map(embed, x)), seed=0, device=exact)
    a, b = (np.array([np.roll(TOKENS[1], n) for n in shifts]) for shifts in ((0, 3, 1), (0, 1, 3)))
    y = model.predict([a, b])
    assert_close(y[1:], y[[0, 0]])
    if name == "pooled scores":
        assert_close(y, np.full((3, 2), 1 / 3))


def test_masked_scores_may_be_an_output(exact):
    h = ad.Embedding(9, 4, mask_zero=True)(x := ad.Input((6,)))
    scores = ad.Model(x, heads(ad)(h, h, return_attention_scores=True)[1], device=exact).predict(TOKENS)
    assert_close(scores[:, 0].sum(-1), 1.0 * (TOKENS > 0))


@pytest.mark.parametrize("shape", [(None, None, 5), (None, 2, 5)])
def test_images_may_have_any_size(shape, exact):
    def model(shape):
        x = ad.Input(shape)
        return ad.Model(x, heads(ad)(x, x, return_attention_scores=True), seed=0, device=exact)

    images = X.reshape(4, 3, 2, 5)
    for actual, expected in zip(*(model(s).predict(images) for s in (shape, (3, 2, 5))), strict=True):
        assert_close(actual, expected)


def test_a_query_that_sees_no_key_gives_the_bias_of_the_output(exact):
    x = ad.Input((6, 5))
    layer = heads(ad, bias_initializer=0.25)
    model = ad.Model(x, layer(x, x, value_mask=x[:, :, 0] > 99), device=exact)
    assert (model.predict(X) == 0.25).all()


def test_a_mask_may_be_an_array_or_have_an_axis_of_heads(exact):
    x, layer = ad.Input((6, 5)), heads(ad, sliding_window=5)
    every_row = (x[:, None, :, :1] < 99) & BAND
    outputs = [layer(x, x, attention_mask=mask) for mask in (BAND, BAND[None].astype(int), every_row, None)]
    first, *same, other = ad.Model(x, outputs, device=exact).predict(X)
    assert all(np.array_equal(first, each) for each in same)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("is_op", [False, True])
@pytest.mark.parametrize("is_computed", [False, True])
def test_an_additive_mask_makes_its_row_nan(is_op, is_computed, exact, tmp_path):
    x, given, layer = ad.Input((6, 5)), ad.Input((6, 6)), heads(ad)

    def attend(mask):
        if is_op:
            return ad.ops.dot_product_attention(*[x[:, :, None]] * 3, mask=mask[:, None], is_causal=True)
        return layer(x, x, attention_mask=mask, use_causal_mask=True)

    outputs = [attend(given * 2 if is_computed else given), attend(given > 0)]
    ad.Model([x, given], outputs, device=exact).save(tmp_path / "model")
    masks = np.stack([BAND, -1e9 * (1 - np.tri(6))])
    y, expected = ad.load(tmp_path / "model", device=exact).predict([X[:2], masks])
    np.testing.assert_array_equal(y[0], expected[0])
    assert np.isnan(y[1]).all()


@pytest.mark.slow
def test_dropout_acts_only_in_training_and_keeps_the_mean(exact):
    x = ad.Input((6, 5))
    model = ad.Model(x, heads(ad, dropout=0.3)(x, x), seed=0, device="cpu")
    plain = ad.Model(x, heads(ad)(x, x), seed=0, device=exact).predict(X[:1])
    assert_close(model.predict(X[:1]), plain)
    noisy = model(X[:1].repeat(3000, 0), training=True)
    assert noisy.std(0).min() > 0.02
    assert_close(noisy.mean(0), plain[0], 0.05)


def test_a_nested_model_takes_the_mask_of_its_input(exact):
    inner = ad.Model(h := ad.Input((6, 4)), heads(ad)(h, h, use_causal_mask=True), seed=0, device=exact)
    embedding = ad.Sequential([ad.Input((6,)), ad.Embedding(9, 4, mask_zero=True)], seed=0, device=exact)
    model = ad.Model(x := ad.Input((6,)), inner(embedding(x)), device=exact)
    alone = inner.predict(embedding.predict([[6, 2, 8, 1, 1, 1]]))
    assert_close(model.predict(TOKENS[2:3])[:, [2, 4, 5]], alone[:, :3])


def test_a_saved_model_keeps_its_attention_and_dropout(tmp_path, exact):
    model = encoder(None, exact, dropout=0.2)
    model.save(tmp_path / "model")
    loaded = ad.load(tmp_path / "model", device=exact)
    y = np.ones((4, 4))
    assert loaded.fit(TOKENS, y, loss="mse", verbose=False) == model.fit(TOKENS, y, loss="mse", verbose=False)
    np.testing.assert_array_equal(loaded.predict(TOKENS), model.predict(TOKENS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ad.MultiHeadAttention(0, 2), "num_heads must be a whole number"),
        (lambda x: heads(ad, dropout=1), "dropout must be"),
        (lambda x: heads(ad, output_shape=(2, 0)), "output_shape must be"),
        (lambda x: ad.GroupQueryAttention(2, 3, 2), "multiple of num_key_value_heads"),
        (lambda x: heads(ad)(x), "missing 1 required positional argument: 'value'"),
        (lambda x: heads(ad)(x[:, 0], x[:, 0]), "must be sequences"),
        (lambda x: heads(ad)(x, x, x[:, :2]), "must have the same length"),
        (lambda x: heads(ad, attention_axes=2)(x, x), "attention_axes must be distinct axes from 1 to 1"),
        (lambda x: heads(ad)(x, x, attention_mask=x > 0), r"needs \(rows, queries, keys\)"),
        (lambda x: heads(ad)(x, x, attention_mask=x[:, :, 0] > 0), "value_mask"),
        (lambda x: heads(ad)(x, x, attention_mask=-1e9 * ~BAND), "attention_bias="),
        (lambda x: heads(ad)(x, x, attention_mask=BAND - 1), "attention_bias="),
        (lambda x: heads(ad)(x, x, attention_mask=BAND[:5]), r"needs \(queries, keys\)"),
        (lambda x: heads(ad)(x, ad.Masking()(x), use_causal_mask=True), "Give both"),
        (lambda x: heads(ad)(X, x), "For learned queries"),
        (lambda x: ad.Embedding(6, 5)(ad.ops.arange_like(x, 1)), "use PositionEmbedding"),
        (lambda x: heads(ad)(x, x, key_mask=x > 0), r"needs \(rows, length\)"),
        (lambda x: heads(ad)(x[..., None], x[..., None], use_causal_mask=True), "a single axis"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ad.AdamasError, match=message):
        call(ad.Input((6, 5)))
