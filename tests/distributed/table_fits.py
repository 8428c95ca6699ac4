"""Fits on tables. As a script, `table_fits OUT`, each rank pickles what it read and ends with."""

import pickle
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import polars as pl

import adamas as ad
from adamas import data
from adamas.data.tables import opening as table_opening
from adamas.distributed import shard_exchange
from adamas.training.inputs import opening
from tests.distributed.sparing import spare_the_cores


def usual(source="csv", first=()):
    steps = [*first, data.Standardize("a"), data.OneHot("site")]
    return data.Pipeline(steps, target="y", weight="w", labels=["down", "up"]).fit(source)


def fit(source, pipeline=None, epochs=2, **options):
    pipeline = pipeline or usual()
    model = ad.Sequential([ad.Input(pipeline.shape), ad.Flatten(), ad.Dense(2, "softmax")], seed=0)
    return model, model.fit(source, None, 8, epochs, False, pipeline=pipeline, optimizer=ad.SGD(), **options)


def images():
    return data.Pipeline([data.LoadImages((4, 4), 3)], target="label", inputs="image").fit("images")


SOURCES = {
    "files": lambda: ("csv", usual(), {"validation": 0.2}),
    "fewer files than ranks": lambda: ("csv/0.csv", usual(), {"validation": ["csv/3.csv", "csv/4.csv"]}),
    "a share of filtered rows": lambda: ("csv", usual(first=[data.Filter("w > 0.8")]), {"validation": 0.3}),
    "a rank that keeps no rows": lambda: ("csv", usual(first=[data.Filter("a > 2.9")]), {}),
    "new categories": lambda: (["bad/east.csv", "csv/4.csv", "bad/east.csv"], usual(), {}),
    "windows": lambda: ("csv", usual(first=[data.Window("w", 3, name="last")]), {}),
    "a frame": lambda: (data.read_table("csv").collect(), usual(), {"shuffle": False}),
    "categories": lambda: (pl.read_csv("csv/0.csv").cast({"site": pl.Categorical}), usual(), {}),
    "records": lambda: (pl.read_csv("csv/1.csv").to_dicts(), usual(), {}),
    "a lazy table": lambda: (data.split(data.read_table("csv"), 0.2, seed=0)[0], usual(), {}),
    "images": lambda: ("images", images(), {}),
}
ON_TWO_MACHINES = ["files", "a rank that keeps no rows", "windows", "images"]


def outcome(name, **options):
    source, pipeline, more = SOURCES[name]()
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(opening, "check_stored_batch", wraps=opening.check_stored_batch) as checker,
        mock.patch.object(table_opening, "CsvReader", wraps=table_opening.CsvReader) as parser,
    ):
        warnings.simplefilter("always", ad.DataWarning)
        model, history = fit(source, pipeline, **more, **options)
    return SimpleNamespace(
        weights=np.concatenate([each.ravel() for each in model.get_weights()]),
        history=list(history.values()),
        warnings=[str(each.message) for each in caught if each.category is ad.DataWarning],
        transformed=sum(len(call.args[1]) for call in checker.call_args_list),
        parsed=sorted(str(path) for call in parser.call_args_list for path in call.args[0]),
    )


def on_machines(count, names, out):
    """Ranks are on different machines if they cannot see each other's temporary files."""
    (home := out / f"machine {ad.rank() % count} of {count}").mkdir(exist_ok=True)
    tempfile.tempdir = str(home)
    return {name: outcome(name, distributed=True) for name in names}


if __name__ == "__main__":
    spare_the_cores()
    out = Path(sys.argv[1])
    shard_exchange._BYTES_AT_ONCE = 2000
    found = {1: on_machines(1, SOURCES, out)}
    shard_exchange._MAX_OPEN_FILES = 1  # As in a job with more ranks than open files.
    found[2] = on_machines(2, ON_TWO_MACHINES, out)
    (out / f"rank {ad.rank()}").write_bytes(pickle.dumps(found))
