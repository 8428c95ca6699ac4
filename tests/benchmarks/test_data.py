import pytest

from benchmarks.data import command


@pytest.mark.slow
def test_both_contenders_give_the_same_batches_and_shards_are_measured(
    shared_data, sklearn, capsys, in_this_process, monkeypatch
):
    in_this_process(command)
    monkeypatch.delattr("os.sched_setaffinity", raising=False)  # It would outlast the test.
    command.main(["--data", str(shared_data / "physics"), "--rows", "3000", "--rounds", "1"])
    printed = capsys.readouterr().out
    assert "times as fast as the faster pandas" in printed
    assert "adamas train" in printed
    assert printed.count("in a first epoch") == printed.count("waiting") == 2
    assert "too few to quote" in printed


def test_other_values_or_counts_do_not_agree():
    ours = {"rows": 5, "check": [1.0, 0.5]}
    assert command.agree(ours, ours)
    assert not command.agree(ours, ours | {"check": [1.01, 0.5]})
    assert not command.agree(ours, ours | {"rows": 4})
