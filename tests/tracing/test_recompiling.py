"""A user's function is compiled for each shape, so it is told how to pad its sequences."""

import numpy as np
import pytest

import adamas as ad
from adamas.tracing import recompiling


@pytest.mark.parametrize("use", ["jit", "step"])
def test_a_function_that_keeps_compiling_says_so_once_unless_it_is_padded(use, monkeypatch, recwarn):
    monkeypatch.setattr(recompiling, "_MAX_QUIET_SHAPES", 1)

    def means(pad):
        model, last = ad.Sequential([ad.Input((1,)), ad.Dense(1)]), ad.Weight(0.0)

        def mean(x, mask):
            last.assign((x * mask).sum() / mask.sum())
            return {"mean": (x * mask).sum() / mask.sum()}

        compiled = ad.jit(mean)
        for x in ([[1.0]], [[1.0, 3.0]], [[1.0, 3.0, 5.0]]):
            arguments = ad.pad_to_bucket(x) if pad else (np.array(x), np.array(x) > 0)
            compiled(*arguments) if use == "jit" else model.fit(*arguments, step=mean, verbose=False)
            yield float(last)

    assert list(means(pad=True)) == pytest.approx([1, 2, 3])
    assert not recwarn
    assert list(means(pad=False)) == pytest.approx([1, 2, 3])
    (warning,) = recwarn
    assert "mean has been compiled for 2 shapes" in str(warning.message)
    assert warning.filename == __file__


def test_padding_keeps_each_rows_steps_and_their_type():
    x, mask = ad.pad_to_bucket([np.full((17, 2), 2**60), [], [[1, 2]]])
    assert (x.shape, x.dtype, mask.dtype) == ((3, 32, 2), np.int64, bool)
    assert mask.sum(axis=1).tolist() == [17, 0, 1]
    assert x[mask].tolist() == [[2**60] * 2] * 17 + [[1, 2]]
    assert not x[~mask].any()


@pytest.mark.parametrize(
    ("sequences", "words"),
    [
        ([1, 2], "rows, time"),
        ([], "rows, time"),
        ([[[1]], [[1, 2], [3, 4]]], "only in length"),
        (["a", "bc"], "text"),
    ],
)
def test_what_is_not_sequences_is_not_padded(sequences, words):
    with pytest.raises(ad.AdamasError, match=words):
        ad.pad_to_bucket(sequences)
