"""`motorcade init`."""

from typing import Annotated

import typer


def init(preset: Annotated[str, typer.Argument(help="corridor, testbed, fdto or air-ground.")] = "corridor") -> None:
    """Print a scenario with every key, and its description."""
    from ..config.reference import format_commented_toml
    from ..config.scenario import Scenario

    print(format_commented_toml(Scenario.load(preset)), end="")
