"""The flags that several commands have, apart from those for reading tables."""

from functools import partial
from typing import Annotated, Any

import typer


def flag(text: str, *spellings: str, **settings: Any) -> Any:
    """Return a `typer.Option` with this help text."""
    return typer.Option(*spellings, help=text, **settings)


_task_flag = partial(flag, rich_help_panel="What to learn")


Target = Annotated[str | None, _task_flag("The column to predict.")]
WeightColumn = Annotated[str | None, _task_flag("The column with each row's weight.")]
Balance = Annotated[bool, _task_flag("Give each class the same total weight.", "--balance")]
Drop = Annotated[list[str] | None, _task_flag("A column that the network must not see. May be repeated.")]
TaskKind = Annotated[str, _task_flag("classification, regression, or auto to decide from the target.")]
ImageSize = Annotated[
    int | None,
    _task_flag("Crop images to squares of this side. Default: shrink them to at most 64 pixels.", min=1),
]
SkipUnreadable = Annotated[bool, _task_flag("Leave out images that cannot be read.", "--skip-unreadable")]
Overwrite = Annotated[
    bool, flag("Let an output replace a file of another kind, or another run.", "--overwrite")
]
Device = Annotated[str, flag("auto, cpu, cuda, opencl, or a particular device such as cuda:1.")]
