"""What a PyTorch twin of an example needs: the same weights, the same noise and the same Adam."""

from unittest import mock

import numpy as np

import adamas as ad


def copies(torch, model):
    """Return a float64 tensor for each of a model's weights."""
    return [torch.tensor(w.numpy(), dtype=torch.float64, requires_grad=w.trainable) for w in model.weights]


def dense_network(weights, x, activation):
    """Apply dense layers, given as kernels and biases in turn. The last has no activation."""
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(x @ kernel + bias)
    return x @ weights[-2] + weights[-1]


def minimizer(torch, weights, learning_rate, beta_1=0.9, max_norm=None, beta_2=0.999):
    """Return a function that takes a step of PyTorch's Adam down a loss, with epsilon where Keras has it."""
    weights = [weight for weight in weights if weight.requires_grad]
    adam, losses = torch.optim.Adam(weights, learning_rate, (beta_1, beta_2)), []

    def minimize(loss):
        losses.append(loss.item())
        adam.param_groups[0]["eps"] = 1e-7 / (1 - beta_2 ** len(losses)) ** 0.5
        adam.zero_grad()
        loss.backward(inputs=weights, retain_graph=True)
        if max_norm:
            torch.nn.utils.clip_grad_norm_(weights, max_norm)
        adam.step()

    return minimize


def revealing_noise(step):
    """Compile a step so that it returns its results, and a list of what `ops.random_normal` drew in it."""
    random_normal = ad.ops.random_normal

    @ad.jit
    def run(*arguments):
        drawn = []

        def draw(*shape_and_scale):
            drawn.append(random_normal(*shape_and_scale))
            return drawn[-1]

        with mock.patch.object(ad.ops, "random_normal", draw):
            return step(*arguments), drawn

    return run


def assert_same_changes(weights, twins, starts):
    """Check that each weight has moved from its start as its twin has, to a thousandth of the way."""
    for weight, twin, start in zip(weights, twins, starts, strict=True):
        wanted = twin.detach().numpy() - start
        assert np.linalg.norm(weight.numpy() - start - wanted) < 1e-3 * np.linalg.norm(wanted), weight.name
