"""The flags that say how to read a table."""

import shlex
from pathlib import Path

import pytest

from adamas.cli.reading import with_reading_flags


def test_type_gives_the_reader_types_and_the_command_roles():
    seen = {}

    @with_reading_flags
    def command(reading, roles):
        seen.update(reading=reading, roles=roles)

    flags = dict.fromkeys(command.__signature__.parameters)
    command(**flags | {"roles": ["a=number", "x=y=id", "d=date"], "skip_footer": 0, "quoting": False})
    assert seen["roles"] == {"a": "number", "x=y": "id", "d": "date"}
    assert {name: str(dtype) for name, dtype in seen["reading"].pop("types").items()} == {
        "a": "Float64",
        "x=y": "String",
    }
    assert seen["reading"] == {"dates": ["d"], "skip_footer": 0, "quoting": False}


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--type a", "COLUMN=number|category"), ("--type a=id --type a=text", "both"), ("--type z=date", "'z'")],
)
def test_a_wrong_type_flag_is_named(adamas, flags, message):
    Path("rows.csv").write_text("a,b\n1,2\n")
    run = adamas("inspect", "rows.csv", *flags.split())
    assert run.code == 1
    assert message in run.err


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("net price,b\n1.5,u\n<0.01,v\n2.5,w\n", "--missing '<0.01'"),
        ("net price,b\n1.5,u\n<0.01,v\n2.5,w\n", "--type 'net price=category'"),
        ("a,b\nu,1\nv,5\nTotal,6\n", "--skip-footer 1"),
        ('a\tb\nu\t"x\nv\ty"\n', "--no-quoting"),
        ("a,b\nu,31/12/65\n", "--max-year 2099"),
    ],
)
def test_the_advice_in_a_message_can_be_pasted(adamas, content, advice):
    Path("rows.csv").write_text(content)
    assert advice in adamas("inspect", "rows.csv").err
    run = adamas("inspect", "rows.csv", *shlex.split(advice))
    assert (run.code, run.err) == (0, "")
