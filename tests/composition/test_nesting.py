"""A model as a layer computes and trains as its own layers would, written out in the outer network."""

import pickle

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.networks import points, same_weights

X, LABELS = points(32)
TOKENS = np.array([[3, 1, 4, 0, 0], [2, 5, 0, 0, 0], [1, 2, 3, 4, 5]])
SGD = {"optimizer": ad.SGD(0.1), "shuffle": False, "verbose": False}


def model_of(shape, *layers, **options):
    return ad.Sequential([ad.Input(shape), *layers], **{"seed": 0, "device": "cpu"} | options)


def normalizer():
    return model_of((4,), ad.BatchNormalization(momentum=0.5))


def test_a_deep_nest_trains_with_the_bits_of_the_flat_network_and_changes_every_part():
    inner = model_of((4,), ad.Dense(3, "tanh"))
    nested = inner
    for _ in range(4):
        nested = model_of((4,), nested)
    outer, flat = model_of((4,), nested, ad.Dense(4)), model_of((4,), ad.Dense(3, "tanh"), ad.Dense(4))
    flat.set_weights(outer.get_weights())
    for model in (outer, flat):
        model.fit(X, X, loss="mse", **SGD)
    assert same_weights(outer, flat)
    assert all(a is b for a, b in zip(inner.weights, outer.weights[:2], strict=True))
    kernel, bias = flat.get_weights()[:2]
    np.testing.assert_allclose(inner.predict(X[0]), np.tanh(X[0] @ kernel + bias), atol=1e-6)


def test_a_siamese_network_with_several_ports_takes_pytorchs_step(torch):
    x = ad.Input((4,), name="x")
    hidden = ad.BatchNormalization(momentum=0.5)(ad.Dense(3)(x))
    tower = ad.Model({"x": x}, [ops.tanh(hidden), ad.Dense(1)(hidden)], seed=0, device="cpu")
    left, right = ad.Input((4,)), ad.Input((4,))
    (a, score), (b, _) = tower({"x": left}), tower([right])
    pair = ad.Model([left, right], ops.sum((b - a) ** 2, axis=1, keepdims=True) + score, seed=0)
    assert pair.count_params() == tower.count_params()

    twin = [torch.tensor(w.numpy(), requires_grad=w.trainable) for w in pair.weights]
    kernel, bias, gamma, beta, _, _, last, last_bias = twin
    sums = [torch.tensor(rows) @ kernel + bias for rows in (X, 2 * X[::-1] + 1)]
    first, second = (torch.nn.functional.batch_norm(s, None, None, gamma, beta, True, eps=1e-3) for s in sums)
    y = ((second.tanh() - first.tanh()) ** 2).sum(1, keepdim=True) + first @ last + last_bias
    (y**2).mean().backward()
    pair.fit([X, 2 * X[::-1] + 1], np.zeros(32), loss="mse", **SGD)
    for weight, expected in zip(tower.weights, twin, strict=True):
        if weight.trainable:
            np.testing.assert_allclose(weight.numpy(), (expected - 0.1 * expected.grad).detach(), atol=2e-5)
    # At momentum 0.5 the later call counts twice as much as the earlier.
    means = [each.mean(0).detach().numpy() for each in sums]
    np.testing.assert_allclose(tower.weights[4].numpy(), (means[0] + 2 * means[1]) / 3, atol=1e-5)


def test_each_call_draws_its_own_noise_in_the_mode_that_it_is_given():
    noisy, x, ones = model_of((200,), ad.Dropout(0.5)), ad.Input((200,)), np.ones((1, 200))
    calls = [noisy(x), noisy(x), noisy(x, training=False), noisy(x, training=True)]
    model = ad.Model(x, calls, seed=0, device="cpu")
    first, second, never, always = model(ones, training=True)
    assert 0.35 < (first == 0).mean() < 0.65
    assert 0.35 < (first != second).mean() < 0.65
    assert (never == 1).all()
    assert set(always[0]) == {0, 2}
    *plain, always = model.predict(ones)
    assert (np.array(plain) == 1).all()
    assert 0.35 < (always != model.predict(ones)[3]).mean() < 0.65


def test_training_false_keeps_the_statistics_and_still_trains_gamma_and_beta():
    base, x = normalizer(), ad.Input((4,))
    base.set_weights({"batch_normalization/moving_variance": np.full(4, 3.999)})
    ad.Model(x, base(x, training=False)).fit(X, 0 * X, loss="mse", **SGD)
    gamma, beta, mean, variance = base.get_weights()
    np.testing.assert_allclose(gamma, 1 - 0.05 * ((X / 2) ** 2).mean(0), atol=1e-6)
    np.testing.assert_allclose(beta, -0.05 * (X / 2).mean(0), atol=1e-6)
    assert (mean == 0).all()
    assert (variance == np.float32(3.999)).all()
    with pytest.raises(ad.AdamasError, match=r"mix the rows.*Leave training out"):
        base(x, training=True)


@pytest.mark.slow
def test_a_mask_passes_into_a_model_and_out_of_it_at_any_length():
    def reader():
        return [ad.GRU(3, return_sequences=True, dropout=0.5), ad.GlobalAveragePooling1D()]

    embedder = model_of((None,), ad.Embedding(6, 2, mask_zero=True))
    flat = model_of((None,), ad.Embedding(6, 2, mask_zero=True), *reader())
    x = ad.Input((None, 2))
    gru, pool = reader()
    inner = ad.Model(x, pool(2 * gru(x)) / 2, device="cpu")
    tokens = ad.Input((5,))
    outer = ad.Model(tokens, inner(embedder(tokens), training=False))
    outer.set_weights(flat.get_weights())
    np.testing.assert_allclose(outer.predict(TOKENS), flat.predict(TOKENS), atol=1e-6)
    any_length = ad.Sequential([embedder, inner])
    np.testing.assert_allclose(any_length.predict(TOKENS[1:2, :2]), flat.predict(TOKENS[1:2]), atol=1e-6)

    sequences = embedder.predict(TOKENS)
    loss = embedder.evaluate(TOKENS, sequences, loss=lambda targets, outputs: inner(outputs) * inner(targets))
    assert loss["loss"] == pytest.approx((flat.predict(TOKENS) ** 2).mean(), 1e-5)

    with pytest.raises(ad.AdamasError, match="no layers to pass a mask to"):
        pickle.loads(pickle.dumps(inner))(embedder(tokens))
    for along_time in (ops.mean(x, axis=1), x[:, -1], x[:, ::-1]):
        with pytest.raises(ad.AdamasError, match=r"along time.*Lambda"):
            ad.Model(x, along_time)(embedder(tokens))


def test_a_layers_build_may_call_a_model_whose_added_losses_count_at_each_call():
    class Twice(ad.Layer):
        def build(self, x, scope):
            return inner(inner(x))

    inner = model_of((4,), ad.Dense(4, kernel_regularizer=ad.L2(0.5), activity_regularizer=ad.L1(1.0)))
    outer = model_of((4,), Twice())
    once = inner.predict(X)
    twice = inner.predict(once)
    added = 0.5 * (inner.get_weights()[0] ** 2).sum() + (abs(once).sum() + abs(twice).sum()) / len(X)
    assert outer.weights == inner.weights
    assert outer.evaluate(X, twice, loss="mse")["loss"] == pytest.approx(added, rel=1e-5)
    outer.freeze("twice")
    assert not any(weight.trainable for weight in inner.weights)


@pytest.mark.slow
def test_a_loss_may_call_a_model_which_is_read_as_it_is_now_and_not_trained():
    judge = model_of((4,), ad.Dense(2), ad.Dropout(0.5), ad.BatchNormalization(epsilon=1e-9))
    model, scale = model_of((4,), ad.Dense(4, use_bias=False)), ad.Weight(1.0, device="cpu")

    def perceptual(targets, outputs):
        return scale * (judge(outputs) - judge(targets)) ** 2

    for factor in (1, 3):
        scale.assign(factor)
        judge.set_weights({"dense/kernel": factor * judge.get_weights()[0]})
        before, (kernel,) = judge.get_weights(), model.get_weights()
        errors = (X @ kernel - X) @ before[0]
        assert model.evaluate(X, X, loss=perceptual)["loss"] == pytest.approx(
            factor * (errors**2).mean(), 1e-4
        )
        model.fit(X, X, loss=perceptual, **SGD)
        gradient = factor * 2 * X.T @ errors @ before[0].T / errors.size
        np.testing.assert_allclose(model.get_weights()[0], kernel - 0.1 * gradient, atol=1e-4)
        assert same_weights(judge, before)
        assert float(scale) == factor


@pytest.mark.slow
def test_a_loss_that_mixes_rows_may_call_a_model_too(tmp_path):
    judge, model = model_of((4,), ad.Dense(2, "tanh")), model_of((4,), ad.Dense(4))

    def contrastive(targets, outputs):
        return ops.logsumexp(judge(outputs) @ judge(targets).T, axis=1).mean()

    expected = np.log(np.exp(judge.predict(model.predict(X)) @ judge.predict(X).T).sum(1)).mean()
    history = model.fit(X, X, loss=contrastive, checkpoint=tmp_path / "run", **SGD)
    assert history["loss"] == pytest.approx([expected], 1e-5)
    assert model.evaluate(X, X, 32)["loss"] < expected


def test_a_free_weight_becomes_one_of_the_models_wherever_its_ops_are():
    slope, gain, shift = (ad.Weight(start, device="cpu") for start in (0.5, 2.0, np.zeros(4)))
    fixed, x = ad.Weight(3.0, trainable=False, name="fixed", device="cpu"), ad.Input((4,))
    hidden = ad.Lambda(lambda v: ops.exp(gain - 2) * v * fixed)(ad.Activation(lambda v: slope * v)(x))
    model = ad.Model(x, shift + hidden)
    assert model.named_weights == {"weight": slope, "weight_1": gain, "fixed": fixed, "weight_2": shift}
    model.freeze("lambda")
    model.fit(X, 0 * X, loss="mse", **SGD)
    assert float(slope) == pytest.approx(0.5 - 0.1 * 9 * (X**2).mean(), 1e-5)
    np.testing.assert_allclose(shift.numpy(), -0.1 * 0.75 * X.mean(0), atol=1e-6)
    assert (float(gain), float(fixed)) == (2, 3)
    model.freeze()
    assert not any(weight.trainable for weight in model.weights)
    model.unfreeze("weight_2")
    assert [weight for weight in model.weights if weight.trainable] == [shift]
    slope.assign(1)
    np.testing.assert_allclose(model.predict(X[0]), 3 * X[0] + shift, atol=1e-6)


def test_a_decoder_can_be_tied_to_its_encoders_kernel(autoencoder):
    encoder = autoencoder[0]
    kernel = encoder.weights[0]
    tied = ad.Sequential([encoder, ad.Lambda(lambda code: code @ kernel.T)])
    tied.fit(X, X, loss="mse", **SGD)
    assert tied.weights == encoder.weights
    np.testing.assert_allclose(tied.predict(X), encoder.predict(X) @ kernel.numpy().T, atol=1e-6)


def test_an_expression_of_weights_between_layers_follows_them_or_is_refused():
    matrix, number, x = ad.Weight(np.eye(4), device="cpu"), ad.Weight(0.0, device="cpu"), ad.Input((4,))

    def formula(x):
        return (1 - 2 * number) * x @ matrix.T + ops.exp(-matrix[0])[1] / (matrix.sum(axis=0) + 1) ** 2

    model = ad.Model(x, formula(x))
    matrix.assign(abs(X[:4]))
    number.assign(3)
    expected = -5 * X @ abs(X[:4]).T + np.exp(-abs(X[0, 1])) / (abs(X[:4]).sum(0) + 1) ** 2
    for outputs in (model.predict(X), formula(X)):
        np.testing.assert_allclose(outputs, expected, rtol=1e-5, atol=1e-5)
    in_place, overwritten = matrix[0], matrix[1]
    in_place += 1
    overwritten[0] = 1
    for unknown in (
        np.tan(matrix[0]),
        np.diag(matrix),
        np.linalg.norm(2 * matrix),
        matrix[0] + X[0],
        in_place,
        overwritten,
    ):
        with pytest.raises(ad.AdamasError, match=r"fixed at its present value.*Lambda"):
            x * unknown
    for item in (number, matrix[0, 0]):
        with pytest.raises(ad.AdamasError, match="A list would fix"):
            x * ([item] * 4)


@pytest.mark.parametrize(
    "formula",
    [
        lambda w: next(iter(w)),
        lambda w: sum(w),
        lambda w: (w * w).mean(),
        lambda w: w[0] * np.sqrt(2) + np.float64(2) * w[1],
        lambda w: np.exp(w) / np.sin(w[0]) ** 0.5,
        lambda w: (w[:, None] @ w[None]).T.clip(max=0.5)[:1].squeeze(0),
    ],
)
def test_numpys_spellings_follow_a_weight_between_layers(formula):
    weight, x, later = ad.Weight(np.ones(4), device="cpu"), ad.Input((4,)), np.float32([0.5, 0.2, 1, 2])
    model = ad.Model(x, x * formula(weight))
    weight.assign(later)
    np.testing.assert_allclose(model.predict(X), X * formula(later), rtol=1e-5)
    np.testing.assert_allclose(formula(weight), formula(later), rtol=1e-6)
    np.testing.assert_allclose(ad.jit(lambda: np.float32(2) * np.exp(weight))(), 2 * np.exp(later), rtol=1e-6)
    with pytest.raises(TypeError):
        np.add(later, 1, out=weight)
    with pytest.raises(ad.AdamasError, match="freeze"):
        weight.trainable = False


@pytest.mark.parametrize("suffix", [".keras", ".onnx", ".safetensors"])
def test_an_imported_or_loaded_model_is_a_layer_too(keras, tmp_path, suffix):
    layers = keras.layers
    original = keras.Sequential([keras.Input((4,)), layers.Dense(3, "tanh"), layers.BatchNormalization()])
    original.save(tmp_path / "base.keras")
    imported = ad.load(tmp_path / "base.keras", "cpu")
    imported.save(tmp_path / "base.safetensors")
    imported.export(tmp_path / "base.onnx")
    base = ad.load(tmp_path / f"base{suffix}", "cpu")
    outer = model_of((4,), ad.Rescaling(2), base, ad.Activation("softmax"))
    expected = keras.ops.softmax(original(2 * X)).detach()
    np.testing.assert_allclose(outer.predict(X), expected, atol=1e-5)
    before = base.predict(X)
    outer.fit(X, LABELS, **SGD)
    assert abs(base.predict(X) - before).max() > 1e-3


def test_mistakes_name_their_fix(autoencoder):
    encoder, decoder, _ = autoencoder
    x, embedder = ad.Input((4,)), model_of((4,), ad.Embedding(5, 1))
    for mistake, message in [
        (lambda: decoder(x), r"Sequential 'decoder'.*takes \(rows, 3\), but got \(rows, 4\)"),
        (lambda: encoder(ad.Input((None,))), r"takes \(rows, 4\), but got \(rows, None\)"),
        (lambda: encoder([x, x]), "an entry for each of 'input'"),
        (lambda: encoder(x, training="no"), "training"),
        (lambda: ad.Model([x, y := ad.Input((4,))], x + y)([x, X]), "a value from an Input"),
        (lambda: ad.Model(x, embedder(2 * x)), "must come from an Input"),
        (lambda: ad.Lambda(lambda v: model_of((4,), ad.Dense(1))(v))(x), "Make it beforehand"),
        (lambda: decoder.evaluate(X[:, :3], X, loss=lambda t, y: embedder(y)), "Embedding cannot be called"),
        (lambda: model_of((4,), encoder, ad.Dense(1, name="encoder")), "Two layers are named 'encoder'"),
        (lambda: model_of((4,), ad.Dense(1), name="a/b"), "A name must be"),
    ]:
        with pytest.raises(ad.AdamasError, match=message):
            mistake()


def test_a_models_outputs_for_an_array_follow_its_weights_in_a_layer_and_in_a_loss(autoencoder):
    encoder, origin = autoencoder[0], X[:1]
    expected = ad.grad(lambda _: ((encoder(X) - encoder(origin)) ** 2).mean())(encoder.weights)
    centred = ad.Sequential([ad.Input((4,)), ad.Lambda(lambda x: encoder(x) - encoder(origin))])
    zeros = np.zeros_like(encoder.predict(X))
    in_layer = centred.gradients(X, zeros, loss="mse")
    in_loss = encoder.gradients(X, zeros, loss=lambda t, y: (y - encoder(origin) - t) ** 2)
    for _, gradients in (in_layer, in_loss):
        for gradient, wanted in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(gradient, wanted, atol=1e-6)

    pooling = ad.Sequential([ad.Input((4, 1)), ad.MaxPooling1D()])
    with pytest.raises(ad.AdamasError, match=r"model\(0 \* x \+ array\)"):
        ad.Sequential([pooling, ad.Lambda(lambda x: x - pooling(origin[..., None]))])


@pytest.mark.slow
@pytest.mark.parametrize("layers", [lambda: [ad.Conv1D(2, 2), ad.MaxPooling1D()], lambda: [ad.GRU(2)]])
def test_a_loss_that_mixes_rows_has_jits_gradients_through_convolutions_and_scans(layers):
    model, x = ad.Sequential([ad.Input((4, 1)), *layers(), ad.Flatten()], seed=0), X[..., None]

    def contrastive(targets, outputs):
        return (outputs @ model(targets).T) ** 2 - model(targets[:3]).mean()

    expected = ad.grad(lambda _: contrastive(x, model(x)).mean())(model.weights)
    for gradient, wanted in zip(model.gradients(x, x, loss=contrastive)[1], expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, rtol=1e-4, atol=1e-5)
