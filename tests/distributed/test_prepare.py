"""Three ranks must write what one process does."""

import json
from contextlib import chdir
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st
from PIL import Image

import adamas as ad
from adamas import data
from adamas.distributed.division import runs
from tests.distributed.commands import outcome, outcomes
from tests.support.jobs import job

pytestmark = pytest.mark.slow

SIZES = (700, 30, 1, 450, 300)
ALIKE = {
    "uneven files": "csv --target y --weight w --balance",
    "fewer files than ranks": "csv/0.csv csv/3.csv --target y",
    "one file": "csv/3.csv --target a",
    "types that differ": "types/*.csv --target y",
    "a column of file names": "types --target y --file-column file",
    "several formats": "csv/0.csv other/1.parquet other/2.jsonl other/3.parquet csv/4.csv --target y",
    "rare markers among many values": "many --target y",
    "a rank that keeps no rows": "csv --pipeline filter.json",
    "two passes": "csv --pipeline passes.json",
    "windows": "csv --pipeline window.json",
    "new categories": "csv --pipeline fitted.json",
    "images": "images --skip-unreadable",
}
REFUSED = {
    "a short row": ("csv/0.csv csv/3.csv bad/short.csv --target y", "short.csv, line 3: the row has 2 cells"),
    "an infinity": (
        "csv/0.csv csv/3.csv bad/infinite.csv --target y",
        "infinite.csv, line 4: the column 'a'",
    ),
    "a new label": ("csv/0.csv csv/3.csv bad/label.csv --pipeline fitted.json", "Row 1152 has the label"),
    "other columns": ("csv/0.csv bad/columns.csv --target y", "columns.csv has no column 'a'"),
    "types that clash": ("other/3.parquet bad/text.parquet --target y", "Column 'a' is String in"),
    "a broken image": ("images", "zz.png"),
    "no such file": ("csv absent.csv --target y", "absent.csv: there is no such file"),
    "no rows": ("csv --pipeline nothing.json", "the pipeline keeps none"),
}


def write_tables(folder, random):
    for place, size in enumerate(SIZES):
        a = random.normal(place, 1 + place, size).round(3)
        table = pl.DataFrame(
            {
                "a": a,
                "gappy": np.where(random.random(size) < 0.1 * place, -999, random.integers(0, 90, size)),
                "site": random.choice(["north", "south", f"site {place}"], size),
                "leak": a > 1,
                "w": random.random(size).round(2) + 0.5,
                "y": pl.Series(np.where(a > 1, "up", "down")).scatter([0] * (size > 100), None),
            }
        )
        table = table.select(table.columns[:: -1 if place == 4 else 1])
        table.write_csv(folder / f"csv/{place}.csv")
        table.cast({"a": pl.Float32}).write_parquet(folder / f"other/{place}.parquet")
        table.write_ndjson(folder / f"other/{place}.jsonl")
    table.cast({"a": pl.String}).write_parquet(folder / "bad/text.parquet")
    start = "a,gappy,site,leak,w,y\n1,1,north,true,1,up\n"
    (folder / "bad/short.csv").write_text(f"{start}1,2\n" + "1,1,north,true,1,up\n" * 9)
    (folder / "bad/infinite.csv").write_text(f"{start}1,1,north,true,1,\ninf,1,north,true,1,up\n")
    (folder / "bad/label.csv").write_text(f"{start}1,1,north,true,1,\n1,1,north,true,1,sideways\n")
    (folder / "bad/columns.csv").write_text("b,y\n1,up\n")
    # Whole numbers, then fractions; numbers, then codes; nothing, then dates; numbers, then a word.
    rows = (["1,1.50,,1,+1", "2,7,,2,-1"], ["3,2.0,,3,1", "4,7,,4,-1"], ["2.5,007,2024-01-02,low,1"])
    for place, own in enumerate(rows):
        lines = [*own * (10 // len(own)), "5,7,2023-05-06,5,-1"][: 10 + (place == 2)]
        (folder / f"types/{place}.csv").write_text("\n".join(["n,code,day,level,y", *lines]))
        values = random.random((2, 11_000))
        values[:, 0] = -999, -99
        values[1, 1] = -98
        many = pl.DataFrame({"marked": values[0], "low": values[1], "y": random.integers(0, 2, 11_000)})
        many.write_csv(folder / f"many/{place}.csv")


def write_pipelines(folder):
    steps = {
        "filter": [data.Filter("site = 'site 4'"), data.Standardize()],
        "nothing": [data.Filter("a > 1000")],
        "passes": [data.Standardize(), data.Derive("square", "a * a"), data.MinMax()],
        "window": [data.Window("a", 3, group="site"), data.Standardize("window")],
        "fitted": [data.Standardize()],
    }
    for name, own in steps.items():
        last = data.Drop("site") if name == "nothing" else data.OneHot("site")
        labels = ["down", "up"] if name == "nothing" else None
        pipeline = data.Pipeline([data.Filter("y IS NOT NULL"), *own, last], target="y", labels=labels)
        (pipeline.fit(folder / "csv/0.csv") if name == "fitted" else pipeline).save(folder / f"{name}.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("prepare"), np.random.default_rng(0)
    for name in ("csv", "other", "bad", "types", "many", "images/cat", "images/dog", "one", "three"):
        (folder / name).mkdir(parents=True)
    write_tables(folder, random)
    write_pipelines(folder)
    for number in range(7):
        pixels = random.integers(0, 255, (8, 6 + 6 * (number > 2), 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{'cat' if number < 3 else 'dog'}/{number}.png")
    (folder / "images/dog/zz.png").write_bytes((folder / "images/dog/6.png").read_bytes()[:60])
    return folder


def command(name, side):
    arguments = ALIKE[name] if name in ALIKE else REFUSED[name][0]
    return f"prepare {arguments} --out {side}/{name.replace(' ', '-')}"


@pytest.fixture(scope="module")
def three(folder):
    return outcomes(3, folder, {name: command(name, "three") for name in (*REFUSED, *ALIKE)})


def assert_close(one, other):
    """Compare two JSON values, whose floats may differ by rounding."""
    if isinstance(one, dict):
        assert list(one) == list(other)
        assert_close(list(one.values()), list(other.values()))
    elif isinstance(one, list):
        for pair in zip(one, other, strict=True):
            assert_close(*pair)
    else:
        assert other == (pytest.approx(one, rel=1e-9, abs=1e-12) if isinstance(one, float) else one)


def assert_same_shards(one, other):
    manifests = [json.loads((path / "shards.json").read_text()) for path in (one, other)]
    assert_close(*([own[key] for key in ("version", "arrays", "pipeline", "labels")] for own in manifests))
    rows = [next(data.Shards(path).batches(10**6, seed=3)) for path in (one, other)]
    for pair in zip(*rows, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-6)
    assert sum(map(len, data.Shards(other)._store.verified())) == len(data.Shards(one))
    assert len([*other.iterdir()]) == 1 + len(manifests[1]["rows"]) * len(manifests[1]["arrays"])
    return len(manifests[1]["rows"])


@pytest.mark.parametrize("name", ALIKE)
def test_the_rows_the_pipeline_and_the_messages_are_those_of_one_process(folder, three, name):
    with chdir(folder):
        status, _, said = outcome(command(name, "one"))
    assert status == 0, said
    first, *others = three[name]
    assert others == [[0, "", ""]] * 2
    lines = [line for line in first[2].replace("three/", "one/").splitlines() if "A Window" not in line]
    assert (first[0], lines) == (0, said.splitlines())
    writers = assert_same_shards(*(folder / side / name.replace(" ", "-") for side in ("one", "three")))
    assert (writers == 1) == (name in ("one file", "windows", "a rank that keeps no rows"))


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_on_any_rank_is_printed_once_and_leaves_nothing(folder, three, name):
    (status, _, said), *others = three[name]
    assert (status, said.count(REFUSED[name][1])) == (1, 1), said
    assert others == [[1, "", ""]] * 2
    assert {path.name.replace("-", " ") for path in (folder / "three").iterdir()} <= set(ALIKE)


IN_PYTHON = """
import os, time
import polars as pl
import pytest
import adamas as ad
from adamas import data
from adamas.cancellation import raise_if_cancelled
from adamas.distributed import messaging
from adamas.distributed.world import world

declared = data.Pipeline([data.Filter("y IS NOT NULL"), data.Standardize(), data.OneHot()], target="y")
fitted = declared.fit("csv", distributed=True)
assert len(set(world().gather("comparing", fitted))) == 1
assert len(data.prepare("csv/*.csv", "python", fitted, distributed=True)) == 1478

def refused(message, *arguments):
    with pytest.raises(ad.AdamasError, match=message):
        data.prepare(*arguments, distributed=True)

refused("holds shards already", "csv", "python", fitted)
refused("takes paths, globs or folders", pl.read_csv("csv/0.csv"), "fresh", fitted)
refused("takes files and their fitted pipeline", [([[1.0]], [1])], "fresh")
refused("differ in their files", f"csv/{ad.rank()}.csv", "fresh", fitted)
refused("differ in their pipelines", "csv", "fresh", declared.fit(f"csv/{ad.rank()}.csv"))

# A rank that would never end its work hears of another's failure.
def work():
    while ad.rank() == 0:
        raise_if_cancelled()
        time.sleep(0.01)
    raise ad.AdamasError("a bad row")

messaging._HEARTBEAT_SECONDS = 0.01
with pytest.raises(ad.AdamasError, match="a bad row"), world().together("working"):
    world().on_each("working", work)

shared = os.getcwd()
os.chdir(["one", "three"][ad.rank()])
refused("rank 1 does not see what rank 0 writes", f"{shared}/csv", "fresh", fitted)
assert not [name for name in os.listdir() if "fresh" in name]
os.chdir([shared, "."][ad.rank()])
refused("rank 1 cannot find it", "csv", f"{shared}/fresh", fitted)
"""


def test_python_shares_files_out_and_refuses_ranks_that_differ(folder):
    ended = job(2, "-c", IN_PYTHON, cwd=folder)
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stderr
    steps = [data.Filter("y IS NOT NULL"), data.Standardize(), data.OneHot()]
    alone = data.Pipeline(steps, target="y").fit(folder / "csv", distributed=True)
    ad.data.prepare(folder / "csv", folder / "alone", alone, distributed=True)
    assert assert_same_shards(folder / "alone", folder / "python") == 2
    assert not [*folder.glob("*fresh*")]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=7), st.integers(1, 4))
def test_no_other_cut_into_runs_gives_the_busiest_rank_less(sizes, most):
    found = runs(sizes, most)
    assert ([place for run in found for place in run], len(found) <= most) == ([*range(len(sizes))], True)
    cuts = combinations(range(1, len(sizes)), min(most, len(sizes)) - 1)
    least = min(max(sum(sizes[a:b]) for a, b in pairwise([0, *cut, None])) for cut in cuts)
    assert max(sum(sizes[place] for place in run) for run in found) == least
