"""Arguments that several commands share."""

from typing import Annotated

import typer

ScenarioArgument = Annotated[
    str | None,
    typer.Argument(metavar="[SCENARIO]", help="A TOML file, or a preset: corridor, testbed, fdto, air-ground."),
]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key. The value is TOML, or else a bare string."),
]
