"""`model.jacobian` in raw units, against finite differences of the pipeline and the network in float64."""

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data
from tests.support.guarded import assert_close

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "site": ["north", "south"] * 6,
        "speed": RANDOM.uniform(100, 900, 12),
        "gear": RANDOM.integers(1, 4, 12),
        "is_wet": RANDOM.random(12) > 0.5,
        "mass": RANDOM.uniform(0.1, 0.9, 12),
        "cost": RANDOM.uniform(10, 90, 12),
        "wear": RANDOM.uniform(1, 2, 12),
    }
)


def fitted(steps, table=TABLE, **options):
    pipeline = data.Pipeline(steps, target=["cost", "wear"], **options).fit(table)
    model = ad.Sequential([ad.Input(pipeline.shape), ad.Dense(2, "tanh")], seed=0, device="cpu")
    model.pipeline = pipeline
    return model


def measured(model, table, name, inputs=None, restore=lambda y: y):
    """Return the derivative of the outputs by one column."""
    kernel, step = model.get_weights()[0], 1e-6 * table[name].abs().max()

    def outputs(by):
        moved = model.pipeline.transform(table.with_columns(pl.col(name) + by)).collect().drop("cost", "wear")
        x = np.column_stack([moved[column].to_numpy() for column in inputs or moved.columns])
        return restore(np.tanh(x.astype(float) @ kernel))

    return (outputs(step) - outputs(-step)) / (2 * step)


def test_numeric_steps_and_the_targets_scale_are_undone_for_tables_and_single_rows():
    steps = [data.Log(["mass", "cost"], 1), data.RobustScale("speed"), data.MinMax("gear")]
    inputs = ["mass", "gear", "speed"]
    model = fitted([*steps, data.Standardize(["mass", "cost"])], inputs=inputs)
    logs = np.log1p(TABLE["cost"].to_numpy())

    def restore(y):
        return np.column_stack([np.expm1(y[:, 0] * logs.std() + logs.mean()), y[:, 1]])

    assert model.jacobian_columns == ["speed", "gear", "mass"]
    found = model.jacobian(TABLE)
    for place, name in enumerate(model.jacobian_columns):
        assert_close(found[..., place], measured(model, TABLE, name, inputs, restore))
    for row, expected in zip(TABLE.iter_rows(named=True), found, strict=True):
        np.testing.assert_allclose(model.jacobian(row), expected, rtol=1e-5)
        np.testing.assert_allclose(
            model.jacobian(row, columns=["mass", "speed"]), expected[:, ::-2], rtol=1e-5
        )
    np.testing.assert_array_equal(model.jacobian(TABLE, columns="gear"), found[..., 1:2])
    assert model.jacobian(TABLE[:0]).shape == (0, 2, 3)
    with pytest.raises(ad.AdamasError, match="Log takes values above -1"):
        model.jacobian(row | {"mass": -2.0})


def test_categories_and_booleans_are_left_out_or_refused_by_name():
    model = fitted([data.OneHot(["site", "gear"]), data.Standardize()])
    assert model.jacobian_columns == ["speed", "mass"]
    assert_close(model.jacobian(TABLE)[..., 1], measured(model, TABLE, "mass"))
    assert_close(model.jacobian(TABLE.row(3, named=True)), model.jacobian(TABLE)[3])
    for name in ("site", "gear", "is_wet", "cost"):
        with pytest.raises(ad.AdamasError, match=f"'{name}' has no derivative.*'speed', 'mass'"):
            model.jacobian(TABLE, columns=["mass", name])
    with pytest.raises(ad.AdamasError, match=r"no column 'sped'\. Did you mean 'speed'"):
        model.jacobian(TABLE, columns="sped")
    with pytest.raises(ad.AdamasError, match="by no column"):
        fitted([data.OneHot("site")], inputs="site").jacobian(TABLE)


def test_a_filled_value_has_no_effect_and_a_row_with_no_prediction_gives_nan():
    steps = [
        data.Filter("speed > 0"),
        data.Missing(-9),
        data.Log("mass"),
        data.Impute("mass", indicator=True),
    ]
    model = fitted([*steps, data.Standardize()], inputs=["speed", "mass", "mass_missing"])
    rows = {"speed": [-1.0, 200, 200, None, 200], "mass": [0.5, -9, None, 0.5, 0.5]}
    with pytest.warns(ad.DataWarning, match="no prediction"):
        found = model.jacobian(rows)
    assert np.isnan(found[[0, 3]]).all()
    assert (found[[1, 2, 4]] != 0).tolist() == [[[True, False]] * 2] * 2 + [[[True, True]] * 2]


EXPRESSIONS = [
    "sqrt(mass * mass + speed) / -(speed - 3 * mass) + cbrt(mass) * abs(0.5 - mass) + speed % (mass + 70)",
    "exp(mass) * ln(speed) + log2(mass) * log10(speed) + log1p(mass) + pow(speed, mass) + pow(-mass, 2)",
    "sin(mass) * cos(radians(speed)) + tan(asin(mass)) * acos(mass) + degrees(atan2(atan(mass), speed))",
    "CASE WHEN mass > 0.5 THEN sqrt(mass - 0.5) WHEN is_wet THEN (speed + 1) ELSE 2 END * floor(mass * 9)",
    "greatest(mass, speed / 999, NULL) * if(site = 'north', cast(mass AS double), coalesce(NULL, speed))",
]


@pytest.mark.parametrize("sql", EXPRESSIONS)
def test_a_derived_column_follows_the_chain_rule(sql):
    steps = [data.Derive("a", sql), data.Derive("b", "a * mass"), data.Cast("b", "float"), data.Standardize()]
    model = fitted(steps, inputs=["a", "b"])
    assert model.jacobian_columns == ["speed", "mass"]
    for place, name in enumerate(model.jacobian_columns):
        assert_close(model.jacobian(TABLE)[..., place], measured(model, TABLE, name, ["a", "b"]))


def test_an_array_has_a_column_for_each_element_and_codes_have_none():
    table = TABLE.select("cost", "wear", "gear", pair=pl.concat_arr("speed", "mass"))
    inputs = {"a": "pair", "b": "gear"}
    a, b = ad.Input((2,), name="a"), ad.Input((1,), name="b")
    model = ad.Model([a, b], a * ad.Embedding(4, 1, "ones")(b)[:, 0], device="cpu")
    model.pipeline = data.Pipeline([data.Log("pair")], target=["cost", "wear"], inputs=inputs).fit(table)
    assert model.jacobian_columns == ["pair[0]", "pair[1]"]
    assert_close(model.jacobian(table), np.eye(2) / table["pair"].to_numpy()[:, None])


@pytest.mark.filterwarnings("ignore:1 row")
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (data.Window("speed", 2, name="other"), "step 1, Window, which has no derivative"),
        (data.Derive("other", "length(concat(speed, 'm'))"), "step 1, Derive, whose length has no"),
    ],
)
def test_a_step_with_no_rule_is_refused_unless_its_columns_are_left_out(step, message):
    model = fitted([step], inputs=["other", "mass"])
    with pytest.raises(ad.AdamasError, match=f"'speed' passes through the pipeline's {message}"):
        model.jacobian(TABLE)
    x = model.pipeline.arrays(TABLE)[0]
    assert_close(model.jacobian(TABLE, columns="mass")[-1], model.jacobian(x)[-1, :, -1:])
