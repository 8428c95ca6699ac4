import copy
import json
import pickle
import random
import warnings
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from adamas import AdamasError, DataWarning, data
from adamas.data.pipeline.steps.base import STEPS

RELEASED = Path(__file__).parents[2] / "formats" / "released"
RECORD = json.loads((RELEASED / "pipeline-v1.json").read_text())
EXPECTED = json.loads((RELEASED / "pipeline-v1-outputs.json").read_text())


@pytest.fixture
def table(tmp_path):
    Image.new("L", (3, 3), 77).save(tmp_path / "grey.png")
    return pl.DataFrame(EXPECTED["table"]).with_columns(path=pl.lit(str(tmp_path / "grey.png")))


def loaded(record, folder):
    (folder / "pipeline.json").write_text(json.dumps(record))
    return data.Pipeline.load(folder / "pipeline.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_windows_editor_saved_is_loaded_and_replaced(tmp_path, encoding):
    (path := tmp_path / "windows.json").write_text(json.dumps(RECORD), encoding)
    pipeline = data.Pipeline.load(path)
    assert pipeline == loaded(RECORD, tmp_path)
    pipeline.save(path)
    assert path.read_bytes().startswith(b"{\n")


def test_a_released_pipeline_keeps_its_outputs(table):
    assert {step["step"] for step in RECORD["steps"]} == set(STEPS) - {"RobustScale"}
    arrays = data.Pipeline.load(RELEASED / "pipeline-v1.json").arrays(table)
    for found, name in zip(arrays, ("x", "y", "weights"), strict=True):
        assert_allclose(found, EXPECTED[name], rtol=1e-6)


def test_the_schema_after_each_step_is_that_of_its_output(table):
    whole = data.Pipeline(data.Pipeline.load(RELEASED / "pipeline-v1.json").steps).fit(table)
    for count, schema in enumerate(whole.schemas(), 1):
        assert data.Pipeline(whole.steps[:count]).fit(table).transform(table).collect().schema == schema
    unfitted = data.Pipeline(whole.steps).schemas(table.schema)
    assert [each.names() for each in unfitted] == [each.names() for each in whole.schemas()]


def test_round_trips(table, tmp_path):
    declared = loaded(
        {name: own for name, own in RECORD.items() if name not in ("schema", "learned")}, tmp_path
    )
    for pipeline in (declared, fitted := declared.fit(table)):
        pipeline.save(tmp_path / "saved.json")
        again = data.Pipeline.load(tmp_path / "saved.json")
        assert again == pipeline == pickle.loads(pickle.dumps(pipeline))
        assert again.is_fitted == (pipeline is fitted)
    assert again.arrays(table)[0].tobytes() == fitted.arrays(table)[0].tobytes()
    assert_allclose(fitted.arrays(table)[0], EXPECTED["x"], atol=1e-6)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


JUNK = [
    *(None, True, 0, -1, 3, 2**64, 2**126, 10**400, 0.5, 1e308, float("nan"), "", "*", "\ud800", "\0", "%"),
    *("mass", "site", "jets", "kind", "Object", "Boolean", "Date", "UInt8", "Int128", "Time", "Duration"),
    *([], {}, [[]], [None], [1, "a"], [1, 2], ["site", "jets"], {"a": 1}, {"datetime": "Nowhere"}),
    *({"datetime": "UTC"}, {"list": "Boolean"}, {"array": "Float32", "shape": [2, 1]}),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_damaged_json_gives_only_our_errors(table, tmp_path, seed):
    chance, refusals = random.Random(seed), 0
    for _ in range(100):
        node, key = chance.choice(list(places(record := copy.deepcopy(RECORD))))
        if chance.random() < 0.1:
            del node[key]
        else:
            node[key] = chance.choice(JUNK)
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                pipeline = loaded(record, tmp_path)
                pipeline.transform(table).collect()
                assert pipeline.arrays(table)[0].shape[1:] == pipeline.shape
        except AdamasError:
            refusals += 1
    assert 50 < refusals < 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade"),
        ({"format": "other"}, "not a pipeline"),
        ({"code": "x"}, "no field 'code'"),
        ({"steps": [{"step": "eval"}]}, "no step 'eval'"),
        ({"steps": [{"step": "LoadImages", "size": 2, "path": "a.png"}]}, "no argument 'path'"),
        ({"steps": [{"step": "Log"}] * 1001}, "limit of 1,000"),
        ({"schema": [["t", {"datetime": "Nowhere"}]]}, "time zone"),
    ],
)
def test_bad_files_are_explained(tmp_path, change, message):
    with pytest.raises(AdamasError, match=f"Cannot load.*{message}"):
        loaded(RECORD | change, tmp_path)


@pytest.mark.parametrize(
    "steps",
    [
        [data.Derive("path", "'other.png'")],
        [data.Derive("path", "replace(path, 'grey', 'other')")],
        [data.Impute("path", "other.png")],
        [data.Drop("path"), data.Rename({"site": "path"})],
    ],
)
def test_a_pipeline_cannot_choose_which_images_are_read(table, steps):
    with pytest.raises(AdamasError, match="only the table's own column"):
        data.Pipeline([*steps, data.LoadImages(2)]).transform(table)


@pytest.mark.parametrize(
    ("steps", "table"),
    [
        ([data.OneHot("a")], {"a": range(10_001)}),
        ([data.Tokenize("a", 2**27 + 1)], {"a": ["x"]}),
        ([data.Pad("a", 2**27 + 1)], {"a": [[1]]}),
        ([data.LoadImages(10_000)], {"path": ["x"]}),
    ],
)
def test_limits(steps, table):
    with pytest.raises(AdamasError, match="past the limit"):
        data.Pipeline(steps).fit(pl.DataFrame(table))
