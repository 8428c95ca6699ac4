"""The flags that say how to read a table, for every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from adamas.errors import AdamasError

ROLES = ("number", "category", "text", "date", "id")


def _flag(annotation: object, text: str, *spellings: str) -> Any:
    return Annotated[annotation, typer.Option(*spellings, help=text, rich_help_panel="Reading tables")]


_FLAGS = {
    "delimiter": _flag(str | None, "What separates a CSV file's cells, such as ';' or 'tab'."),
    "decimal": _flag(str | None, "The decimal mark: '.' or ','."),
    "thousands": _flag(str | None, "What groups the digits of numbers, such as ','."),
    "quoting": _flag(bool | None, "Whether quotes enclose a CSV file's cells.", "--quoting/--no-quoting"),
    "skip_lines": _flag(int | None, "The lines to skip at the top of a file or sheet."),
    "skip_footer": _flag(
        int | None, "The lines to skip at the end of a file or sheet. 0 keeps a row of totals."
    ),
    "encoding": _flag(str | None, "A text file's encoding, such as cp1250."),
    "roles": _flag(list[str] | None, f"COLUMN={'|'.join(ROLES)}. May be repeated.", "--type"),
    "missing": _flag(list[str] | None, "A value that means missing, such as -999. May be repeated."),
    "day_first": _flag(bool | None, "How to read a date such as 01/02/2024.", "--day-first/--month-first"),
    "max_year": _flag(int | None, "The latest year that a two-digit year can mean."),
    "header": _flag(bool | None, "Whether the first row names the columns.", "--header/--no-header"),
    "names": _flag(str | None, "The names of the columns of a file or sheet, as a,b,c."),
    "columns": _flag(str | None, "The only columns to read, as a,b,c."),
    "sheet": _flag(str | None, "The sheet to read in workbooks, by name or by number from 1."),
    "tree": _flag(str | None, "The tree to read in ROOT files."),
    "file_column": _flag(str | None, "Add a column of this name, with each row's file name."),
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's parameter `reading` with a parameter for each flag, for Typer to see.

    The command gets, as `reading`, the options of `read_table` that the user gave. If it has a parameter
    `roles`, that gets the role that `--type` gives each column.
    """
    parameters = inspect.signature(command).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = {name: value for name in _FLAGS if (value := arguments.pop(name)) not in (None, [])}
        for option in reading.keys() & {"names", "columns"}:
            reading[option] = [name.strip() for name in reading[option].split(",")]
        roles = _parse_roles(reading.pop("roles", []))
        if types := {name: _dtype_for(role) for name, role in roles.items() if role != "date"}:
            reading["types"] = types
        if dates := [name for name, role in roles.items() if role == "date"]:
            reading["dates"] = dates
        if "roles" in parameters:
            arguments["roles"] = roles
        command(**arguments, reading=reading)

    keyword = inspect.Parameter.KEYWORD_ONLY
    others = [p for p in parameters.values() if p.name not in ("reading", "roles")]
    flags = [inspect.Parameter(name, keyword, default=None, annotation=flag) for name, flag in _FLAGS.items()]
    vars(run)["__signature__"] = inspect.Signature([*others, *flags])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*others, *flags)}
    return run


def _parse_roles(entries: list[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for entry in entries:
        name, _, role = entry.rpartition("=")
        if not name or role not in ROLES:
            raise AdamasError(f"--type takes COLUMN={'|'.join(ROLES)}, but got {entry!r}.")
        if roles.setdefault(name, role) != role:
            raise AdamasError(f"--type makes {name!r} both {roles[name]} and {role}. Give it one role.")
    return roles


def _dtype_for(role: str) -> object:
    import polars as pl  # Not at the top, so that --help starts quickly.

    return pl.Float64() if role == "number" else pl.String()
