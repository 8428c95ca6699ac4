"""Binding a data frame's columns by name, for a model that was trained on frames with no pipeline."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adamas.data.preprocessing import Preprocessing
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.nn.network import Network, Port

_MOST_LISTED = 8


def with_columns(network: Network, preprocessing: Preprocessing, x: Any, y: Any) -> Preprocessing:
    """The legend with the column names of any frames in x and y. Names that it has already stay."""
    if preprocessing.record is not None or (type(x) is np.ndarray and type(y) is np.ndarray):
        return preprocessing
    found = {
        "inputs": _names_by_port(x, network.inputs, least=1) | preprocessing.columns.get("inputs", {}),
        "outputs": _names_by_port(y, network.outputs, least=2) | preprocessing.columns.get("outputs", {}),
    }
    columns = {side: names for side, names in found.items() if names}
    return preprocessing if columns == preprocessing.columns else replace(preprocessing, columns=columns)


def bound_inputs(network: Network, preprocessing: Preprocessing, x: Any) -> Any:
    """x, with each frame's columns in the order that training had. Arrays stay as they are."""
    # Models with a pipeline of format 1 predict as they always have.
    if (
        preprocessing.record is not None
        and type(x) is not np.ndarray
        and preprocessing.record.get("version") != 1
    ):
        refuse_unnamed_values(x)
    return _bound("x", x, network.inputs, preprocessing.columns.get("inputs", {}))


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
    """For a model with a pipeline, a row of a pandas frame is the dictionary of its cells."""
    pandas = preprocessing.record and sys.modules.get("pandas")
    is_row = pandas and isinstance(x, pandas.Series) and all(isinstance(name, str) for name in x.index)
    return (
        {name: None if value is pandas.NA else value for name, value in x.items()} if pandas and is_row else x
    )


def bound(network: Network, preprocessing: Preprocessing, x: Any, y: Any) -> tuple[Any, Any]:
    """The same for inputs and targets."""
    targets = _bound("y", y, network.outputs, preprocessing.columns.get("outputs", {}))
    return bound_inputs(network, preprocessing, x), targets


def places_of(title: str, trained: Sequence[str], given: Sequence[str]) -> list[int] | None:
    """Where each of the `trained` columns is among the `given` ones, or None to take them as they stand."""
    places = {name: place for place, name in enumerate(given)}
    missing = [name for name in trained if name not in places]
    if given == trained or (_are_numbered(trained) and sorted(given) != sorted(trained)):
        return None
    if missing and _are_numbered(given):
        return None
    if missing:
        raise AdamasError(
            f"{title} lacks the column{'s' * (len(missing) > 1)} {_listed(missing)}, which the model was "
            f"trained on. It has {_listed(given)}. Rename its columns, or pass a NumPy array to take them "
            "in order."
        )
    if len(set(trained)) < len(trained) or sum(map(set(trained).__contains__, given)) > len(trained):
        raise AdamasError(
            f"The columns of {title} cannot be matched by name, since a name occurs twice. Pass a NumPy "
            "array to take them in order."
        )
    return [places[name] for name in trained]


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the names that pandas, Polars or a CSV reader gives to columns that have none."""
    patterns = (("", 0), ("column_", 0), ("column_", 1))
    return any(all(name == f"{stem}{n}" for n, name in enumerate(names, first)) for stem, first in patterns)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    return ", ".join(repr(name[:60]) for name in names[:_MOST_LISTED]) + more


def _names_of(given: Any) -> list[str] | None:
    """A frame's column names, or None if it is not a frame."""
    if not hasattr(given, "__array__") or not is_table(given):
        return None
    is_arrow = hasattr(type(given), "column_names")
    return [str(name) for name in (given.column_names if is_arrow else given.columns)]


def _for_each_port(given: Any, ports: Sequence[Port], change: Callable[[str, Any], Any]) -> Any:
    """Anything that does not fit the ports is left for the checks of arrays to explain."""
    if isinstance(given, Mapping):
        return {name: change(name, own) for name, own in given.items()}
    if not isinstance(given, list | tuple):
        return change(ports[0].name, given) if len(ports) == 1 else given
    if len(ports) == 1:  # A list is the rows: a frame for each sequence, or a series for each row.
        may_have_names = given and type(given[0]) is not np.ndarray and hasattr(given[0], "__array__")
        return [change(ports[0].name, own) for own in given] if may_have_names else given
    if len(given) != len(ports):
        return given
    return [change(port.name, own) for port, own in zip(ports, given, strict=True)]


def _names_by_port(given: Any, ports: Sequence[Port], least: int) -> dict[str, list[str]]:
    """Columns that are the steps of a sequence of any length get no names, as their number may change."""
    found: dict[str, list[str]] = {}
    shapes = {port.name: port.value.shape[1:] or (1,) for port in ports}

    def note(port: str, own: Any) -> None:
        names = _names_of(own) or []
        if port not in found and len(names) >= least and len(names) in shapes.get(port, ()):
            found[port] = names

    _for_each_port(given, ports, note)
    return found


def _bound(title: str, given: Any, ports: Sequence[Port], trained: Mapping[str, list[str]]) -> Any:
    if not trained or type(given) is np.ndarray:
        return given

    def bind(port: str, own: Any) -> Any:
        if port not in trained:
            return own
        return _in_order(title if len(ports) == 1 else f"{title}[{port!r}]", own, trained[port])

    return _for_each_port(given, ports, bind)


def _in_order(title: str, given: Any, trained: list[str]) -> Any:
    pandas = sys.modules.get("pandas")
    is_row = pandas and isinstance(given, pandas.Series) and len(trained) > 1
    names = [str(name) for name in given.index] if is_row else _names_of(given)
    if names is None or (places := places_of(title, trained, names)) is None:
        return given
    if pandas and isinstance(given, pandas.Series | pandas.DataFrame):
        return given.take(places, axis=given.ndim - 1)
    return given.select(places) if hasattr(type(given), "column_names") else given[:, places]
