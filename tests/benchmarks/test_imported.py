import numpy as np
import pytest

from benchmarks import imported, minilm, resnet
from tests.support.onnx_graphs import small_encoder


@pytest.mark.slow
def test_a_narrow_resnet_with_random_weights_agrees_and_gets_a_ratio(torch, capsys, in_this_process):
    in_this_process(imported)
    torch.manual_seed(0)
    resnet.race(resnet.resnet18(width=2), side=16, rounds=1, seconds=0)
    printed = capsys.readouterr().out
    assert printed.count("times as fast as onnxruntime") == len(resnet.BATCHES)
    assert "too few to quote" in printed


@pytest.mark.slow
def test_an_encoder_like_minilm_agrees_and_gets_a_ratio(tmp_path, capsys, in_this_process):
    in_this_process(imported)
    (tmp_path / "m.onnx").write_bytes(small_encoder(minilm.VOCABULARY).SerializeToString())
    minilm.race(tmp_path / "m.onnx", rounds=1, shapes=[(3, 6)], seconds=0)
    assert "3 of 6 tokens" in (printed := capsys.readouterr().out)
    assert "times as fast as onnxruntime" in printed


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_other_results_get_no_ratio(capsys, error):
    runs = {"adamas": np.array([[1, error]]), "onnxruntime": np.array([[1, 0]])}
    assert not imported.report("Batch 1", runs, "PyTorch", 1e-4)
    assert "as fast" not in capsys.readouterr().out
