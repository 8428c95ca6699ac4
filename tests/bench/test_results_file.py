import json
from functools import reduce
from operator import getitem

import pytest

from adamas.bench import results_file, tables
from adamas.errors import AdamasError
from tests.support.processes import ROOT

RELEASED = ROOT / "tests/formats/released/bench-v1.json"
TEXT = RELEASED.read_text()


def changed(path, value):
    document = json.loads(TEXT)
    reduce(getitem, path[:-1], document)[path[-1]] = value
    return json.dumps(document).encode()


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "given.json").write_bytes(content)
        return results_file.read(tmp_path / "given.json")

    return run


def test_version_1_is_read_and_its_figures_are_worked_out_again(tmp_path):
    results_file.write(tmp_path / "again.json", results_file.read(RELEASED))
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(TEXT)


def test_the_table_has_each_figure():
    results = results_file.read(RELEASED)
    assert [
        " ".join(line.split())
        for line in tables.workload_table(results, results.timings[0].workload).splitlines()[3:]
    ] == [
        "adamas on cpu, 1 thread 0.391 640,000 45% 1.00x 50%",
        "adamas on cpu, 4 threads 0.195 1,280,000 0% 2.00x 25%",
        "adamas on other:0 3.91 64,000 0% 0.100x",
        "jax on cpu, 4 threads 0.781 320,000 0% 0.500x 6.2% 4.00x",
    ]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace(": 128,", ": 128.0,").replace(".0,", ",").encode(),
        TEXT.replace(": 128,", ": 1.28e2,").encode(),
        changed(["a_note"], {"of": ["the user's"]}),
        changed(["timings", 0, "samples_a_second"], 1e12),
    ],
    ids=range(6),
)
def test_a_file_that_another_tool_saved_again_reads_the_same(content, read):
    assert read(content) == results_file.read(RELEASED)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not JSON"),
        (TEXT.encode()[:900], "not JSON"),
        (b"\x89PNG\r\n\xff", "not text"),
        (b"[" * 100_000, "nests deeper"),
        (b" " * (results_file.MAX_BYTES + 1), "larger than the limit"),
        (b'{"machine": "", "races": []}', '"format" is not'),
        (changed(["version"], 2), "version 2.*Upgrade"),
        (changed(["machine"], "\x1b[2J"), "printable"),
        (changed(["entrants", 0, "device"], "x" * 61), "past the limit"),
        (changed(["entrants", 1, "threads"], 1), "not among its entrants"),
        (changed(["timings"], []), "no timings"),
        (changed(["timings", 1, "entrant"], "adamas on cpu, 1 thread"), "two timings"),
        (changed(["timings", 0, "step_ms"], []), "1 to 100 entries"),
        (changed(["timings", 0, "workload", "batch_size"], 1.5), "whole number"),
        *(
            (changed(["timings", 0, "step_ms", 0], ms), "step_ms must be a number")
            for ms in (0, -1, "1", True, float("nan"), 10**400)
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_file_is_refused_by_name(content, complaint, read):
    with pytest.raises(AdamasError, match=f"given.json.*{complaint}"):
        read(content)


def places(node, path=()):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (*path, key)
        yield from places(node[key], (*path, key))


def test_any_value_anywhere_is_refused_or_shown(read):
    outcomes = set()
    for path in places(json.loads(TEXT)):
        for value in (None, "", [], {}, 0, 1e-9, 1e18, "\ud800"):
            try:
                assert "higgs_mlp" in tables.comparison({"a": read(changed(path, value))})
                outcomes.add("shown")
            except AdamasError:
                outcomes.add("refused")
    assert outcomes == {"shown", "refused"}
