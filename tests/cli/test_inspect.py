import json
import subprocess
import sys

import polars as pl
import pytest

import adamas as ad


def test_a_table_shows_its_markers_and_lists(adamas):
    table = pl.DataFrame({"id": range(10_001)}).with_columns(
        mass=pl.when(pl.col("id") < 2000).then(-999.0).otherwise(pl.col("id")),
        jets=pl.int_ranges(pl.col("id") % 3),
    )
    table.write_parquet("a.parquet")
    code, out, _ = adamas("inspect", "a.parquet")
    assert code == 0
    for expected in ("10,001 rows, 3 columns", "over 10,000", "-999 (2,000)", "lengths 0 to 2"):
        assert expected in out


def test_the_reading_flags_reach_the_reader(adamas, tmp_path):
    (tmp_path / "a.csv").write_text("title\n1,5|01/02/2024\n-999|03/04/2024\n-1|03/04/2024\n")
    flags = "--delimiter | --decimal , --skip-lines 1 --no-header --names x,day --day-first --file-column f"
    _, out, err = adamas("inspect", "a.csv", "--json", "--missing", "-999", "--missing=-1", *flags.split())
    assert out, err
    x, day, file = json.loads(out)["columns"]
    assert (x["name"], x["missing"], x["max"], day["min"]) == ("x", 2, 1.5, "2024-02-01")
    assert file["frequent"] == [{"value": "a.csv", "count": 3}]


def test_text_stays_text_and_json_is_strict(adamas):
    odd = "[red]\x1b[2J\n"
    pl.DataFrame({odd: [odd] * 3, "x": [float("nan"), float("inf"), 1e308]}).write_ipc("a.arrow")
    out = adamas("inspect", "a.arrow")[1]
    assert out.count(r"[red]\x1b[2J\n") == 2
    text, x = json.loads(adamas("inspect", "a.arrow", "--json")[1], parse_constant=pytest.fail)["columns"]
    assert (text["name"], x["missing"], x["infinite"], x["max"]) == (odd, 1, 1, 1e308)
    assert adamas("inspect", "\x1b[2J") == (1, "", "adamas: Cannot read \\x1b[2J: no file matches it.\n")


def test_a_warning_is_a_plain_line(adamas, tmp_path):
    pl.DataFrame({"x": [1]}).write_parquet("a.parquet")
    (tmp_path / "notes.md").touch()
    warning = "adamas: warning: In ., these are not table files, and were skipped: 'notes.md'.\n"
    assert adamas("inspect", ".").err == warning


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(tmp_path):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "a.parquet")
    command = [sys.executable, "-m", "adamas", "inspect", tmp_path / "a.parquet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_a_model_is_shown_without_compiling(adamas):
    ad.Sequential([ad.Input((3,)), ad.Dense(2, name="last")], device="cpu").save("m.safetensors")
    model = json.loads(adamas("inspect", "m.safetensors", "--json")[1])
    assert model["layers"] == [{"name": "last", "type": "Dense", "output": [None, 2], "parameters": 8}]
    assert "alone" in adamas("inspect", "m.safetensors", "a.csv")[2]
    command = [sys.executable, "-X", "importtime", "-m", "adamas", "inspect", "m.safetensors"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "last" in done.stdout
    assert "llvmlite" not in done.stderr
