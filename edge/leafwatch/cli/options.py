"""Options shared by several commands."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A settings file.")]
StationConfigOption = Annotated[
    Path, typer.Option("--config", metavar="FILE", readable=False, help="The station's settings file.")
]
RecipeOption = Annotated[int, typer.Option("--recipe", min=0, max=65535, help="The recipe number, as set by the PLC.")]
ModelsDirectoryOption = Annotated[
    Path | None, typer.Option("--models", metavar="DIR", help="Models to use instead of the starter models.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
