import pytest

from benchmarks.keras_suite.report import report
from benchmarks.keras_suite.results import Result, append_results, read_results
from benchmarks.keras_suite.selection import why_left_out


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("layers/a_test.py::A::test_sparse_input", "sparse"),
        ("losses/a_test.py::SparseCategoricalCrossentropyTest::test_weights", None),
        ("trainers/a_test.py::A::test_distribute_rows", "distributed"),
        ("layers/time_distributed_test.py::TimeDistributedTest::test_mask", None),
        ("layers/a_test.py::A::test_int8_kernel", "quantized"),
        ("layers/a_test.py::A::test_uint8_image", None),
        ("layers/a_test.py::A::test_mixed_precision", "other precision"),
        ("metrics/a_test.py::PrecisionTest::test_high_precision", None),
    ],
)
def test_only_the_stated_kinds_are_left_out(test, reason):
    assert why_left_out(test) == reason


def test_the_last_result_of_a_test_counts(tmp_path):
    append_results(tmp_path / "results", Result("a", "failed"), Result("b", "failed"))
    append_results(tmp_path / "results", Result("a", "passed"))
    assert read_results(tmp_path / "results") == {"a": Result("a", "passed"), "b": Result("b", "failed")}


def test_the_share_is_of_all_that_pass_on_jax():
    outcomes = [
        ("passed", "passed", ""),
        ("skipped", "passed", "Skipped: It needs JAX."),
        ("failed", "passed", "AssertionError: Not equal to tolerance"),
        ("not run", "passed", ""),
        ("passed", "failed", ""),
        ("failed", "failed", "ValueError"),
    ]
    adamas, jax = {}, {}
    for number, (ours, theirs, error) in enumerate(outcomes):
        test = f"losses/{number}"
        adamas[test], jax[test] = Result(test, ours, error=error), Result(test, theirs)
    text = report(adamas, jax)
    total = next(line for line in text.splitlines() if line.startswith("all"))
    assert total.split() == ["all", "6", "0", "4", "1", "1", "25.0%"]
    assert "Failed comparisons of numbers: 1\n  losses/2\n" in text
    assert "Other failures: 1\n    1  Skipped: It needs JAX." in text
