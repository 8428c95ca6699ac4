"""Models, weights and trainers in a user's own compiled step."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.devices import chosen_device, device_names
from tests.support.networks import classifier, identity, points, same_weights

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(1, 20, (24, 5)) * (np.arange(5) <= np.arange(24)[:, None] % 5)


def dense():
    layers = [ad.Dense(16, "relu"), ad.Dropout(0.25), ad.BatchNormalization()]
    return [ad.Input((4,)), *layers], points(24)[0]


def convolutions():
    layers = [ad.Conv2D(8, 3, activation="relu"), ad.MaxPooling2D(), ad.DepthwiseConv2D(2), ad.Flatten()]
    return [ad.Input((8, 8, 2)), *layers], np.random.default_rng(1).normal(size=(24, 8, 8, 2))


def sequences():
    return [ad.Input((None,)), ad.Embedding(20, 4, mask_zero=True, sparse_updates=True), ad.GRU(4)], TOKENS


def made(network, device="cpu"):
    layers, x = network()
    return ad.Sequential([*layers, ad.Dense(2)], seed=0, device=device), x


def assert_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=2e-6)


def mse_step(model, trainer):
    @ad.jit
    def step(x, y):
        loss = ((model(x, training=True) - y) ** 2).mean()
        trainer.minimize(loss)
        return loss

    return step


@pytest.mark.parametrize("network", [dense, convolutions, sequences])
def test_a_step_under_jit_trains_as_fit_does(network):
    (fitted, x), (stepped, _) = made(network), made(network)
    y, optimizer = points(24)[0][:, :2], ad.SGD(ad.CosineDecay(0.1, 4), momentum=0.9, weight_decay=0.1)
    history = fitted.fit(x, y, 8, 1, False, loss="mse", optimizer=optimizer, shuffle=False)
    step = mse_step(stepped, ad.Trainer(stepped, optimizer))
    losses = [step(x[start : start + 8], y[start : start + 8]) for start in (0, 8, 16)]
    assert np.mean(losses) == pytest.approx(history["loss"][0], rel=1e-5)
    assert_close(stepped.get_weights(), fitted.get_weights())
    assert_close([ad.jit(stepped)(x[:8])], [fitted.predict(x[:8])])


@pytest.fixture(params=device_names("opencl"))
def device(request):
    return chosen_device(request)


@pytest.mark.slow
def test_a_step_follows_its_model_to_another_device(device):
    (moved, x), (stayed, _) = made(dense), made(dense)
    y = x[:, :2]
    for model in (moved, stayed):
        step = mse_step(model, ad.Trainer(model, ad.SGD(0.1, momentum=0.9)))
        step(x, y)
        model.to(device if model is moved else "cpu")
        step(x, y)
    assert_close(moved.get_weights(), stayed.get_weights())
    assert moved(ad.tensor(x, device)).device == moved.device
    with pytest.raises(ad.AdamasError, match="One step runs on one device"):
        ad.jit(lambda x: moved(x) + stayed(x))(x)
    with pytest.raises(ad.AdamasError, match="A tensor is on cpu, but the weights are on"):
        moved(ad.tensor(x))


def actor_and_critics():
    def critic():
        state, action = ad.Input((3,)), ad.Input((1,))
        hidden = ad.Dense(8, "tanh")(ad.Concatenate()([state, action]))
        return ad.Model([state, action], ad.Dense(1)(hidden), seed=1, device="cpu")

    return ad.Sequential([ad.Input((3,)), ad.Dense(1, "tanh")], seed=2, device="cpu"), critic(), critic()


@pytest.mark.slow
def test_several_models_and_trainers_update_in_program_order_as_in_pytorch(torch):
    actor, critic, target = models = actor_and_critics()
    batch = [RANDOM.normal(size=(16, width)).astype(np.float32) for width in (3, 1, 1, 3)]
    a, c, t = ([torch.tensor(w, requires_grad=True) for w in model.get_weights()] for model in models)
    critics, actors = ad.Trainer(critic, ad.SGD(0.3)), ad.Trainer(actor, ad.SGD(0.2))

    @ad.jit
    def update(state, action, reward, following):
        td_target = reward + 0.99 * target([following, actor(following)])
        critics.minimize(loss := ((critic([state, action]) - td_target) ** 2).mean())
        actors.minimize(-critic([state, actor(state)]).mean())
        for slow, fast in zip(target.weights, critic.weights, strict=True):
            slow.assign(0.9 * slow + 0.1 * fast)
        return {"loss": loss}

    def q(w, state, action):
        return torch.tanh(torch.cat([state, action], 1) @ w[0] + w[1]) @ w[2] + w[3]

    def descend(loss, weights, rate):
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= rate * gradient

    state, action, reward, following = map(torch.tensor, batch)
    for _ in range(3):
        td_target = reward + 0.99 * q(t, following, torch.tanh(following @ a[0] + a[1]))
        descend(loss := ((q(c, state, action) - td_target) ** 2).mean(), c, 0.3)
        descend(-q(c, state, torch.tanh(state @ a[0] + a[1])).mean(), a, 0.2)
        for slow, fast in zip(t, c, strict=True):
            slow.data = 0.9 * slow.data + 0.1 * fast.data
        assert update(*batch)["loss"] == pytest.approx(loss.item(), rel=1e-5)
    for model, weights in zip(models, (a, c, t), strict=True):
        assert_close(model.get_weights(), [weight.detach() for weight in weights])


def test_assignments_happen_in_program_order_and_stop_gradients():
    a, b = ad.Weight(1.0), ad.Weight(10.0)
    trainer = ad.Trainer([a, b], ad.SGD(1))

    @ad.jit
    def swap_and_train():
        before = a + 0
        a.assign(b)
        b.assign(before)
        trainer.minimize(3 * b)  # This b came from a, but is now a weight of its own.
        return before, a, b

    assert swap_and_train() == (1, 10, -2)
    assert swap_and_train() == (10, -2, 7)


def test_two_updates_in_one_call_equal_two_calls():
    def trained(repeats):
        model, x = made(dense)
        step = mse_step(model, ad.Trainer(model, ad.Adam(ad.CosineDecay(0.01, 4), epsilon=0.1)))
        several = ad.jit(lambda: [step(x, x[:, :2]) for _ in range(repeats)])
        return [loss for _ in range(4 // repeats) for loss in several()], *model.get_weights()

    assert_close(trained(2), trained(1))


def test_a_compiled_function_reads_the_present_weights_without_tracing_again():
    model, traces = identity(), []
    doubled = ad.jit(lambda x: traces.append(1) or 2 * model(x))
    assert doubled(np.ones((3, 1))).tolist() == [[2]] * 3
    model.set_weights([[[4]], [1]])
    assert doubled(np.ones((3, 1))).tolist() == [[10]] * 3
    model.fit([0], [0], loss="mae", optimizer=ad.SGD(1), verbose=False)
    assert doubled(np.ones((3, 1))).tolist() == [[8]] * 3
    assert traces == [1]


def test_a_step_follows_freezing_and_leaves_other_weights_alone():
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1, name="a"), ad.Dense(1, name="b")], seed=0)
    step, x = mse_step(model, ad.Trainer(model.weights[1:], ad.SGD(0.01))), np.ones((2, 1))

    def changed():
        before = model.get_weights()
        step(x, 5 * x)
        return [not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]

    model.freeze("b")
    assert changed() == [False, True, False, False]
    model.unfreeze("b")
    assert changed() == [False, True, True, True]


def test_the_models_own_trainer_shares_its_moments_and_rate_with_fit():
    model, x = identity(), np.zeros((1, 1))
    model.fit(x, x - 99, loss="mae", optimizer=ad.SGD(1, momentum=0.5), verbose=False)
    trainer = model.trainer()
    step = ad.jit(lambda: trainer.minimize(model(x).sum()))
    step()
    assert model.get_weights()[1] == -(1 + 1.5)
    model.learning_rate = 2
    step()
    trainer.step(x, x - 99)
    assert model.get_weights()[1] == -(1 + 1.5 + 2.75 + 3.375)


def test_grad_goes_through_a_model_and_can_be_part_of_a_loss():
    model = identity()
    model.set_weights([[[3]], [0]])
    gradient = ad.grad(lambda x: (model(x) ** 2).sum())
    assert gradient(np.array([[1.0], [2.0]])).tolist() == [[18], [36]]
    trainer = ad.Trainer(model, ad.SGD(0.125))
    ad.jit(lambda x: trainer.minimize(gradient(x).sum()))(np.ones((1, 1)))  # Of 2 k (k x + b), by k and b.
    assert [weight.item() for weight in model.get_weights()] == [3 - 12 / 8, -6 / 8]


def test_one_model_takes_batches_of_different_sizes_and_a_bare_row_in_one_call():
    model, x = classifier(), points(12)[0]
    found = ad.jit(lambda x: (model(x), model(x[:5]), model(ops.concatenate([x, x])), model(x[0])))(x)
    wanted = model.predict(x)
    assert_close(found, [wanted, wanted[:5], np.vstack([wanted, wanted]), wanted[0]])


def test_a_call_on_arrays_gives_arrays_and_draws_new_dropout_in_training():
    model, x = ad.Sequential([ad.Input((64,)), ad.Dropout(0.5)], seed=0), np.ones((2, 64))
    assert (model(x) == 1).all()
    assert (model(ad.tensor(x)) == 1).all()
    first, second = model(x, training=True), model(x, training=True)
    assert set(first.flat) == {0, 2}
    assert (first != second).any()


@pytest.mark.parametrize("index", [20, -1, 1.5, np.nan])
def test_an_index_out_of_range_is_refused_before_any_weight_changes(index):
    (model, x), (fresh, _) = made(sequences), made(sequences)
    x = x[:8].astype(float)
    x[3, 0] = index
    with pytest.raises(ad.AdamasError, match="embedding/embeddings lacks"):
        mse_step(model, ad.Trainer(model))(x, np.ones((8, 2)))
    assert same_weights(model, fresh)


def test_training_under_jit_stops_a_model_that_only_has_the_same_layer_objects():
    layers = [ad.Input((1,)), ad.Dense(1)]
    trained, other = ad.Sequential(layers), ad.Sequential(layers)
    call = ad.jit(other)
    call(np.ones((2, 1)))
    mse_step(trained, ad.Trainer(trained))(np.ones((2, 1)), np.ones((2, 1)))
    for refused in (call, other.predict):
        with pytest.raises(ad.AdamasError, match="Another model has trained"):
            refused(np.ones((2, 1)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda model, trainer, x: trainer.minimize(model(x)), r"one number, but got shape \(5, 3\)"),
        (lambda model, trainer, x: trainer.minimize(x.sum()), "depends on none of this trainer's"),
        (lambda model, trainer, x: trainer.minimize(ops.stop_gradient(model(x)).sum()), "depends on none"),
        (lambda model, trainer, x: trainer.minimize((model(x) > 0.5).mean()), "through argmax, a comparison"),
        (lambda model, trainer, x: trainer.minimize(ops.argmax(model(x), 1).mean()), "depends on none"),
        (lambda model, trainer, x: float(model(x).sum()), "return whatever Python should see"),
        (lambda model, trainer, x: trainer.minimize(max(model(x).sum(), 0)), r"ops\.where"),
        (lambda model, trainer, x: classifier()(x), "Build models outside"),
        (lambda model, trainer, x: model(x[:, :3]), r"x has shape \(5, 3\), but the network takes"),
    ],
)
def test_a_mistake_in_a_step_is_named_and_changes_nothing(body, message):
    model = classifier()
    trainer = ad.Trainer(model)
    with pytest.raises(ad.AdamasError, match=message):
        ad.jit(lambda x: body(model, trainer, x))(points(5)[0])
    assert same_weights(model, classifier())


def test_a_weight_that_the_loss_does_not_reach_gets_neither_momentum_nor_decay():
    a, b = ad.Weight([1.0]), ad.Weight([1.0])
    trainer = ad.Trainer([a, b], ad.AdamW(0.1, weight_decay=0.1))
    step = ad.jit(lambda weight: trainer.minimize(weight**2))  # A loss of shape (1,) is one number too.
    step(a)
    assert b.numpy() == 1
    after = a.numpy()
    step(b)
    assert a.numpy() == after < 1
    assert b.numpy() < 1


def test_mistakes_outside_a_step_are_named():
    model, escaped = classifier(), []
    with pytest.raises(ad.AdamasError, match="only in a function under adamas"):
        ad.Trainer(model).minimize(1.0)
    with pytest.raises(ad.AdamasError, match="got a ndarray"):
        ad.Trainer(model.get_weights())
    with pytest.raises(ad.AdamasError, match="a row for each row"):
        model(ad.ops.sqrt(2))
    ad.jit(lambda: escaped.append(model.weights[0] * 2) or 0.0)()
    with pytest.raises(ad.AdamasError, match="a value from another call"):
        ad.jit(lambda: model.weights[0] + escaped[0])()


def test_steps_that_share_a_program_each_use_their_own_weights():
    model, x = ad.Sequential([ad.Input((4,)), ad.Dense(4), ad.Dense(4)], seed=0), points(16)[0]
    product = ad.jit(lambda x, kernel: x @ kernel)
    for kernel in model.weights[::2] * 2:
        assert_close([product(x, kernel)], [x @ kernel.numpy()])


def test_grad_by_a_models_weights_counts_their_use_in_the_model():
    model, x = classifier(), points(8)[0]
    kernel = model.weights[0]

    def loss(weights):
        return (model(x, training=True) ** 2).mean() + (weights[0] ** 2).sum()

    _, (first, *others) = model.gradients(x, np.zeros((8, 3)), loss="mse")
    assert_close(ad.grad(loss)(model.weights), [first + 2 * kernel.numpy(), *others])


def test_what_a_model_computes_at_once_inside_a_function_is_never_stale():
    model, one = identity(), np.ones(1, np.float32)
    functions = ad.jit(lambda: model.predict(one)), ad.jit(lambda: model.get_weights()[0][0])
    for scale in (2, 3):
        model.set_weights([[[scale]], [0]])
        assert [function() for function in functions] == [scale, scale]
    trainer = model.trainer(loss="mse")
    for change in (
        lambda: model.set_weights([[[9]], [0]]),
        lambda: model.freeze("dense"),
        lambda: model.fit(one, one),
        lambda: trainer.step(one, one),
    ):
        with pytest.raises(ad.AdamasError, match="would change the model once"):
            ad.jit(change)()


def normalizer(**options):
    return ad.Sequential([ad.Input((1,)), ad.BatchNormalization(momentum=0.5, name="norm", **options)])


@pytest.mark.parametrize("wrap", [ad.jit, lambda function: function])
def test_assigned_running_statistics_count_as_trained_ones(wrap):
    model = normalizer()
    wrap(lambda: model.weights[2].assign(np.array([8.0])))()
    model(np.array([[-1.0], [1.0]]), training=True)
    assert model.get_weights()[2] == 4


def test_freezing_a_layer_with_no_trainable_weight_stops_its_statistics():
    model, x = normalizer(center=False, scale=False), np.array([[1.0], [3.0]])
    model(x, training=True)
    model.freeze("norm")
    model(x + 9, training=True)
    assert model.get_weights()[0] == 2


def test_a_trainer_refuses_a_frozen_layer_that_only_another_model_has_trained():
    layers = [ad.Input((1,)), ad.Dense(1, name="first"), ad.Dense(1)]
    trained, other = ad.Sequential(layers), ad.Sequential(layers)
    trained.fit([1], [1], loss="mse", verbose=False)
    other.freeze("first")
    with pytest.raises(ad.AdamasError, match="only random initial weights"):
        ad.Trainer(other)


def test_each_call_makes_the_models_own_trainer_its_optimizer_again():
    model, x = identity(), np.zeros((1, 1))
    trainer = model.trainer(loss="mae", optimizer=ad.SGD(2))
    step = ad.jit(lambda: trainer.minimize(model(x).sum()))
    step()
    model.fit(x, x, optimizer=ad.SGD(1), verbose=False)
    step()
    assert model.learning_rate == 2


def test_step_goes_on_with_the_moments_that_minimize_took_from_a_later_fit():
    model, x, momentum = identity(), np.zeros((1, 1)), ad.SGD(1, momentum=0.5)
    trainer = model.trainer(loss="mae", optimizer=momentum)
    trainer.step(x, x - 99)
    for optimizer in (ad.SGD(1), momentum):  # The second starts with new moments.
        model.fit(x, x - 99, optimizer=optimizer, verbose=False)
    ad.jit(lambda: trainer.minimize(model(x).sum()))()
    trainer.step(x, x - 99)
    assert model.get_weights()[1] == -(1 + 1 + 1 + 1.5 + 1.75)
