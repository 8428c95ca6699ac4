import runpy
import sys

import numpy as np
import pytest
from PIL import Image

import adamas as ad
from tests.support.twins import assert_same_changes, copies, dense_network, minimizer

ROWS = 8


def noise_of_steps(vae):
    """Yield what the autoencoder draws in each step, from a copy whose hidden units number the rows.

    Where the code's mean and log-variance are 0, the gradient by the second is noise / 2 times the first's.
    """
    encoder, _, autoencoder = vae.make_models(device="cpu")
    first, *others = encoder.get_weights()
    encoder.set_weights([np.eye(*first.shape), *map(np.zeros_like, others)])
    images = 255 * np.eye(ROWS, 28 * 28).reshape(ROWS, 28, 28)
    while True:
        by_mean, by_log_variance = np.split(autoencoder.gradients(images)[1][2][:ROWS], 2, axis=1)
        yield 2 * by_log_variance / by_mean
        autoencoder.trainer(optimizer=ad.SGD(0)).step(images)


def test_the_first_updates_are_pytorchs(torch, example):
    vae = example("vae")
    *halves, autoencoder = vae.make_models(device="cpu")
    starts, images = autoencoder.get_weights(), ad.datasets.load("mnist-sample")[0][0][: 3 * ROWS]
    encoder, decoder = (copies(torch, half) for half in halves)
    minimize, losses = minimizer(torch, encoder + decoder, 1e-3), []
    for batch, noise in zip(np.split(images, 3), noise_of_steps(vae), strict=False):
        pixels = torch.tensor(batch).double().flatten(1) / 255
        mean, log_variance = dense_network(encoder, pixels, torch.relu).chunk(2, 1)
        posterior, prior = (
            torch.distributions.Normal(mean, (log_variance / 2).exp()),
            torch.distributions.Normal(0, 1),
        )
        logits = dense_network(decoder, mean + posterior.scale * torch.tensor(noise), torch.relu)
        errors = torch.nn.functional.binary_cross_entropy_with_logits(logits, pixels, reduction="sum")
        losses.append((errors + torch.distributions.kl_divergence(posterior, prior).sum()) / ROWS)
        minimize(losses[-1])
    history = autoencoder.fit(images, batch_size=ROWS, shuffle=False, verbose=False)
    assert history["loss"] == pytest.approx([sum(losses).item() / 3], rel=1e-5)
    assert_same_changes([weight for half in halves for weight in half.weights], encoder + decoder, starts)


@pytest.mark.slow
def test_the_script_trains_and_draws(example, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["vae", "--rows", "64", "--epochs", "40", "--device", "cpu"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example("vae").__file__, run_name="__main__")
    with Image.open("vae.png") as picture:
        assert np.median(picture) < 100  # An untrained decoder draws grey, and the background is black.
