"""A run or a sweep as one page, and as a paper's figures and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..storage.schema import SWEEP_FILE


def write_report(
    folder: str | Path,
    figures: bool = True,
    *,
    targets: Mapping[str, list[float]] | None = None,
    baseline: str | None = None,
    arms: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    limits: Mapping[str, tuple[float, float]] | None = None,
) -> Path:
    """Write `report.html` from the files in the directory `folder` alone, and return its path.

    Args:
        figures: Whether to also save each figure under `figures/` and each table under `tables/`.
        targets: Levels to reach, by metric.
        baseline: The arm of a sweep that the others are compared with; by default, the first.
        arms: The arms of a sweep to include, in order; by default, all.
        labels: Names to show in place of the arms' own.
        limits: The low and high end of an axis in the saved line charts, by "rounds", "time", "energy" or metric.
    """
    from ...sim.core.exceptions import InputError
    from .html_report import write_page
    from .limits import resolve_axis_limits

    directory = Path(folder)
    if (directory / SWEEP_FILE).is_file():
        from .paired_stats import read_sweep
        from .sweep_report import build_sweep_page

        page = build_sweep_page(directory, read_sweep(directory, baseline, arms, labels), targets or {})
    elif baseline is not None or arms or labels:
        raise InputError(f"--baseline, --arm and --label name arms, but {directory} contains no sweep")
    else:
        from .run_report import build_run_page

        page = build_run_page(directory, targets or {})
    limits_by_label = resolve_axis_limits(page, limits or {})
    path = write_page(page, directory)
    if figures:
        from .publication import save_figures_and_tables

        save_figures_and_tables(page, directory, limits_by_label)
    return path
