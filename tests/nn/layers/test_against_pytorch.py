"""Whole models against PyTorch in float64: outputs, losses, gradients and optimizers' steps."""

import numpy as np
import pytest

import adamas as ad
from tests.support import guarded
from tests.support.guarded import assert_close
from tests.support.internals import moved
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.slow


def random_layers(random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    def two(*choices):
        return pick(*choices), pick(*choices)

    def activation():
        return pick("relu", "tanh", "sigmoid", "elu", None)

    geometry = pick({"strides": two(1, 2)}, {"dilation_rate": two(1, 2)})
    return [
        ad.Input((*two(17, 20, 23), pick(1, 3, 4))),
        ad.Rescaling(0.5, offset=0.25),
        ad.Conv2D(
            pick(5, 24, 33),
            two(1, 2, 3, 4),
            padding=pick("valid", "same"),
            activation=activation(),
            **geometry,
        ),
        ad.Conv2D(
            pick(1, 30, 40),
            3,
            padding=pick("valid", "same"),
            activation=activation(),
            use_bias=pick(True, False),
        ),
        pick(ad.MaxPooling2D, ad.AveragePooling2D)(two(2, 3), pick(None, two(1, 2)), pick("valid", "same")),
        ad.Flatten(),
        ad.Dense(pick(7, 50), activation()),
    ]


def torch_forward(torch, layers, weights, x):
    functions, weights = torch.nn.functional, iter(weights)

    def both(value):
        return (value, value) if isinstance(value, int) else tuple(value)

    def padded(images, layer, size, strides, dilation=(1, 1), fill=0.0):
        amounts = []
        for length, k, s, d in reversed(list(zip(images.shape[2:], size, strides, dilation, strict=True))):
            total = max((k - 1) * d + 1 - (length % s or s), 0) if layer.padding == "same" else 0
            amounts += [total // 2, total - total // 2]
        return functions.pad(images, amounts, value=fill)

    for layer in layers[1:]:
        if isinstance(layer, ad.Rescaling):
            x = x * layer.scale + layer.offset
        elif isinstance(layer, ad.Flatten):
            x = x.flatten(1)
        elif isinstance(layer, ad.Dense):
            x = x @ next(weights)
        elif isinstance(layer, ad.Conv2D):
            size, strides, dilation = both(layer.kernel_size), both(layer.strides), both(layer.dilation_rate)
            images = padded(x.permute(0, 3, 1, 2), layer, size, strides, dilation)
            x = functions.conv2d(
                images.contiguous(),
                next(weights).permute(3, 2, 0, 1).contiguous(),
                None,
                strides,
                0,
                dilation,
            )
            x = x.permute(0, 2, 3, 1)
        else:
            images, geometry = (
                x.permute(0, 3, 1, 2),
                (both(layer.pool_size), both(layer.strides or layer.pool_size)),
            )
            if isinstance(layer, ad.MaxPooling2D):
                x = functions.max_pool2d(padded(images, layer, *geometry, fill=-np.inf), *geometry)
            else:
                total, count = (
                    functions.avg_pool2d(padded(v, layer, *geometry), *geometry)
                    for v in (images, torch.ones_like(images))
                )
                x = total / count
            x = x.permute(0, 2, 3, 1)
        x = x + next(weights) if getattr(layer, "use_bias", False) else x
        if name := getattr(layer, "activation", None):
            x = x.softmax(-1) if name == "softmax" else getattr(functions, name)(x)
    return x


def torch_loss(torch, name, outputs, y, final):
    functions, y = torch.nn.functional, torch.tensor(y)
    if name == "cross_entropy":
        return functions.cross_entropy(outputs.log() if final else outputs, y, reduction="none")
    if name == "binary_cross_entropy":
        return functions.binary_cross_entropy(
            outputs if final else outputs.sigmoid(), y, reduction="none"
        ).mean(1)
    function = {"mse": functions.mse_loss, "mae": functions.l1_loss, "huber": functions.huber_loss}[name]
    return function(outputs, y, reduction="none").mean(1)


ENDINGS = [
    ("cross_entropy", "softmax", lambda random, rows: random.integers(0, 5, rows)),
    ("cross_entropy", None, lambda random, rows: random.dirichlet(np.ones(5), rows)),
    ("binary_cross_entropy", "sigmoid", lambda random, rows: random.integers(0, 2, (rows, 5)).astype(float)),
    ("binary_cross_entropy", None, lambda random, rows: random.random((rows, 5))),
    ("mse", "softmax", lambda random, rows: random.random((rows, 5))),
    ("mae", None, lambda random, rows: random.normal(size=(rows, 5))),
    ("huber", "elu", lambda random, rows: 2 * random.normal(size=(rows, 5))),
]


def leaves(torch, model):
    return [torch.tensor(weight, dtype=torch.float64, requires_grad=True) for weight in model.get_weights()]


@pytest.mark.parametrize("seed", range(len(ENDINGS)))
def test_random_networks_match_pytorch_and_the_interpreter(torch, seed):
    random = np.random.default_rng(seed)
    (loss, final, draw_targets), rows = ENDINGS[seed], (1, 3, 6, 131)[seed % 4]
    layers = [*random_layers(random), ad.Dense(5, final)]
    model = moved(ad.Sequential(layers, seed=seed), guarded.guarded_device(list(guarded.CHIPS)[seed % 3]))
    model.set_weights([w + 0.1 * random.normal(size=w.shape) * (w.ndim == 1) for w in model.get_weights()])
    x, y = random.standard_normal((rows, *layers[0].shape[1:]), np.float32), draw_targets(random, rows)
    sample_weight = random.normal(1, 1, rows)

    weights = leaves(torch, model)
    outputs = torch_forward(torch, layers, weights, torch.tensor(x, dtype=torch.float64))
    wanted = (torch_loss(torch, loss, outputs, y, final) * torch.tensor(sample_weight)).sum() / np.abs(
        sample_weight
    ).sum()
    wanted.backward()

    assert_close(interpreted_model(model, x)[0], outputs.detach().numpy(), 1e-12)
    assert_close(model.predict(x), outputs.detach().numpy())
    value, grads = model.gradients(x, y, loss=loss, sample_weight=sample_weight)
    evaluated = model.evaluate(x, y, loss=loss, sample_weight=sample_weight)["loss"]
    assert [value, evaluated] == pytest.approx([wanted.item()] * 2, rel=1e-5)
    for gradient, weight in zip(grads, weights, strict=True):
        assert_close(gradient, weight.grad.numpy(), 5e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ad.SGD(0.1), lambda optim, w: optim.SGD(w, 0.1)),
        (ad.SGD(0.1, 0.9), lambda optim, w: optim.SGD(w, 0.1, 0.9)),
        (ad.SGD(0.1, 0.8, nesterov=True), lambda optim, w: optim.SGD(w, 0.1, 0.8, nesterov=True)),
        # The two place epsilon differently, so it is made too small to matter.
        (ad.Adam(0.01, 0.8, 0.99, 1e-20), lambda optim, w: optim.Adam(w, 0.01, (0.8, 0.99), 1e-20)),
    ],
    ids=["sgd", "momentum", "nesterov", "adam"],
)
def test_two_epochs_with_a_short_last_batch_match_pytorch(torch, ours, theirs):
    convolutions = [ad.Conv2D(32, 2, activation="tanh"), ad.Conv2D(32, 3, activation="tanh")]
    layers = [ad.Input((11, 11, 2)), *convolutions, ad.Flatten(), ad.Dense(70, "tanh"), ad.Dense(3)]
    random = np.random.default_rng(0)
    x, y = random.standard_normal((11, 11, 11, 2), np.float32), random.integers(0, 3, 11)
    model = ad.Sequential(layers, seed=0)
    weights, before = leaves(torch, model), model.get_weights()
    optimizer, losses = theirs(torch.optim, weights), []
    for start in [0, 5, 10] * 2:
        optimizer.zero_grad()
        outputs = torch_forward(
            torch, layers, weights, torch.tensor(x[start : start + 5], dtype=torch.float64)
        )
        loss = torch_loss(torch, "cross_entropy", outputs, y[start : start + 5], None)
        loss.mean().backward()
        optimizer.step()
        losses += loss.tolist()

    history = model.fit(x, y, 5, 2, False, loss="cross_entropy", optimizer=ours, shuffle=False)
    assert history["loss"] == pytest.approx([np.mean(losses[:11]), np.mean(losses[11:])], rel=1e-4)
    for start, end, wanted in zip(before, model.get_weights(), weights, strict=True):
        # By norm, since Adam gives a gradient that is almost 0, and so mostly rounding, a full-sized step.
        assert np.linalg.norm(end - wanted.detach().numpy()) < 1e-3 * np.linalg.norm(end - start)
