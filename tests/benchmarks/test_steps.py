"""The race of users' own steps, on as little work as it takes. No time is judged."""

import pytest

from benchmarks.steps import command, measure


@pytest.mark.slow
def test_the_command_reports_each_workload_a_trivial_step_and_memory(capsys):
    sizes = ["--rows", "16", "--width", "8", "--calls", "100"]
    command.main(["--workloads", "pinn", "--peers", "--rounds", "1", "--seconds", "0", *sizes])
    text = capsys.readouterr().out
    for words in ("pinn, median", "first call", "too few to quote", "mean of 100 calls", "memory went from"):
        assert words in text


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("workload", list(measure.WORKLOADS))
def test_pytorch_reaches_the_same_losses_and_a_wrong_one_would_show(workload, monkeypatch):
    monkeypatch.setattr("benchmarks.steps.with_torch.logical_cores", lambda: 1)
    monkeypatch.setattr("torch.set_flush_denormal", bool)
    sizes = {"rows": 16, "width": 8, "length": 6, "blocks": 1, "heads": 2}
    runs = {name: [measure.measure(name, workload, sizes, "cpu", 0)] for name in ("adamas", "torch")}
    assert not list(command.disagreements(workload, runs))
    assert "1 thread" in command.report(runs)
    runs["torch"][0][0]["losses"][-1] *= 1.02
    assert list(command.disagreements(workload, runs)) == [
        f"The losses of torch (1 thread) on {workload} are not Adamas's."
    ]
