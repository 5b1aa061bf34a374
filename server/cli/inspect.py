"""`motorcade inspect`: how a trace or a task graph was read."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ...sim.core.exceptions import InputError
from .options import OverridesOption

GRAPH_SUFFIXES = (".gv", ".dot", ".json")
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def inspect(
    file: Annotated[Path, typer.Argument(help="A trace, or a task graph (.gv, .dot, .json).")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    draw: Annotated[
        Path | None, typer.Option(help="Draw the trace and its sites' coverage in this .png, .pdf or .svg.")
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(help="Take [sites] and [mobility] from this scenario file or preset.")
    ] = None,
    overrides: OverridesOption = None,
) -> None:
    """Print a summary of a trace or task graph as it was parsed."""
    if file.suffix.lower() not in GRAPH_SUFFIXES:
        summary = _summarize_trace(file, draw, scenario, overrides or [])
    elif draw or scenario or overrides:
        raise InputError(f"{file} is a task graph; --draw, --scenario and --set are for traces")
    else:
        from ...sim.offloading.graph_files import read_graph

        graph = read_graph(str(file))
        summary = {"subtasks": graph.subtask_count, "edges": graph.edge_count}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print("\n".join(f"{key:<18}{value}" for key, value in summary.items()))


def _summarize_trace(file: Path, draw: Path | None, source: str | None, overrides: list[str]) -> dict[str, Any]:
    import numpy as np

    from ...sim.mobility.traces import TraceSettings, read_trace
    from ...sim.sites.table import SITE_TIERS, SitesSettings

    if draw and draw.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"--draw {draw}: the name must end in one of {', '.join(FIGURE_SUFFIXES)}")
    mobility = TraceSettings()
    settings = SitesSettings()
    seed = 0
    if source or overrides:
        from ..config.scenario import Scenario

        scenario = Scenario.load(source, overrides)
        mobility = scenario.mobility
        settings = scenario.sites
        seed = scenario.seed
    trace = read_trace(mobility.model_copy(update={"trace": str(file)}))
    from ...sim.sites.placement import compute_coverage_fraction, place_sites

    sites = place_sites(settings, trace, seed)
    width_m, height_m = (trace.bounds[1] - trace.bounds[0]).round(2).tolist()
    trip_start_s = trace.time_s[trace.trip_start[:-1]]
    trip_end_s = trace.time_s[trace.trip_start[1:] - 1]
    concurrent_counts = np.arange(1, len(trip_start_s) + 1) - np.searchsorted(
        np.sort(trip_end_s), np.sort(trip_start_s)
    )
    summary = {
        "form": trace.file_format,
        "units": f"degrees, projected to EPSG:{trace.utm_zone}" if trace.utm_zone else "metres",
        "vehicles": len(trace.names),
        "most_at_once": int(concurrent_counts.max()),
        "trips": len(trip_start_s),
        "samples": len(trace.time_s),
        "dropped_samples": trace.dropped_count,
        "start_s": trace.start_s,
        "duration_s": round(trace.end_s - trace.start_s, 6),
        "width_m": width_m,
        "height_m": height_m,
        "median_speed_mps": round(trace.median_speed_mps, 2),
    }
    for tier, name in enumerate(SITE_TIERS):
        tier_sites = sites.filter_rows(sites.tier == tier)
        summary[f"{name}_sites"] = len(tier_sites)
        summary[f"{name}_coverage"] = round(
            compute_coverage_fraction(trace, tier_sites.xyz[:, :2], tier_sites.radius_m), 4
        )
    if draw:
        from ..report.coverage import draw_coverage

        try:
            draw.parent.mkdir(parents=True, exist_ok=True)
            draw_coverage(trace, sites).savefig(draw, dpi=200, bbox_inches="tight")
        except OSError as error:
            raise InputError(f"--draw {draw}: {error.strerror}") from None
    return summary
