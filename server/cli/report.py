"""`motorcade report`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from ...sim.core.exceptions import InputError
from ..report import write_report


def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory of a run or a sweep.")],
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC=A,B", help="Thresholds for the time to a target, such as accuracy=0.8,0.9."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="ARM", help="Compare a sweep's arms with this one, not the first.")
    ] = None,
    arm: Annotated[
        list[str] | None, typer.Option("--arm", metavar="ARM", help="Include only these arms, in this order.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="ARM:LABEL", help="Show LABEL in place of an arm's name.")
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="AXIS=LOW,HIGH", help="An axis of the saved figures: rounds, time, energy or a metric."),
    ] = None,
) -> None:
    """Write report.html, with figures as PDF and tables as CSV and LaTeX."""
    targets: dict[str, list[float]] = {}
    for text in target or []:
        metric, _, values = text.rpartition("=")
        try:
            thresholds = [float(value) for value in values.split(",")]
        except ValueError:
            thresholds = [math.nan]
        if not metric or not all(map(math.isfinite, thresholds)):
            raise InputError(f'--target: "{text:.80}" is not METRIC=A,B, such as accuracy=0.8,0.9')
        targets.setdefault(metric.strip(), []).extend(thresholds)
    labels = {name: text for name, _, text in (item.rpartition(":") for item in label or [])}
    limits = dict(map(_parse_limit, limit or []))
    path = write_report(directory, targets=targets, baseline=baseline, arms=arm or (), labels=labels, limits=limits)
    print(f"Report: {path}")
    for subdirectory in ("figures", "tables"):
        if (directory / subdirectory).is_dir():
            print(f"{subdirectory.capitalize()}: {directory / subdirectory}")


def _parse_limit(text: str) -> tuple[str, tuple[float, float]]:
    axis, _, values = text.rpartition("=")
    try:
        low, high = map(float, values.split(","))
    except ValueError:
        raise InputError(f'--limit: "{text:.80}" is not AXIS=LOW,HIGH, such as accuracy=0.5,1') from None
    return axis.strip(), (low, high)
