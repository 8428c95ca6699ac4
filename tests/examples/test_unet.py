import runpy
import sys

import numpy as np
import pytest
from PIL import Image

import adamas as ad
from tests.support.twins import assert_same_changes, copies, minimizer

WIDTHS = (4, 8)


def twin_logits(torch, weights, images):
    layers, functional = zip(weights[::2], weights[1::2], strict=True), torch.nn.functional

    def apply(function, x, **options):
        kernel, bias = next(layers)
        return function(x, kernel.permute(3, 2, 0, 1), bias, **options)

    def block(x):
        return apply(functional.conv2d, apply(functional.conv2d, x, padding=1).relu(), padding=1).relu()

    skip = block(torch.tensor(images).double().permute(0, 3, 1, 2) / 255)
    enlarged = apply(functional.conv_transpose2d, block(functional.max_pool2d(skip, 2)), stride=2)
    return apply(functional.conv2d, block(torch.cat([enlarged, skip], 1)))


def test_the_first_updates_are_pytorchs(torch, example):
    unet = example("unet")
    model = unet.make_model(WIDTHS, device="cpu")
    scenes, classes = unet.compose(*ad.datasets.load("mnist-sample")[0], 6, (40, 48), seed=0)
    assert (classes != unet.BACKGROUND).any(axis=(1, 2)).all()
    starts, twins = model.get_weights(), copies(torch, model)
    minimize = minimizer(torch, twins, 1e-3)
    for images, truth in zip(np.split(scenes, 3), np.split(classes, 3), strict=True):
        minimize(
            torch.nn.functional.cross_entropy(twin_logits(torch, twins, images), torch.tensor(truth).long())
        )
    model.fit(scenes, classes, batch_size=2, shuffle=False, verbose=False)
    assert_same_changes(model.weights, twins, starts)


@pytest.mark.slow
def test_the_script_trains_and_draws(example, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sys, "argv", ["unet", "--rows", "5", "--epochs", "10", "--device", "cpu"])
    monkeypatch.chdir(tmp_path)
    conv = ad.Conv2D  # With one filter of one pixel for each 16, the layers compile quickly.
    monkeypatch.setattr(ad, "Conv2D", lambda n, size, **rest: conv(n if size == 1 else 4, 1, **rest))
    runpy.run_path(example("unet").__file__, run_name="__main__")
    printed = capsys.readouterr()
    losses = [float(line.split()[3]) for line in printed.err.splitlines() if line.startswith("epoch")]
    assert losses[-1] < losses[0]
    assert printed.out.split()[::2] == ["test_iou_64x64", "test_iou_96x160"]
    with Image.open("unet.png") as picture:
        assert picture.size == (5 * 160, 3 * 96)
