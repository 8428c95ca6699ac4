import numpy as np
import pytest

from benchmarks import images


@pytest.mark.slow
def test_both_contenders_decode_the_same_pixels_and_get_a_ratio(torch, capsys, monkeypatch):
    monkeypatch.setenv("ADAMAS_THREADS", "1")
    images.main(["--rounds", "1", "--files", "12"])
    printed = capsys.readouterr().out
    assert printed.count("times as fast as torch") == 2
    assert "12 images differ by 0.00" in printed
    assert "too few to quote" in printed


def test_different_pixels_get_no_ratio(tmp_path, capsys):
    for name, shade in (("adamas", 0), ("torch", 9)):
        np.save(tmp_path / f"{name}-png.npy", np.full((1, 2, 2, 3), shade, np.uint8))
    assert not images.report("png", {name: [{"png": [1.0, ""]}] for name in images.CONTENDERS}, tmp_path)
    assert "as fast" not in capsys.readouterr().out
