from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def stripes(adamas):
    """80 noisy images, which differ by class only in the direction of a line."""
    random = np.random.default_rng(0)
    for number in range(80):
        pixels = random.integers(0, 100, (8, 8), np.uint8)
        pixels[random.integers(1, 7)] = 255
        (folder := Path("stripes", ("across", "down")[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.T if number % 2 else pixels).save(folder / f"{number}.png")


@pytest.mark.slow
def test_a_small_folder_is_learned_and_files_keep_their_order(adamas, stripes):
    assert adamas("train", "stripes", "--epochs", 30, "--out", "model").results["validation accuracy"] == 1
    Path("broken.png").write_text("no image")
    files = ["stripes/down/9.png", "broken.png", "stripes/across/0.png"]
    assert "--skip-unreadable" in adamas("predict", "model", *files).err
    answers = adamas("predict", "model", *files, "--skip-unreadable").table
    assert list(map(Path, answers["path"])) == list(map(Path, files))
    assert answers["prediction"].to_list() == ["down", None, "across"]


def test_a_folder_is_inspected_by_class(adamas, stripes):
    assert "'across' (40), 'down' (40)" in adamas("inspect", "stripes").out


def test_mistakes_are_named(adamas, stripes):
    assert "each class's in a subfolder" in adamas("train", "stripes/down").err
    assert "classed by their folders" in adamas("train", "stripes", "--target", "y").err
