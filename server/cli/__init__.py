"""The command line. A command loads its libraries when it runs, so that `--help` is quick."""

import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ...sim.core.exceptions import InputError, RunError
from ...sim.core.failures import stop_on_fatal_error

COMMAND_NAMES = ("run", "init", "inspect", "plan", "sweep", "report", "reproduce", "compose")
typer.core.HAS_RICH = False  # else Typer escapes its plain help for Rich, and prints "\[default: 5]"


class ErrorReportingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with stop_on_fatal_error():
                return super().invoke(ctx)
        except (InputError, RunError) as error:
            print(error, file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
        except KeyboardInterrupt as interrupt:
            print(*getattr(interrupt, "__notes__", []), sep="\n", file=sys.stderr)
            raise


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"motorcade {version('motorcade')}, on Flower {version('flwr')}")
        raise typer.Exit


app = typer.Typer(
    cls=ErrorReportingGroup,
    help="Federated learning over moving vehicles, on Flower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for name in COMMAND_NAMES:
    app.command(name)(getattr(importlib.import_module(f".{name}", __package__), name))
