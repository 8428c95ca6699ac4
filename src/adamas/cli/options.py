"""Flags that several commands have."""

from typing import Annotated

import typer


def _of_tables(text: str, *spellings: str, least: int | None = None) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        *spellings, help=text, min=least, rich_help_panel="What to learn"
    )
    return option


Target = Annotated[str | None, _of_tables("The column to predict.")]
WeightSpec = Annotated[str | None, _of_tables("The column with each row's weight.")]
Balance = Annotated[bool, _of_tables("Give each class the same total weight.", "--balance")]
Drop = Annotated[list[str] | None, _of_tables("A column that the network must not see. May be repeated.")]
Kind = Annotated[str, _of_tables("classification, regression, or auto to tell by the target.")]
ImageSize = Annotated[
    int | None, _of_tables("Crop images to squares of this side. Else at most 64 pixels.", least=1)
]
SkipUnreadable = Annotated[bool, _of_tables("Go on without images that cannot be read.", "--skip-unreadable")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Let an output replace a file of another kind, or another run.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, opencl, or one such as cuda:1.")]
