"""The container testbed: its time and memory, its pacing, a round against stock SuperNodes, and a rebuild.

    docker compose build
    python benchmarks/testbed.py [default] [pacing] [rounds] [rebuild]

Memory is what `docker stats` shows, at its highest, and beside it the part that is not the page cache.
`pacing` and `rounds` run the NumPy app of the tests on the testbed preset, with four vehicles to a container.
"""

import argparse
import csv
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import docker

ROOT = Path(__file__).resolve().parents[1]
APP_OVERRIDES = [f"modules={ROOT / 'tests' / 'apps'}", "services.toy.app=toy:app", "services.toy.model=toy:first_model"]
SMALL_TESTBED_ARGUMENTS = ["--containers=4", *(f"--set={override}" for override in APP_OVERRIDES)]


@contextmanager
def start_testbed(*arguments, **settings):
    """A running `docker compose up`, its directory and its project's name."""
    name = f"motorcade-benchmark-{secrets.token_hex(4)}"
    environment = os.environ | {f"MOTORCADE_{key.upper()}": str(value) for key, value in settings.items()}
    compose = ["docker", "compose", "--project-name", name]
    with tempfile.TemporaryDirectory() as temporary:
        (directory := Path(temporary)).chmod(0o755)
        command = [sys.executable, "-c", "from motorcade.server.cli import app; app()", "compose", *arguments]
        (directory / "compose.yml").write_bytes(subprocess.check_output(command, cwd=directory))
        try:
            with (directory / "log").open("wb") as log:
                command = [*compose, "up", "--no-build"]
                yield subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log), directory, name
        finally:
            subprocess.run([*compose, "down", "--volumes"], cwd=directory, capture_output=True)


def wait_for_run(process, directory):
    process.wait()
    if not (summaries := list(directory.glob("runs/*/summary.json"))):
        sys.exit((directory / "log").read_text())
    return summaries[0].parent


def measure_default():
    client, peaks = docker.from_env(), {}
    with start_testbed() as (process, directory, name):
        start_s = time.perf_counter()
        while process.poll() is None:
            for container in client.api.containers(filters={"label": f"com.docker.compose.project={name}"}):
                memory = client.api.stats(container["Id"], stream=False, one_shot=True)["memory_stats"]
                if parts := memory.get("stats"):
                    usage = memory["usage"] - parts["inactive_file"], parts.get("anon", parts.get("rss"))
                    host = container["Labels"]["com.docker.compose.service"]
                    peaks[host] = list(map(max, peaks.get(host, usage), usage))
            time.sleep(1)
        seconds = time.perf_counter() - start_s
        wait_for_run(process, directory)
    print(f"up, with the image built: {seconds:.0f} s (target: 180)")
    peaks.pop("setup", None)
    vehicles = sorted((peak for host, peak in peaks.items() if host.startswith("vehicle")), key=lambda p: p[1])
    rows = {
        "the largest RSU or UAV (target: 80)": max(peaks[host] for host in peaks if host[:3] in ("rsu", "uav")),
        "the smallest vehicle": vehicles[0],
        "the largest vehicle": vehicles[-1],
        "the server": peaks["server"],
        f"all {len(peaks)} (target: 4000)": list(map(sum, zip(*peaks.values(), strict=True))),
    }
    for label, (total_bytes, anonymous_bytes) in rows.items():
        print(f"{label}: {total_bytes / 1e6:.0f} MB, and {anonymous_bytes / 1e6:.0f} MB without the page cache")


def measure_pacing():
    with (
        start_testbed(*SMALL_TESTBED_ARGUMENTS, "--set=rounds=4", time_scale=6000) as (process, directory, _),
        (wait_for_run(process, directory) / "wire.csv").open() as table,
    ):
        pairs = [(float(row["paced_s"]), float(row["measured_s"])) for row in csv.DictReader(table)]
    errors = [abs(measured / paced - 1) for paced, measured in pairs if paced >= 0.2]
    print(
        f"{len(errors)} paced transfers of 0.2 s or more: off by {median(errors):.1%} at the median, "
        f"and {max(errors):.1%} at worst (target: 10%)"
    )


def measure_rounds():
    """Each is the median of the rounds after the first, from the server's log."""
    seconds = {}
    for runtime, count in (("hops", 30), ("superlink", 5)):
        arguments = *SMALL_TESTBED_ARGUMENTS, f"--runtime={runtime}", f"--set=rounds={count}"
        with start_testbed(*arguments, time_scale=0) as (process, directory, _):
            wait_for_run(process, directory)
            seconds[runtime] = median(map(float, re.findall(r"took ([\d.]+) s", (directory / "log").read_text())))
    print(
        f"a round: {seconds['hops']:.3f} s over all tiers, and {seconds['superlink']:.2f} s on SuperNodes: "
        f"{seconds['superlink'] / seconds['hops']:.0f}x (target: 50x)"
    )


def measure_rebuild():
    with tempfile.TemporaryDirectory() as temporary:
        copy, tag = Path(temporary) / "copy", f"motorcade-benchmark-{secrets.token_hex(4)}"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", "runs"))
        for changed in ("server/federation/scheduler.py", "sim/mobility/road.py"):
            with (copy / changed).open("a") as file:
                file.write(f"# {tag}\n")
            start_s = time.perf_counter()
            subprocess.run(["docker", "build", "--tag", tag, copy], check=True, capture_output=True)
            print(f"a build after a change in {changed}: {time.perf_counter() - start_s:.0f} s")
            subprocess.run(["docker", "image", "rm", tag], check=True, capture_output=True)


if __name__ == "__main__":
    parts = {"default": measure_default, "pacing": measure_pacing, "rounds": measure_rounds, "rebuild": measure_rebuild}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
