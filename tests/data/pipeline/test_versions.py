import json
import pickle
from pathlib import Path

import polars as pl
import pytest

from adamas import AdamasError, DataWarning, data
from adamas.data.pipeline.pipeline import core_of, from_record
from adamas.data.pipeline.versions import same_encoding

RELEASED = Path(__file__).parents[2] / "formats" / "released"
TOWNS = pl.DataFrame({"town": ["Leeds", "York"]})
VERSION_1 = {
    "format": "adamas pipeline",
    "version": 1,
    "steps": [{"step": "Index"}],
    "schema": [["town", "String"]],
    "learned": [{"town": {"categories": ["Leeds", "York"], "cut": False}}, {}],
}


def stored(pipeline):
    return core_of(pipeline).to_json()


def test_a_pipeline_of_version_1_is_stored_again_as_it_was(tmp_path):
    pipeline = pickle.loads(pickle.dumps(data.Pipeline.load(RELEASED / "pipeline-v1.json")))
    pipeline.save(tmp_path / "again.json")
    again, first = (
        json.loads(p.read_text()) for p in (tmp_path / "again.json", RELEASED / "pipeline-v1.json")
    )
    assert json.dumps(again) == json.dumps(first)


def test_version_1_matches_categories_exactly():
    with pytest.warns(DataWarning, match="york"):
        assert from_record(VERSION_1).transform({"town": ["york"]}).collect().item() == 0


def test_version_1_equals_the_same_pipeline_in_version_2():
    old, exact = from_record(VERSION_1), data.Pipeline([data.Index(exact=True)]).fit(TOWNS)
    assert (old, hash(old)) == (exact, hash(exact))
    assert (stored(old)["version"], stored(exact)["version"]) == (1, 2)


def test_the_same_declaration_fitted_again_encodes_as_version_1_did():
    old, declared = stored(from_record(VERSION_1)), data.Pipeline([data.Index()])
    assert same_encoding(old, stored(declared.fit(TOWNS)))
    assert not same_encoding(old, stored(declared.fit(TOWNS[:1])))


def test_saving_replaces_only_a_pipeline_unless_asked(tmp_path):
    pipeline, path = data.Pipeline(), tmp_path / "rows.json"
    path.write_text('[{"format": 1}]')
    with pytest.raises(AdamasError, match="overwrite=True"):
        pipeline.save(path)
    assert path.read_text() == '[{"format": 1}]'
    pipeline.save(path, overwrite=True)
    from_record(VERSION_1).save(path)
    assert data.Pipeline.load(path).is_fitted
