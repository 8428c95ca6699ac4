import polars as pl
import pytest

import adamas as ad
from adamas import data
from adamas.data.pipeline.operations import Fill, Mark, Scale
from adamas.data.preprocessing import Preprocessing
from adamas.formats.pipeline import exported_pipeline
from adamas.formats.pipeline.operations import OneHot, RawColumn, Target, TextLookup
from adamas.nn.network import Network, Port

TABLE = pl.DataFrame(
    {"site": ["a", "?", "b", "a"], "mass": [1.0, -9, 3, 2], "id": [2**60, 2, 3, 4], "y": [1.0, 3, 1, 3]}
)


def described(steps):
    pipeline = data.Pipeline(steps, target="y", task="regression").fit(TABLE)
    ports = (Port("x", ad.Input(pipeline.shape)),)
    return exported_pipeline(Preprocessing.of(pipeline), Network(ports, ports, weights=(), layers=()))


def test_steps_on_text_fold_into_one_table():
    steps = [data.Drop("id"), data.Missing(["?", -9]), data.Impute(["site", "mass"]), data.OneHot(exact=True)]
    found = described([*steps, data.Standardize("y")])
    [(site, mass)] = found.inputs.values()
    assert [source.name for source in found.sources] == ["site", "mass"]
    table = (("", 1), ("?", 1), ("a", 1), ("b", 2))
    assert site.operations == (TextLookup(table, (), (), 0), OneHot(2))
    assert mass.operations == (Mark((-9,)), Fill(2))
    assert found.targets == (Target(1, (Scale(2, 1),)),)


def test_every_step_that_cannot_be_exported_is_named_at_once():
    steps = [data.Filter("mass > 0"), data.Derive("twice", "2 * mass"), data.Index(["id", "site"])]
    named = r"1, Filter.*2, Derive \('twice'\).*3, Index, of whole.*'id'.*preprocessing=False"
    with pytest.raises(ad.AdamasError, match=named):
        described(steps)


def test_steps_that_prediction_does_not_run_are_no_obstacle():
    steps = [data.Filter("y > 0"), data.Derive("twice", "2 * mass"), data.Select("mass")]
    assert described(steps).sources == (RawColumn("mass"),)
