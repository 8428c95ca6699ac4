"""The real cuDNN and cuBLASLt. Here a library always counts as faster, so that small shapes reach it."""

import os

import numpy as np
import pytest

import adamas as ad
from adamas.devices import cache
from adamas.devices.choice import open_device
from adamas.devices.cuda.vendor import device as vendor
from adamas.devices.cuda.vendor.selection import RoutineSelector
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, matmul
from adamas.graph.walk import topological
from tests.conftest import missing
from tests.support import networks
from tests.support.anywhere import Compiled, check_case
from tests.support.cases import Case, conv, dense
from tests.support.guarded import assert_close

pytestmark = pytest.mark.slow

CHOSEN = [name for name in os.environ.get("ADAMAS_TEST_DEVICES", "").split(",") if name.startswith("cuda")]
CASES = [
    conv((12, 10), 16, 32, batch=6),
    conv((9, 12), 3, 5, (5, 2), (2, 3), same=True),
    conv((9, 8), 8, 4, (2, 3), dilation=(3, 2)),
    dense((ROWS, 2), 259, 301, 77),
    Case("transposed", lambda x, w: matmul(x, w, transposed=True), ((ROWS, 64), (48, 64)), batch=32),
]


@pytest.fixture
def name(monkeypatch):
    name = (CHOSEN or ["cuda"])[0]
    monkeypatch.setenv("ADAMAS_VENDOR", "0")
    try:
        open_device(name)
    except ad.AdamasError:
        pytest.skip("there is no NVIDIA GPU")
    monkeypatch.setenv("ADAMAS_VENDOR", "1")
    try:
        open_device(name)
    except ad.AdamasError as error:
        (pytest.fail if CHOSEN else missing)(str(error))
    return name


@pytest.fixture
def libraries_win(monkeypatch, request):
    """Those choices are cached apart from real ones, and from other tests'."""
    key_for, own = cache.key_for, request.node.name.encode()
    monkeypatch.setattr(cache, "key_for", lambda text: key_for(text + own * text.startswith(b"vendor")))
    monkeypatch.setattr(vendor, "_MIN_FLOPS", 0)
    monkeypatch.setattr(RoutineSelector, "seconds", lambda _, candidate: float(candidate is None))


def by_libraries(program):
    return sum(command.name.startswith(("cuDNN", "cuBLASLt")) for command in program.commands)


@pytest.mark.usefixtures("libraries_win")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_all_three_passes_match_the_interpreter_pass_nan_on_and_leave_out_stale_rows(name, case):
    device = open_device(name)
    check_case(case, device)
    compiled, arrays = Compiled(device, case.graph(), case.batch), case.arrays(case.batch)
    assert by_libraries(compiled.program) == 3
    arrays["p0"][-1] = arrays["upstream"][-1] = np.nan
    assert all(np.isnan(result).any() for result in compiled(arrays, case.batch))
    arrays = case.arrays(1)
    for actual, expected in zip(compiled(arrays, 1), interpret(compiled.outputs, arrays, 1), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("case", [CASES[0], CASES[-1]], ids=str)
def test_no_candidate_is_as_coarse_as_tf32_or_varies_from_run_to_run(name, case):
    device, arrays = open_device(name), case.arrays(case.batch)
    products = [value for value in topological(case.graph()) if value.op in vendor.PRODUCTS]
    assert len(products) == 3
    for product in products:
        (expected,) = interpret([product], arrays, case.batch)
        with device.runtime.session():
            candidates = list(device.candidates(product, case.batch))
        assert candidates
        for candidate in candidates:
            compiled = Compiled(device, [candidate.replace_product(product, case.batch)], case.batch)
            (first,), (second,) = (compiled(arrays, case.batch) for _ in range(2))
            np.testing.assert_array_equal(first, second)
            assert_close(first, expected, 1e-4)


@pytest.mark.usefixtures("libraries_win")
def test_training_with_a_short_last_batch_reaches_the_cpus_weights_and_the_same_bits_twice(name):
    (x, y), models = networks.images(45), [networks.cnn(device=each) for each in (name, name, "cpu")]
    for model in models:
        model.fit(x, y, 16, 4, optimizer=ad.SGD(0.02, 0.9), verbose=False)
    assert networks.same_weights(*models[:2])
    for actual, expected in zip(models[0].get_weights(), models[2].get_weights(), strict=True):
        assert_close(actual, expected, 1e-4)
    timed = [
        kernel.name.split()[0] for kernel in models[0].profile(x, y, batch_size=16).kernels if kernel.gflops
    ]
    assert set(timed) == {"cuDNN", "cuBLASLt"}


@pytest.mark.parametrize(
    "case", [conv((16, 16), 64, 64, same=True, batch=8), dense((ROWS,), 512, 384, 256)], ids=str
)
def test_large_products_are_right_whoever_wins_the_real_contest(name, case):
    check_case(case, open_device(name))
