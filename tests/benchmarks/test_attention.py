from benchmarks import attention


def test_both_contenders_agree_forward_and_backward(torch, capsys, in_this_process):
    in_this_process(attention)
    attention.main(["--lengths", "16", "--rounds", "1", "--seconds", "0"])
    printed = capsys.readouterr().out
    assert printed.count("times as fast") == 2
    assert "too few to quote" in printed
