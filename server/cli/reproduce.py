"""`motorcade reproduce`: a paper's figures, and whether its claims hold."""

import importlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ...sim.core.exceptions import InputError


class Study(StrEnum):
    offloading = "offloading"
    routes = "routes"
    mobility = "mobility"


def reproduce(
    study: Annotated[
        Study, typer.Argument(case_sensitive=False, help="offloading (Ye et al., 2023), routes or mobility.")
    ],
    out: Annotated[Path, typer.Option(help="A new or empty directory for the figures and tables.")],
    quick: Annotated[bool, typer.Option("--quick", help="Fewer seeds and points.")] = False,
    data: Annotated[
        Path | None,
        typer.Option(
            help="A directory of IDX files or an .npz file. routes then also trains under each planner, and mobility "
            "trains on it and not on the built-in digits."
        ),
    ] = None,
) -> None:
    """Reproduce a paper's figures, and test its claims."""
    if data and study == Study.offloading:
        raise InputError("--data is for `motorcade reproduce routes` and `mobility`")
    if data:
        from ..studies import routes_training

        routes_training.check_dataset(data)
    try:
        out.mkdir(parents=True, exist_ok=True)
        has_files = any(not path.name.startswith(".") for path in out.iterdir())
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None
    if has_files:
        raise InputError(f"--out {out} already holds files; choose a new or empty directory")
    module = importlib.import_module(f"..studies.{study}", __package__)
    module.reproduce(out, quick, *([data] if study == Study.mobility else []))
    if data and study == Study.routes:
        routes_training.reproduce(out, quick, data)
    print(f"Figures and tables are in {out}", file=sys.stderr)
