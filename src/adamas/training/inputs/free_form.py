"""The data of a user's step, whose `x` and `y` need not match the network's inputs and outputs."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.network import Network
from adamas.training.inputs.columns import column_names, reorder_columns
from adamas.training.inputs.ragged import as_list, is_ragged
from adamas.training.objective import Objective

MAX_CLASSES = 1024
_MAX_ARRAYS_IN_A_LIST = 16  # A longer list of arrays holds the rows of one.


@dataclass(frozen=True)
class Nesting:
    """How `x` or `y` holds its arrays: as None, as one array, or in a list or a dictionary."""

    argument: str
    kind: type | None
    keys: tuple[Any, ...] = ()
    columns: tuple[tuple[str, ...], ...] = ()
    """The names of each array's columns, where it is a data frame."""

    @staticmethod
    def of(argument: str, given: Any, is_rows: bool) -> "Nesting":
        """`is_rows` says that a list of arrays holds the rows of one."""
        if given is None:
            return Nesting(argument, None)
        if isinstance(given, Mapping):
            nesting = Nesting(argument, dict, tuple(given))
        elif _is_list_of_arrays(given) and not is_rows:
            nesting = Nesting(argument, list, tuple(range(len(given))))
        else:
            nesting = Nesting(argument, np.ndarray, (None,))
        if not nesting.keys:
            raise AdamasError(f"{argument} holds no array.")
        return replace(nesting, columns=tuple(tuple(column_names(a) or ()) for a in nesting._entries(given)))

    @property
    def titles(self) -> list[str]:
        """What messages call each array."""
        return [
            self.argument if self.kind is np.ndarray else f"{self.argument}[{key!r}]" for key in self.keys
        ]

    def _entries(self, given: Any) -> list[Any]:
        return [given] if self.kind is np.ndarray else [given[key] for key in self.keys]

    def _describe(self) -> str:
        if self.kind is dict:
            return f"a dictionary of {', '.join(sorted(map(repr, self.keys)))}"
        if self.kind is list:
            return f"a list of {len(self.keys)} arrays"
        return "one array" if self.kind else "absent"

    def arrays(self, given: Any) -> list[Array]:
        """Return the contiguous arrays of another `x` or `y`, which must be nested in this way too."""
        found = Nesting.of(self.argument, given, is_rows=self.kind is np.ndarray)._describe()
        if found != self._describe():
            raise AdamasError(f"{self.argument} is {found}, but in the first rows it was {self._describe()}.")
        return [
            free_array(title, reorder_columns(title, entry, list(columns)) if columns else entry)
            for title, entry, columns in zip(self.titles, self._entries(given), self.columns, strict=True)
        ]

    def check_rows(self, arrays: Sequence[Array], rows: int) -> None:
        for title, array in zip(self.titles, arrays, strict=True):
            if len(array) != rows:
                raise AdamasError(
                    f"x has {rows} rows, but {title} has shape {array.shape}. Give each row an entry."
                )

    def nested(self, items: Sequence[Any]) -> Any:
        """Return an item for each array, nested as the user's arrays were."""
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return list(items) if self.kind is list else next(iter(items), None)


def _is_list_of_arrays(given: Any) -> bool:
    is_short = isinstance(given, list | tuple) and len(given) <= _MAX_ARRAYS_IN_A_LIST
    return is_short and all(getattr(item, "shape", ()) for item in given)


def _refuse_ragged(name: str, given: object) -> None:
    if is_ragged(as_list(given)):
        raise AdamasError(
            f"The rows of {name} differ in length, but fit with step= takes only arrays. Pad them with "
            "`x, mask = adamas.pad_to_bucket(x)`, and give the step the mask too."
        )


def free_array(name: str, given: object) -> Array:
    """Return an array whose rows may have any shape."""
    _refuse_ragged(name, given)
    array = numeric(name, given)
    if not array.ndim or 0 in array.shape[1:]:
        raise AdamasError(f"{name} must be an array with an entry for each row, but has shape {array.shape}.")
    return np.ascontiguousarray(array)


class StepObjective(Objective):
    """Stands in for the losses when a user gives the step. It has no heads, and every result is a mean."""

    def __init__(self, network: Network) -> None:
        super().__init__(replace(network, outputs=()), (), network)
        self.network = network
        self.names = self.loss_names = self.mean_names = ()
        self.nestings: tuple[Nesting, ...] = ()
        """Those of `x` and `y`, once the first rows have been seen."""

    def for_data(self, x: Any, y: Any) -> "StepObjective":
        if self.nestings:
            return self
        row_shapes = [port.value.shape[1:] for port in self.network.inputs]
        if _is_list_of_arrays(x) and all([len(row.shape)] == [*map(len, row_shapes)] for row in x):
            _refuse_ragged("x", x)
        of_x = Nesting.of(
            "x", x, is_rows=_is_list_of_arrays(x) and all([row.shape] == row_shapes for row in x)
        )
        rows = len(of_x.arrays(x)[0])
        objective = copy(self)
        objective.nestings = (
            of_x,
            Nesting.of("y", y, is_rows=_is_list_of_arrays(y) and len(y) == rows != len(y[0])),
        )
        return objective

    def with_results(self, names: tuple[str, ...]) -> "StepObjective":
        objective = copy(self)
        objective.names = objective.loss_names = objective.mean_names = names
        return objective


def free_classes(y: Sequence[Array]) -> Array | None:
    """Return the first array that has an integer or a boolean for each row, as classes to stratify by."""
    for array in y:
        if array.dtype.kind != "f" and array.size == len(array):
            return np.clip(array.reshape(-1).astype(np.int64), 0, MAX_CLASSES - 1).astype(np.int32)
    return None


def free_labels(y: Sequence[Array]) -> Array:
    """Return each row's label, for `class_weight`."""
    if len(y) != 1 or y[0].size != len(y[0]) or not np.isin(y[0], np.arange(MAX_CLASSES)).all():
        raise AdamasError(
            f"With step=, class_weight needs y to be one label for each row, from 0 to {MAX_CLASSES - 1}. "
            "Use sample_weight instead."
        )
    return y[0].reshape(-1).astype(np.int32)
