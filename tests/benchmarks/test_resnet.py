import numpy as np
import pytest

from benchmarks import resnet


@pytest.mark.slow
def test_a_narrow_resnet_with_random_weights_agrees_and_gets_a_ratio(torch, capsys, in_this_process):
    in_this_process(resnet)
    torch.manual_seed(0)
    resnet.race(resnet.resnet18(width=2), side=16, rounds=1, seconds=0)
    printed = capsys.readouterr().out
    assert printed.count("times as fast as onnxruntime") == len(resnet.BATCHES)
    assert "too few to quote" in printed


def test_other_logits_get_no_ratio(tmp_path, capsys):
    logits = np.ones((32, 3))
    for batch in resnet.BATCHES:
        np.save(tmp_path / f"adamas-{batch}.npy", logits[:batch] + 1e-3)
        np.save(tmp_path / f"onnxruntime-{batch}.npy", logits[:batch])
    assert not resnet.report(dict.fromkeys(resnet.CONTENDERS, ((1.0, 1.0),)), logits, tmp_path)
    assert "as fast" not in capsys.readouterr().out
