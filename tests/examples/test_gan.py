import runpy
import sys

import numpy as np
import pytest
from PIL import Image

import adamas as ad
from tests.support.twins import assert_same_changes, copies, minimizer, revealing_noise


def test_the_first_updates_are_pytorchs(torch, example):
    gan, functional = example("gan").GAN(device="cpu"), torch.nn.functional
    trained = [w for model in (gan.generator, gan.discriminator) for w in model.weights if w.trainable]
    starts, step = [weight.numpy() for weight in trained], revealing_noise(gan.step)
    generator = [twin for twin in copies(torch, gan.generator) if twin.requires_grad]
    discriminator = copies(torch, gan.discriminator)
    train_generator, train_discriminator = (
        minimizer(torch, w, 1e-3, 0.5) for w in (generator, discriminator)
    )

    def generate(noise):
        x = (noise @ generator[0] + generator[1]).reshape(-1, 7, 7, 32).permute(0, 3, 1, 2)
        for gamma, beta, kernel, bias in (generator[2:6], generator[6:]):
            x = functional.batch_norm(x, None, None, gamma, beta, training=True, eps=1e-3).relu()
            x = functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding=1)
            # PyTorch's shuffle takes a block's pixels from neighbouring channels.
            x = functional.pixel_shuffle(x.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2), 2)
        return x.tanh()

    def loss(x, label):
        for kernel, bias in (discriminator[:2], discriminator[2:4]):
            x = functional.leaky_relu(functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, 2, 1), 0.2)
        logits = x.permute(0, 2, 3, 1).flatten(1) @ discriminator[4] + discriminator[5]
        return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    for images in np.split(ad.datasets.load("mnist-sample")[0][0][:24], 3):
        results, (noise,) = step(images)
        real = torch.tensor(images).double().permute(0, 3, 1, 2) / 127.5 - 1
        fake = generate(torch.tensor(noise).double())
        train_discriminator(d_loss := loss(real, 1) + loss(fake.detach(), 0))
        train_generator(g_loss := loss(fake, 1))
        assert results == pytest.approx({"d_loss": d_loss.item(), "g_loss": g_loss.item()}, rel=1e-4)
    assert_same_changes(trained, generator + discriminator, starts)


@pytest.mark.slow
def test_the_script_trains_and_draws(example, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["gan", "--rows", "8", "--epochs", "40", "--device", "cpu"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example("gan").__file__, run_name="__main__")
    with Image.open("gan.png") as picture:
        assert np.median(picture) < 100  # An untrained generator draws grey, and the background is black.
