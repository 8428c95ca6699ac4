"""What a caller asks of a reader: which columns to read, and whatever detection would get wrong."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from adamas.data.tables import option_checks
from adamas.data.tables.column_names import MissingColumnError
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.messages import listed, shown
from adamas.errors import AdamasError

MAX_COLUMNS = 50_000
MAX_ROW_BYTES = 8 << 20


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`, which describes them, and a few more that only the library passes.

    They are checked and normalized when this is made. An option that is None is detected.
    """

    columns: Sequence[str] | None = None
    types: Mapping[str, Any] = field(default_factory=dict)
    names: Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_lines: int | None = None
    encoding: str | None = None
    missing: Sequence[str | float] = ()
    day_first: bool | None = None
    dates: Sequence[str] = ()
    max_year: int | None = None
    skip_footer: int | None = None
    quoting: bool | None = None
    sheet: str | int | None = None
    tree: str | None = None
    file_column: str | None = None

    conventions: Conventions | None = None
    """What an earlier read learned. It settles only what the other options and the file leave in doubt."""
    training_columns: Sequence[str] = ()
    """The columns that a pipeline was fitted on. A header may spell these in another case or spacing."""
    unused: Sequence[str] = ()
    """Columns that the caller will not use. Where their cells are in doubt they are text, with no error."""
    lenient: bool = False
    """Whether stray words, mixed units and totals are warnings, so that the table can still be shown."""
    parse_text: bool = False
    """Whether the text columns of formats with types, such as Parquet, are parsed as CSV cells too."""

    def __post_init__(self) -> None:
        for option, name in (("tree", self.tree), ("file_column", self.file_column)):
            if name is not None and not (isinstance(name, str) and name):
                raise AdamasError(f"{option} should be a name, but is {shown(name)}.")
        if isinstance(self.sheet, bool) or not isinstance(self.sheet, str | int | None):
            raise AdamasError(f"sheet should be a name, or a number from 1, but is {shown(self.sheet)}.")
        normalized: dict[str, Any] = {
            "columns": option_checks.checked_names("columns", self.columns),
            "names": option_checks.checked_names("names", self.names),
            "dates": option_checks.checked_names("dates", self.dates) or (),
            "missing": option_checks.checked_markers(self.missing),
            "delimiter": option_checks.checked_delimiter(self.delimiter),
        }
        option_checks.check_dialect(vars(self))
        normalized["types"] = option_checks.checked_types(self.types)
        if earlier := self.conventions:
            # No cell can show these, so they hold for every later read. Other separators are detected.
            known = set(map(str, normalized["missing"]))
            normalized["missing"] += tuple(marker for marker in earlier.missing if marker not in known)
            normalized["max_year"] = self.max_year or earlier.max_year
            normalized["thousands"] = self.thousands or ("_" if earlier.thousands == "_" else None)
        for option, value in normalized.items():
            object.__setattr__(self, option, value)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The distinct markers of missing values, as text."""
        return tuple(dict.fromkeys(map(str, self.missing)))

    @property
    def required_columns(self) -> list[str]:
        """The columns that any option names."""
        return [*(self.columns or ()), *self.types, *self.dates]

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that was given, or that the thousands separator implies."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    @property
    def code_page(self) -> str | None:
        """The encoding to assume for a file that is not Unicode, if an earlier read has settled it."""
        return self.conventions.encoding if self.conventions else None

    def renamed(self, new_names: Mapping[str, str | None]) -> "ReadOptions":
        """Return the options for a source that has other names for some columns, or None if it lacks them."""

        def rename(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(filter(None, (new_names.get(name, name) for name in names))))

        types: dict[Any, Any] = {new_names.get(name, name): dtype for name, dtype in self.types.items()}
        types.pop(None, None)
        return replace(self, columns=rename(self.columns or ()), types=types, dates=rename(self.dates))

    def choose_columns(self, present: Iterable[str]) -> list[str]:
        """Return the columns to read of those that a source has, or raise if it lacks a required one."""
        names = list(present)
        known = set(names)
        if len(known) < len(names):
            raise AdamasError(f"it has two columns named {Counter(names).most_common(1)[0][0]!r}.")
        for name in self.required_columns:
            if name not in known:
                close = get_close_matches(name, names, 1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                message = f"it has no column {name!r}. Its columns are {listed(names)}.{hint}"
                raise MissingColumnError(message, names)
        chosen = list(self.columns or names)
        if not chosen:
            raise AdamasError("it has no columns.")
        check_width(len(chosen))
        return chosen


def check_width(columns: int) -> None:
    """Raise if a source has too many columns."""
    if columns > MAX_COLUMNS:
        raise AdamasError(f"its {columns:,} columns are past the limit of {MAX_COLUMNS:,}.")
