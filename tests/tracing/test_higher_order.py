"""Compiled gradients of gradients, against PyTorch."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.guarded import assert_close
from tests.support.twins import assert_same_changes, copies

RANDOM = np.random.default_rng(0)


def test_a_gradient_penalty_trains_a_convolutional_critic_as_in_pytorch(torch):
    layers = [ad.Conv2D(6, 3, 2, activation="leaky_relu"), ad.MaxPooling2D(2, 1), ad.BatchNormalization()]
    layers += [ad.DepthwiseConv2D(2, activation="elu"), ad.Flatten(), ad.Dense(1, use_bias=False)]
    critic = ad.Sequential([ad.Input((9, 9, 2)), *layers], seed=0, device="cpu")
    weights = [weight for weight in critic.weights if weight.trainable]
    trainer, starts = ad.Trainer(critic, ad.SGD(0.01)), [weight.numpy() for weight in weights]
    twin = [tensor for tensor in copies(torch, critic) if tensor.requires_grad]

    @ad.jit
    def step(between):
        slopes = ad.grad(lambda x: (critic(x, training=True) ** 2).sum())(between)
        trainer.minimize(((ops.sqrt((slopes**2).sum((1, 2, 3))) - 1) ** 2).mean())

    def twin_critic(x, kernel, bias, gamma, beta, depthwise, depthwise_bias, head):
        f = torch.nn.functional
        x = f.leaky_relu(f.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias, 2), 0.2)
        x = f.batch_norm(f.max_pool2d(x, 2, 1), None, None, gamma, beta, training=True, eps=1e-3)
        x = f.elu(f.conv2d(x, depthwise.permute(2, 3, 0, 1), depthwise_bias, groups=6))
        return x.permute(0, 2, 3, 1).flatten(1) @ head

    for between in RANDOM.normal(size=(2, 5, 9, 9, 2)).astype(np.float32):
        step(between)
        x = torch.tensor(between).double().requires_grad_()
        (slopes,) = torch.autograd.grad((twin_critic(x, *twin) ** 2).sum(), x, create_graph=True)
        penalty = ((slopes.flatten(1).norm(dim=1) - 1) ** 2).mean()
        for tensor, gradient in zip(twin, torch.autograd.grad(penalty, twin), strict=True):
            tensor.data -= 0.01 * gradient
    assert_same_changes(weights, twin, starts)


def test_a_hessian_vector_product_through_an_embedding_and_a_masked_lstm_is_pytorchs(torch):
    layers = [ad.Embedding(5, 3, "glorot_normal", mask_zero=True), ad.LSTM(4)]
    model = ad.Sequential([ad.Input((4,)), *layers], seed=0, device="cpu")
    tokens = np.array([[1, 2, 1, 4], [3, 3, 0, 0], [0, 2, 0, 1]])
    direction = [RANDOM.normal(size=weight.shape) for weight in model.weights]
    gradient = ad.grad(lambda _: ((model(tokens) - 1) ** 2).sum())
    slope = ad.grad(
        lambda weights: sum((g * d).sum() for g, d in zip(gradient(weights), direction, strict=True))
    )

    def twin_loss(table, kernel, recurrent_kernel, bias):
        total = 0
        for sentence in tokens:
            state = carry = torch.zeros(4, dtype=torch.float64)
            for token in sentence[sentence > 0]:
                gate_in, forget, candidate, out = (
                    table[token] @ kernel + state @ recurrent_kernel + bias
                ).chunk(4)
                carry = forget.sigmoid() * carry + gate_in.sigmoid() * candidate.tanh()
                state = out.sigmoid() * carry.tanh()
            total += ((state - 1) ** 2).sum()
        return total

    pair = tuple(copies(torch, model)), tuple(map(torch.tensor, direction))
    for found, wanted in zip(
        slope(model.weights), torch.autograd.functional.vhp(twin_loss, *pair)[1], strict=True
    ):
        assert_close(found, wanted.numpy())


def test_a_gradient_goes_through_an_inner_step_of_training(torch):
    def adapted_loss(weights, tasks, gradient, tanh):
        def loss(weights, x):
            return ((tanh(x @ weights[0]) @ weights[1] - x[:, :1]) ** 2).mean()

        inner = [w - 0.3 * g for w, g in zip(weights, gradient(loss)(weights, tasks[0]), strict=True)]
        return loss(inner, tasks[1])

    weights, tasks = [RANDOM.normal(size=shape) for shape in ((3, 4), (4, 1))], RANDOM.normal(size=(2, 6, 3))
    found = ad.grad(adapted_loss)(weights, tasks, ad.grad, ops.tanh)
    wanted = torch.func.grad(adapted_loss)(
        [*map(torch.tensor, weights)], torch.tensor(tasks), torch.func.grad, torch.tanh
    )
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs.numpy())


def test_three_derivatives_of_each_activation_are_pytorchs(torch):
    f, x = torch.nn.functional, np.array([-30, -2, -0.1, 0, 0.3, 4, 30])
    twins = {ops.softplus: f.softplus, ops.gelu: f.gelu, ops.silu: f.silu, ops.sigmoid: torch.sigmoid}
    twins |= {ops.tanh: torch.tanh, (lambda x: x**3): (lambda x: x**3)}
    twins[lambda x: ops.elu(x + 0.01)] = lambda x: f.elu(x + 0.01)

    def derivatives(function, grad, x):
        found = []
        for _ in range(3):
            found.append((function := grad(lambda x, inner=function: inner(x).sum()))(x))
        return found

    found = ad.jit(lambda x: [derivatives(function, ad.grad, x) for function in twins])(x)
    for ours, twin in zip(found, twins.values(), strict=True):
        wanted = torch.stack(derivatives(twin, torch.func.grad, torch.tensor(x)))
        np.testing.assert_allclose(ours, wanted.numpy(), rtol=1e-5, atol=2e-6)


def test_a_gradient_in_a_layer_keeps_the_networks_dropout_and_noise():
    identity = ad.Lambda(ad.grad(lambda x: (x * x / 2).sum()))
    dropped = ad.Sequential([ad.Input((500,)), ad.Dropout(0.5), identity], seed=0)
    assert set(dropped(np.ones(500), training=True)) == {0, 2}

    noise = ad.Lambda(ad.grad(lambda x: (x * x / 2 * ops.random_normal(x.shape)).sum()))
    assert 0.9 < ad.Sequential([ad.Input((500,)), noise], seed=0).predict(np.ones(500)).std() < 1.1


def test_a_gradient_in_a_loss_keeps_the_network_in_training_mode():
    layers = [ad.Dense(3), ad.BatchNormalization(), ad.Dropout(0.5)]
    model, x = ad.Sequential([ad.Input((3,)), *layers], seed=0), np.arange(24).reshape(8, 3) ** 2
    identity = ad.grad(lambda y: (y * y / 2).sum())
    loss, _ = model.gradients(x, loss=lambda y: identity(y) ** 2)
    assert loss == pytest.approx(model.gradients(x, 0 * x, loss="mse")[0])


def test_a_gradient_of_zero_by_mistake_is_refused():
    model, x = ad.Sequential([ad.Input((2,)), ad.Dense(1)]), np.ones((3, 2))

    def as_in_pytorch(x):
        u = model(x)
        return ad.grad(lambda x: u.sum())(x)

    for function, argument in [
        (ad.jit(as_in_pytorch), x),
        (ad.grad(lambda weights: model(x).sum()), model.get_weights()),
        (ad.grad(lambda weights: model.predict(x).sum()), model.weights),
    ]:
        with pytest.raises(ad.AdamasError, match="does not depend on the argument"):
            function(argument)
    assert not ad.grad(lambda x: ad.grad(lambda x: model(x).sum())(x).sum())(x).any()
    assert ad.grad(lambda x: 3.0)(1.0) == 0


def test_a_gradient_that_cannot_be_taken_names_the_fix():
    energy = ad.Sequential([ad.Input((2,)), ad.Dense(1)])
    with pytest.raises(ad.AdamasError, match="in a step of your own"):
        ad.grad(lambda x: energy(x).sum())(ad.Input((2,)))
    with pytest.raises(ad.AdamasError, match="in a step of your own"):
        ad.grad(lambda x: x.mean(1).sum())(ad.Embedding(3, 2, mask_zero=True)(ad.Input((4,))))
    with pytest.raises(ad.AdamasError, match=r"write grad\(lambda"):
        ad.jit(lambda x: ad.grad(energy(x).sum(), x))(np.ones(2))
