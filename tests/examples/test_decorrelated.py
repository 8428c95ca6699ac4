import runpy
import sys

import numpy as np
import pytest

from tests.support.twins import assert_same_changes, copies, dense_network, minimizer

pytestmark = pytest.mark.slow


def distance_correlation(torch, a, b, weights):
    """The same statistic in another form: with a centring matrix, and on the rows that have weight."""
    a, b, shares = (each[weights > 0] for each in (a, b, weights / weights.sum()))
    centring = torch.eye(len(shares)) - shares
    a, b = (centring @ (each[:, None] - each).abs() @ centring.T for each in (a, b))
    covariance, *variances = (shares @ pairs @ shares for pairs in (a * b, a * a, b * b))
    return covariance / (variances[0] * variances[1]).sqrt()


def test_the_first_updates_are_pytorchs(torch, example, shared_data):
    script = example("decorrelated")
    (x, y), _, _ = script.load(shared_data / "physics", rows=200)
    model = script.network(x.shape[1], 0, "cpu")
    starts, twins = model.get_weights(), copies(torch, model)
    history = model.fit(x, y, 512, 5, False, step=script.make_step(model, 2.0))

    minimize = minimizer(torch, twins, 3e-3)
    x, label, mass, weight = (torch.tensor(each).double() for each in (x, *y.values()))
    for epoch in range(5):
        logits = dense_network(twins, x, torch.relu)[:, 0]
        cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, label, weight)
        correlation = distance_correlation(torch, logits.sigmoid(), mass, weight * (1 - label))
        minimize(cross_entropy + 2 * correlation)
        assert history["cross_entropy"][epoch] == pytest.approx(cross_entropy.item(), rel=1e-5)
        assert history["correlation"][epoch] == pytest.approx(correlation.item(), rel=1e-4)
    assert_same_changes(model.weights, twins, starts)


def test_the_script_reports_less_correlation_with_the_penalty(example, shared_data, monkeypatch, capsys):
    arguments = ["--data", str(shared_data / "physics"), "--rows", "200", "--epochs", "20"]
    monkeypatch.setattr(sys, "argv", ["decorrelated", *arguments])
    runpy.run_path(example("decorrelated").__file__, run_name="__main__")
    results = {name: float(text) for name, text in map(str.split, capsys.readouterr().out.splitlines())}
    assert np.isfinite(list(results.values())).all()
    assert results["decorrelated_correlation"] < results["plain_correlation"]
