import pytest

import adamas as ad


def test_a_row_with_no_input_at_all_is_counted_in_a_warning():
    table = {"a": [1.0, 2.0], "b": [3.0, 5.0], "y": [0.5, 1.5]}
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1)], seed=0)
    model.pipeline = ad.data.Pipeline([ad.data.Impute()], target="y").fit(table)
    with pytest.warns(ad.DataWarning, match="^1 row had no value in any column"):
        assert model.predict({"a": [None, 1.0, None], "b": [None, None, 2.0]}).shape == (3, 1)
