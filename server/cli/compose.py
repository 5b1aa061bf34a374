"""`motorcade compose`."""

from typing import Annotated

import typer

from .options import OverridesOption, ScenarioArgument


def compose(
    source: ScenarioArgument = None,
    overrides: OverridesOption = None,
    runtime: Annotated[
        str, typer.Option(help='"hops", or "superlink" for Flower\'s stock SuperLink and SuperNodes.')
    ] = "hops",
    containers: Annotated[
        int | None, typer.Option(help="Maximum each for vehicles, RSUs and UAVs. Default: 16, or 4 SuperNodes.")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Give the vehicles' containers the NVIDIA GPUs.")] = False,
) -> None:
    """Print a Docker Compose file that runs a scenario, by default the testbed preset."""
    from ..testbed.compose import build_compose_file

    print(build_compose_file(source, overrides or [], runtime, containers, gpu), end="")
