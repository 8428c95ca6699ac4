"""The flags that several commands have, apart from those for reading tables."""

from typing import Annotated, Any

import typer


def _task_option(text: str, *spellings: str, minimum: int | None = None) -> Any:
    return typer.Option(*spellings, help=text, min=minimum, rich_help_panel="What to learn")


Target = Annotated[str | None, _task_option("The column to predict.")]
WeightColumn = Annotated[str | None, _task_option("The column with each row's weight.")]
Balance = Annotated[bool, _task_option("Give each class the same total weight.", "--balance")]
Drop = Annotated[list[str] | None, _task_option("A column that the network must not see. May be repeated.")]
TaskKind = Annotated[str, _task_option("classification, regression, or auto to decide from the target.")]
ImageSize = Annotated[
    int | None,
    _task_option(
        "Crop images to squares of this side. By default they shrink to at most 64 pixels.", minimum=1
    ),
]
SkipUnreadable = Annotated[bool, _task_option("Leave out images that cannot be read.", "--skip-unreadable")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Let an output replace a file of another kind, or another run.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, opencl, or a particular device such as cuda:1.")]
