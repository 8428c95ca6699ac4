"""The commands that time prediction and products, on as little work as they take. No time is judged."""

import numpy as np
import pytest

from benchmarks import orders
from benchmarks.latency import command, measure


@pytest.mark.slow
def test_latency_reports_percentiles_batches_memory_and_steps(capsys):
    command.main(
        ["--peers", "numpy", "--rounds", "1", "--seconds", "0.01", "--batches", "1", "16", "--calls", "100"]
    )
    text = capsys.readouterr().out
    for words in ("paused p99.9", "times as fast as numpy", "mnist_cnn", "Over 100 calls", "by at most 0."):
        assert words in text


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_pytorch_answers_alike_and_a_wrong_answer_would_show():
    import torch

    with torch.no_grad():
        runs = {name: [measure.measure(name, 0, [16])] for name in ("adamas", "torch")}
    assert command.disagreements(runs) == []
    runs["torch"][0]["mnist_cnn"]["answers"][0] += 0.01
    assert command.disagreements(runs) == ["torch's answers for mnist_cnn are not Adamas's."]


def test_orders_gives_the_spread_and_the_ratio_of_medians():
    ours = np.array([[[1, 1, 1, 1, 1, 1, 1, 1.5]]]) * 1e-6
    assert list(orders.report(["4x5x6"], ours, 2 * ours))[-1].split()[-7:-3] == ["1.50", "2", "1.50", "2.00"]


def test_orders_checks_each_product(monkeypatch):
    assert np.shape(orders.measure("adamas", ["4x5x6"])) == (1, 8)
    monkeypatch.setattr("adamas.matmul", lambda a, b, out: np.matmul(a, -b, out=out))
    with pytest.raises(SystemExit, match="a wrong product at 4x5x6"):
        orders.measure("adamas", ["4x5x6"])
