import numpy as np
import pytest

from adamas.bench.data import passages, substitute_for
from adamas.bench.layers import Conv, MaxPool
from adamas.bench.roofline import SIZES, Roofline, measure_roofline
from adamas.bench.workloads import DEFAULT_WORKLOADS, RANDOM_CNNS, WORKLOADS, expand_groups


def test_the_random_networks_are_varied():
    layers = [workload.layers for workload in RANDOM_CNNS.values()]
    convolutions = [layer for each in layers for layer in each if isinstance(layer, Conv)]
    assert {(c.size, c.stride) for c in convolutions} == {(n, stride) for n in (1, 3, 5) for stride in (1, 2)}
    assert {c.filters % 2 for c in convolutions} == {0, 1}
    assert {MaxPool() in each for each in layers} == {False, True}


def test_the_random_networks_stay_the_same_so_that_results_can_be_compared():
    assert sum(workload.operations for workload in RANDOM_CNNS.values()) == 27_765_909_184


def test_a_steps_operations_and_bytes_are_the_textbooks():
    first, rest = 30 * 64, 2 * 64 * 64 + 64 * 2
    higgs = WORKLOADS["higgs_mlp"]
    assert higgs.operations == 128 * 2 * (2 * first + 3 * rest)
    assert higgs.min_traffic_bytes == 128 * 30 * 4 + 24 * (first + rest + 3 * 64 + 2)
    # Behind an embedding, the first product has both gradients.
    assert WORKLOADS["imdb_lstm"].operations == 32 * 2 * 3 * (2 * 100 * (128 + 64) * 256 + 128)


@pytest.mark.parametrize("name", DEFAULT_WORKLOADS)
def test_rows_that_need_no_download_fit_their_network(name):
    workload = WORKLOADS[name]
    for x, y in substitute_for(workload.dataset)[:2]:
        assert (x.shape[1:], x.dtype, len(x)) == (workload.input_shape, workload.input_type, len(y))
        assert 0 == y.min() < y.max() < max(workload.layers[-1].units, 2)


def test_a_passages_label_is_the_character_after_it():
    x, y = passages(np.arange(50))
    assert x.argmax(-1).tolist() == [list(range(start, start + 40)) for start in (0, 3, 6, 9)]
    assert y.tolist() == [40, 43, 46, 49]


def test_groups_are_spelled_out_and_no_workload_comes_twice():
    assert expand_groups(["random_cnn_3", "varied"])[:3] == ["random_cnn_3", "cifar_resnet", "random_cnn_0"]
    assert len(expand_groups(["random_cnn_3", "all"])) == len(WORKLOADS)


def test_a_floor_takes_the_bandwidth_of_the_cache_that_the_weights_fit():
    peak = Roofline(1e9, [7e9, 6e9, 5e9, 4e9, 3e9, 2e9, 1e9])
    assert [peak.bandwidth_for(size) for size in (1, SIZES[2] + 1, 2**40)] == [7e9, 5e9, 1e9]
    higgs = WORKLOADS["higgs_mlp"]
    assert peak.floors_ms(higgs) == pytest.approx((higgs.operations / 1e6, higgs.min_traffic_bytes / 7e6))


@pytest.mark.slow
def test_a_peak_is_measured_through_opencl(opencl, monkeypatch):
    monkeypatch.setattr("adamas.bench.roofline.SIZES", SIZES[:2])
    peak = Roofline(**measure_roofline(opencl))
    assert len(peak.bandwidths) == 2
    assert all(0 < rate < 1e16 for rate in (peak.flops, *peak.bandwidths))
