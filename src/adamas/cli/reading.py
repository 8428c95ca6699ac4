"""The flags that say how to read a table, for every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _flag(kind: object, text: str, *spellings: str) -> Any:
    return Annotated[kind, typer.Option(*spellings, help=text, rich_help_panel="Reading tables")]


_FLAGS = {
    "delimiter": _flag(str | None, "What separates a CSV file's cells, such as ';' or 'tab'."),
    "decimal": _flag(str | None, "The decimal mark: '.' or ','."),
    "thousands": _flag(str | None, "What groups the digits of numbers, such as ','."),
    "skip_lines": _flag(int | None, "Lines to skip at the top of a CSV file."),
    "encoding": _flag(str | None, "A CSV file's encoding, such as cp1251."),
    "missing": _flag(list[str] | None, "A value that means missing, such as -999. May be repeated."),
    "day_first": _flag(bool | None, "How to read a date such as 01/02/2024.", "--day-first/--month-first"),
    "header": _flag(bool | None, "Whether a CSV file's first row names its columns.", "--header/--no-header"),
    "names": _flag(str | None, "Names for a CSV file's columns, as a,b,c."),
    "tree": _flag(str | None, "The tree to read in ROOT files."),
    "file_column": _flag(str | None, "Add a column of this name, with each row's file name."),
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in place of the command's parameter `reading`.

    That gets a dict of `read_table`'s options, with only those that were given.
    """

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = {name: value for name in _FLAGS if (value := arguments.pop(name)) not in (None, [])}
        if "names" in reading:
            reading["names"] = [name.strip() for name in reading["names"].split(",")]
        command(**arguments, reading=reading)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    flags = [inspect.Parameter(name, keyword, default=None, annotation=flag) for name, flag in _FLAGS.items()]
    vars(run)["__signature__"] = inspect.Signature([*own, *flags])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run
