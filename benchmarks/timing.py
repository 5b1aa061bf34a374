"""Timing of whole runs for the benchmarks. Each run is a separate process, so start-up is included."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
FASHION = "/usr/share/datasets/fashion-mnist"


@dataclass
class Timing:
    whole_s: float
    round_s: float
    """The median after the first round."""
    peak_mb: float
    """Of the first process alone."""
    summary: dict | None = None


def follow(process, lines, start_s):
    """Time a process by its lines that begin "round N"."""
    round_times_s = []
    peak = 0
    output = []
    for line in lines:
        output.append(line)
        if re.match(r"round \d+", line):
            round_times_s.append(time.perf_counter())
            try:
                peak = max(peak, _read_peak_bytes(process.pid))
            except (OSError, psutil.Error):
                continue
    if process.wait() or len(round_times_s) < 2:
        sys.exit("".join(output[-30:]))
    round_durations_s = [after - before for before, after in zip(round_times_s, round_times_s[1:], strict=False)]  # noqa: RUF007
    return Timing(time.perf_counter() - start_s, statistics.median(round_durations_s), peak / 2**20), output


def _read_peak_bytes(pid):
    if sys.platform != "linux":
        return psutil.Process(pid).memory_info().rss
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0


def command(*arguments, **options):
    start_s = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([str(value) for value in arguments], **pipes, **options) as process:
        return follow(process, process.stdout, start_s)


def motorcade(*overrides, source="corridor", flags=()):
    with tempfile.TemporaryDirectory() as out:
        set_flags = [part for value in overrides for part in ("--set", value)]
        timing, _ = command(Path(sys.executable).parent / "motorcade", "run", source, *set_flags, *flags, "--out", out)
        timing.summary = json.loads((Path(out) / "summary.json").read_text())
        timing.summary["report_mb"] = (Path(out) / "report.html").stat().st_size / 2**20
    return timing


def sized(vehicles):
    """The default road and sites, stretched to hold so many vehicles."""
    scale = max(vehicles / 150, 1)
    return f"road.vehicles={vehicles}", f"road.length_m={2000 * scale}", f"sites.hap.cap={round(32 * scale)}"


def flat(vehicles):
    """Flags for the peers' own job, in which every vehicle sends to one aggregator."""
    hap = f"sites.hap={{direct=true, radius_m=1e5, cap={vehicles}}}"
    return [f"--set={value}" for value in ("clusters.method=none", "routing.planner=c-fl", hap)]
