import runpy
import sys

import numpy as np
import pytest

from tests.support.guarded import assert_close
from tests.support.twins import assert_same_changes, copies, minimizer

CHARACTERS = 12


def test_the_first_updates_and_the_carried_state_are_pytorchs(torch, example):
    script = example("truncated_backprop")
    reader = script.Reader(CHARACTERS)
    starts, twin = reader.model.get_weights(), copies(torch, reader.model)
    table, kernel, recurrent_kernel, bias, head, head_bias = twin
    minimize, state = minimizer(torch, twin, 0.005, max_norm=1), None
    lstm = torch.nn.LSTM(len(kernel), script.UNITS, batch_first=True, dtype=torch.float64)

    for part in np.random.default_rng(0).integers(CHARACTERS, size=(4, script.STREAMS, script.WINDOW + 1)):
        weights = {"weight_ih_l0": kernel.T, "weight_hh_l0": recurrent_kernel.T, "bias_ih_l0": bias}
        weights["bias_hh_l0"] = torch.zeros_like(bias)
        sequence, state = torch.func.functional_call(lstm, weights, (table[part[:, :-1]], state))
        logits, state = sequence @ head + head_bias, [each.detach() for each in state]
        minimize(loss := torch.nn.functional.cross_entropy(logits.mT, torch.tensor(part[:, 1:])))
        assert reader.read(part[:, :-1], part[:, 1:], True) == pytest.approx(loss.item(), rel=1e-5)
    assert_same_changes(reader.model.weights, twin, starts)
    for weight, wanted in zip(reader.state, state, strict=True):
        assert_close(weight.numpy(), wanted[0].numpy(), 1e-3)


@pytest.mark.slow
def test_the_script_predicts_better_with_its_memory(example, monkeypatch, capsys, tmp_path):
    (book := tmp_path / "book.txt").write_text("abacadaeafagahaiajakal" * 1000)
    monkeypatch.setattr(sys, "argv", ["script", "--data", str(book), "--epochs", "2", "--device", "cpu"])
    runpy.run_path(example("truncated_backprop").__file__, run_name="__main__")
    remembering, forgetting = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert remembering < min(0.8 * forgetting, 1)  # A guess scores 2.5.
