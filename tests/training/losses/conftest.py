"""A small network, its rows, and the same network in PyTorch."""

import numpy as np
import pytest

import adamas as ad
from tests.support import twins


@pytest.fixture
def rows():
    """Ten rows of inputs and of targets, so that batches of four leave a short one."""
    random = np.random.default_rng(0)
    return random.normal(size=(10, 3)).astype(np.float32), random.normal(size=(10, 2)).astype(np.float32)


@pytest.fixture
def linear():
    return ad.Sequential([ad.Input((3,)), ad.Dense(2)], seed=0)


@pytest.fixture
def check_epoch(torch):
    """Return a check that an epoch of SGD in batches of four equals PyTorch's on `loss(weights, x, y)`."""

    def check(model, x, y, twin_loss, **arguments):
        weights = twins.copies(torch, model)

        def batches():
            for part in (slice(start, start + 4) for start in range(0, len(x), 4)):
                arrays = (None if each is None else torch.tensor(each[part]).double() for each in (x, y))
                yield twin_loss(weights, *arrays), len(x[part]) / len(x)

        training = 0
        for loss, share in batches():
            training += loss.item() * share
            for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
                weight.data -= 0.1 * gradient
        options = {"optimizer": ad.SGD(0.1), "shuffle": False, "verbose": False, "validation": (x, y)}
        history = model.fit(x, y, 4, **options, **arguments)
        assert history["loss"] == pytest.approx([training], rel=1e-5)
        validation = sum(loss.item() * share for loss, share in batches())
        assert history["val_loss"] == pytest.approx([validation], rel=1e-5)
        for ours, theirs in zip(model.get_weights(), weights, strict=True):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=2e-6, rtol=1e-5, strict=False)

    return check
