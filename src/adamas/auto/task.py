"""What the user asks to learn, and which rows to hold out. Messages name each field by its flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LearningTask:
    sources: Sequence[Any]
    """Paths, globs or tables in memory. Or folders of images, one folder of shards, or its servers."""
    target: str | None = None
    weight: str | None = None
    balance: bool = False
    drop: Sequence[str] = ()
    kind: str = "auto"
    """One of "auto", "classification" and "regression"."""
    image_size: int | None = None
    skip_unreadable: bool = False
    read_options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for `read_table`. They must read each column of `roles` as a type that suits its role."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The role of each column that should not get an inferred one: number, category, text, date or id."""

    @property
    def has_choices(self) -> bool:
        """Whether it says anything that a fitted pipeline, or a built-in data set, has settled already."""
        choices = (self.target, self.weight, self.balance, self.drop, self.image_size, self.skip_unreadable)
        return any(choices) or self.kind != "auto"

    def dropped_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the names in `drop`. A comma separates several, unless the entry is one of `columns`."""
        names = []
        for entry in self.drop:
            names += [entry] if entry in columns else [name.strip() for name in entry.split(",")]
        return names


@dataclass(frozen=True)
class Holdout:
    """The validation rows: a random share, or whole groups, or the latest rows."""

    share: float = 0.2
    group: str | None = None
    time: str | None = None


RANDOM_FIFTH = Holdout()
