import pytest

import adamas as ad
from benchmarks import spatial


@pytest.mark.parametrize("name", spatial.WORKLOADS)
def test_both_contenders_build_the_same_network(torch, name):
    workload = spatial.WORKLOADS[name]
    x = ad.Input(workload.shape)
    ours = ad.Model(x, y := workload.logits(spatial.AdamasLayers(workload.rank), x), device="cpu")
    layers = spatial.TorchLayers(workload.rank, torch.contiguous_format)
    theirs = workload.logits(layers, torch.zeros(1, *workload.shape).movedim(-1, 1))
    assert y.shape[1:] == theirs.movedim(1, -1).shape[1:]
    assert [w.size for w in ours.get_weights()] == [w.numel() for w in layers.modules.parameters()]


def test_a_tiny_network_gets_a_ratio(torch, capsys, in_this_process, monkeypatch):
    in_this_process(spatial)
    monkeypatch.setattr(spatial, "WORKLOADS", {"tiny": spatial.Workload((4, 4, 1), 2, (2,))})
    monkeypatch.setattr(spatial, "SECONDS", 0)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    spatial.main(["--rounds", "1"])
    assert capsys.readouterr().out.count("times as fast") == 1
