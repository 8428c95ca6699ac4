import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(50, 10, 20_000)


def fitted(values, **options):
    return data.Pipeline([data.RobustScale(**options)]).fit({"x": values})


def scaled(pipeline, values):
    return pipeline.transform({"x": values}).collect()["x"].to_numpy()


def soft_clip(z):
    return z / np.sqrt(1 + (z / 8) ** 2)


def test_it_centres_on_the_median_and_divides_by_the_interquartile_range():
    lower, median, upper = np.quantile(NORMAL, [0.25, 0.5, 0.75])
    wanted = soft_clip((NORMAL - median) / (upper - lower) * 1.349)
    np.testing.assert_allclose(scaled(fitted(NORMAL), NORMAL), wanted, atol=0.01)


@pytest.mark.parametrize("outlier", [9999999, 2e9, -1e308])
@pytest.mark.parametrize(
    "values",
    [
        NORMAL,
        np.array([1.0, 2, 3]),
        np.array([0.0] * 95 + [1] * 5),
        np.array([0.0, 1] * 50),
        np.where(np.arange(20_000) % 10, 0, NORMAL),
        np.where(np.arange(20_000) % 10, 50, NORMAL),
        np.where(np.arange(20_000) % 100 > 25, 0, np.exp(NORMAL / 10)),
        1.7e9 + np.arange(10),
        1.7e9 + np.arange(20_000),
    ],
    ids=["normal", "tiny", "rare flag", "flag", "zeros", "imputed", "74% zeros", "times", "many times"],
)
def test_one_outlier_neither_flattens_nor_saturates_the_other_values(values, outlier):
    pipeline = fitted(np.append(values, outlier))
    found = scaled(pipeline, values)
    assert np.ptp(found) > 0.9
    assert np.mean(abs(found) > 7.4) < 0.01
    assert abs(scaled(pipeline, [float(outlier)])[0]) == pytest.approx(8, abs=1e-6)


def test_what_it_learns_does_not_depend_on_the_order_or_the_division_of_the_rows():
    pipeline = data.Pipeline([data.RobustScale(clamp=True)])
    table = pl.DataFrame({"x": np.append(NORMAL, [0.0, -0.0, np.nan]), "y": RANDOM.standard_cauchy(20_003)})
    whole = pipeline.fit(table)
    for rows in (table.sort("x", descending=True), table.sample(fraction=1, shuffle=True, seed=0)):
        parts = [rows[:1], rows[1:700], rows[700:9000], rows[9000:]]
        assert pipeline.fit(sum(map(pipeline.measure, parts))) == whole


def test_clamp_holds_later_values_to_the_training_range():
    years = [2022] + [2023] * 99
    found = scaled(fitted(years, clamp=True), [1990, 2022, 2023, 2050])
    assert found.tolist() == pytest.approx([soft_clip(-1), soft_clip(-1), 0, 0])


@pytest.mark.parametrize("values", [[7.0, 7.0], [np.nan, np.nan]])
def test_a_column_that_is_constant_or_empty_in_training_always_gives_zero(values):
    assert scaled(fitted(values), [7, 9, -1e300]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("clamp", [False, True])
def test_arrays_agree_with_transform_and_missing_values_become_the_median(tmp_path, clamp):
    (path := tmp_path / "t.csv").write_text("x,y\n1.5,1\n-999,2\n,3\n2.5,4\n4,5\n9999999,6\n-0.25,7\n")
    steps = [data.Missing(-999), data.RobustScale(clamp=clamp), data.Impute("x", value=0, indicator=True)]
    data.Pipeline(steps, target="y").fit(path).save(tmp_path / "p.json")
    pipeline = data.Pipeline.load(tmp_path / "p.json")
    found = pipeline.arrays(path)[0]
    np.testing.assert_allclose(found, pipeline.transform(path).drop("y").collect().to_numpy(), rtol=1e-6)
    assert found[1:4].tolist() == [[0, 1], [0, 1], [0, 0]]


def test_the_elements_of_lists_and_arrays_share_one_scale():
    values = [1.0, 2, 3, 4, 5, 1e9]
    wanted = scaled(fitted(values), values)
    for column in ([values[:1], [], None, values[1:]], pl.Series(np.reshape(values, (2, 3)))):
        found = fitted(column, columns="x").transform({"x": column}).collect()["x"]
        assert [x for row in found.drop_nulls().to_list() for x in row] == pytest.approx(wanted)


@pytest.mark.parametrize("clamp", [False, True])
def test_an_infinity_is_an_error_and_is_not_clipped(clamp):
    with pytest.raises(ad.AdamasError, match="Row 2 has inf"):
        fitted([1.0, np.nan, np.inf], clamp=clamp)
    steps = [data.RobustScale(clamp=clamp), data.Impute(value=0)]
    pipeline = data.Pipeline(steps, target="y").fit({"x": [1.0, 2.0], "y": [0, 1]})
    with pytest.raises(ad.AdamasError, match=r"Row 1 .* infinite"):
        pipeline.arrays({"x": [1.0, -np.inf], "y": [0, 1]})
    assert scaled(pipeline, [np.inf]).tolist() == [np.inf]


def test_a_target_is_refused():
    with pytest.raises(ad.AdamasError, match=r"'y' is the target.*Standardize"):
        data.Pipeline([data.RobustScale("y")], target="y").fit({"x": [1, 2], "y": [1.5, 2.5]})
