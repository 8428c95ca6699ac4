import polars as pl
from numpy.testing import assert_allclose

from adamas import data
from adamas.data.pipeline.pipeline import core_of, pipeline_of

TABLE = pl.DataFrame(
    {
        "id": range(6),
        "x": [1.0, None, 3.0, 2.0, 500.0, 900.0],
        "rare": [None, None, None, None, 4.0, 8.0],
        "site": ["a", "b", "a", "a", "c", "c"],
        "y": ["p", "q", "p", "p", "q", "q"],
    }
)


def from_first_rows(steps, **settings):
    whole = data.Pipeline([data.Drop("id"), *steps], **settings).fit(TABLE)
    return whole, pipeline_of(core_of(whole).refit(TABLE[:4].drop("id")))


def test_scaling_imputation_and_balance_come_from_the_given_rows_and_the_shape_stays():
    steps = [data.Impute(indicator=True), data.Standardize(), data.OneHot()]
    whole, again = from_first_rows(steps, target="y", balance=True)
    assert (again.shape, again.labels, again.categories("site")) == (whole.shape, ["p", "q"], ["a", "b", "c"])
    x, _, weights = again.arrays(TABLE[:4])
    assert_allclose(x[:, 0], [-(2**0.5), 0, 2**0.5, 0], atol=1e-6)
    assert_allclose(weights, [2 / 3, 2, 2 / 3, 2 / 3])


def test_a_statistic_that_the_rows_cannot_give_is_kept():
    _, again = from_first_rows([data.Impute(), data.OneHot()], target="y")
    assert again.transform(TABLE).collect().row(1)[:2] == (2, 6)


def test_numbers_that_become_categories_keep_their_values():
    whole, again = from_first_rows([data.Impute("x"), data.Index("x")], target="y", inputs="x")
    assert again == whole
    assert not core_of(whole).has_statistics


def test_statistics_behind_a_derived_column_and_of_the_target_are_learned_again():
    steps = [data.Impute("x"), data.Derive("z", "x * x"), data.MinMax(["z", "x"])]
    _, again = from_first_rows(steps, target="x", inputs="z")
    x, y = again.arrays(TABLE[:4])
    assert_allclose([x[:, 0], y], [[0, 3 / 8, 1, 3 / 8], [0, 0.5, 1, 0.5]], atol=1e-6)
