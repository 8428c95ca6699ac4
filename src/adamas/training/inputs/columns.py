"""Matching a data frame's columns by name, for a model that was trained on frames with no pipeline.

A fit learns the names of the columns that it is given. Later calls bind a frame: they put its columns in the
order that the fit had.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from adamas.data.preprocessing import Preprocessing
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.nn.network import Network, Port

_MAX_NAMES_LISTED = 8


def learn_columns(network: Network, preprocessing: Preprocessing, x: Any, y: Any) -> Preprocessing:
    """Add the column names of any frames in `x` and `y`. Names that were learned earlier stay."""
    if preprocessing.record is not None or (type(x) is np.ndarray and type(y) is np.ndarray):
        return preprocessing
    known = preprocessing.columns
    sides = {
        "inputs": _names_by_port(x, network.inputs, min_columns=1) | known.get("inputs", {}),
        "outputs": _names_by_port(y, network.outputs, min_columns=2) | known.get("outputs", {}),
    }
    columns = {side: names for side, names in sides.items() if names}
    return preprocessing if columns == known else replace(preprocessing, columns=columns)


def bind_inputs(network: Network, preprocessing: Preprocessing, x: Any) -> Any:
    """Return `x` with each frame's columns in the order that training had. Arrays stay as they are."""
    if type(x) is np.ndarray:
        return x
    # A model with a pipeline of format 1 takes a list of numbers for transformed inputs.
    if preprocessing.record is not None and preprocessing.record.get("version") != 1:
        refuse_unnamed_values(x)
    if preprocessing.needs_pipeline:
        _map_ports(x, network.inputs, lambda _, entry: is_table(entry) and refuse_table_without_pipeline())
    return _bind("x", x, network.inputs, preprocessing.columns.get("inputs", {}))


def bind_batch(network: Network, preprocessing: Preprocessing, x: Any, y: Any) -> tuple[Any, Any]:
    """Bind the frames in both the inputs and the targets."""
    targets = _bind("y", y, network.outputs, preprocessing.columns.get("outputs", {}))
    return bind_inputs(network, preprocessing, x), targets


def refuse_table_without_pipeline() -> NoReturn:
    raise AdamasError(
        "This model has no pipeline, but shares its first weights with a model that has one, so a raw table "
        "would give wrong answers. Pass the inputs that other.pipeline.arrays(table) makes, or take a part "
        "with other.submodel(name), which keeps the pipeline. If the columns are transformed already, pass "
        "them as a NumPy array."
    )


def refuse_unnamed_values(x: Any) -> None:
    """Raise for a list or a series of numbers, which would skip the pipeline even if they are raw."""
    first = x
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, int | float | np.number) or type(first).__name__ == "Series":
        raise AdamasError(
            f"This model has a pipeline, and a {type(x).__name__} of numbers may be raw or transformed. "
            'Give raw values by column, as in {"speed": 3.5}, or transformed ones as a NumPy array.'
        )


def as_raw_row(x: Any, preprocessing: Preprocessing) -> Any:
    """For a model with a pipeline, turn a row of a pandas frame into a dictionary. Leave anything else."""
    pandas = sys.modules.get("pandas")
    if not preprocessing.record or not pandas or not isinstance(x, pandas.Series):
        return x
    if not all(isinstance(name, str) for name in x.index):
        return x
    return {name: None if value is pandas.NA else value for name, value in x.items()}


def column_positions(title: str, trained: Sequence[str], given: Sequence[str]) -> list[int] | None:
    """Return the position of each `trained` column among the `given` ones, or None to take them in order."""
    positions = {name: position for position, name in enumerate(given)}
    missing = [name for name in trained if name not in positions]
    if given == trained or (_are_default_names(trained) and sorted(given) != sorted(trained)):
        return None
    if missing and _are_default_names(given):
        return None
    if missing:
        noun = "columns" if len(missing) > 1 else "column"
        raise AdamasError(
            f"{title} lacks the {noun} {_listed(missing)}, which the model was trained on. "
            f"It has {_listed(given)}. Rename its columns, or pass a NumPy array to take them in order."
        )
    distinct = set(trained)
    if len(distinct) < len(trained) or sum(name in distinct for name in given) > len(trained):
        raise AdamasError(
            f"The columns of {title} cannot be matched by name, since a name occurs twice. Pass a NumPy "
            "array to take them in order."
        )
    return [positions[name] for name in trained]


def _are_default_names(names: Sequence[str]) -> bool:
    """Return whether these are the names that pandas, Polars or a CSV reader gives to unnamed columns."""
    return any(
        all(name == f"{prefix}{number}" for number, name in enumerate(names, first))
        for prefix, first in (("", 0), ("column_", 0), ("column_", 1))
    )


def _listed(names: Sequence[str]) -> str:
    text = ", ".join(repr(name[:60]) for name in names[:_MAX_NAMES_LISTED])
    more = len(names) - _MAX_NAMES_LISTED
    return f"{text} and {more:,} more" if more > 0 else text


def _is_arrow(frame: Any) -> bool:
    return hasattr(type(frame), "column_names")


def column_names(given: Any) -> list[str] | None:
    """Return a frame's column names, or None if `given` is not a frame."""
    if not hasattr(given, "__array__") or not is_table(given):
        return None
    return [str(name) for name in (given.column_names if _is_arrow(given) else given.columns)]


def _map_ports(given: Any, ports: Sequence[Port], function: Callable[[str, Any], Any]) -> Any:
    """Apply `function(port_name, entry)` to each port's entry. Later checks explain what does not match."""
    if isinstance(given, Mapping):
        return {name: function(name, entry) for name, entry in given.items()}
    if not isinstance(given, list | tuple):
        return function(ports[0].name, given) if len(ports) == 1 else given
    if len(ports) == 1:  # The list holds the rows: a frame for each sequence, or a series for each row.
        may_have_names = given and type(given[0]) is not np.ndarray and hasattr(given[0], "__array__")
        return [function(ports[0].name, row) for row in given] if may_have_names else given
    if len(given) != len(ports):
        return given
    return [function(port.name, entry) for port, entry in zip(ports, given, strict=True)]


def _names_by_port(given: Any, ports: Sequence[Port], min_columns: int) -> dict[str, list[str]]:
    """Return the column names of each port's frame.

    Columns that are the steps of a sequence of any length are left out, since their number may change.
    """
    names_by_port: dict[str, list[str]] = {}
    row_shapes = {port.name: port.value.shape[1:] or (1,) for port in ports}

    def record(port_name: str, entry: Any) -> None:
        names = column_names(entry) or []
        if len(names) >= min_columns and len(names) in row_shapes.get(port_name, ()):
            names_by_port.setdefault(port_name, names)

    _map_ports(given, ports, record)
    return names_by_port


def _bind(argument: str, given: Any, ports: Sequence[Port], trained: Mapping[str, list[str]]) -> Any:
    if not trained or type(given) is np.ndarray:
        return given

    def bind_entry(port_name: str, entry: Any) -> Any:
        if port_name not in trained:
            return entry
        title = argument if len(ports) == 1 else f"{argument}[{port_name!r}]"
        return reorder_columns(title, entry, trained[port_name])

    return _map_ports(given, ports, bind_entry)


def reorder_columns(title: str, given: Any, trained: list[str]) -> Any:
    pandas = sys.modules.get("pandas")
    is_row = pandas and isinstance(given, pandas.Series) and len(trained) > 1
    names = [str(name) for name in given.index] if is_row else column_names(given)
    positions = None if names is None else column_positions(title, trained, names)
    if positions is None:
        return given
    if pandas and isinstance(given, pandas.Series | pandas.DataFrame):
        return given.take(positions, axis=given.ndim - 1)
    return given.select(positions) if _is_arrow(given) else given[:, positions]
