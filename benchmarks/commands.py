"""Every command after a fresh installation: from a wheel, and from a git URL, in a new environment outside the checkout.

    python benchmarks/commands.py [--offline PROGRAM]

It installs the last commit. The working directory contains a `client.py`, `server.py` and `sim.py` that must not be loaded.
"Cold" is with no kernel compiled, and "warm" is the same command again. PROGRAM runs a command with no network.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import HERE
from traces import write_trace

from motorcade.server.storage.export import print_table

COMMANDS = [
    "--help",
    "init",
    "inspect fcd.xml",
    "plan air-ground --seeds 2",
    "compose",
    "run --out out",
    "run --set mobility.trace=fcd.xml --set vehicles.task_share=0.02 --set rounds=3 --out out",
    "run --set services.digits.app=classify --out out",
    "run own_app.toml --out out",
    "sweep own_app.toml --vary links.codec=float32,int8 --seeds 2 --out out",
    "report out",
]
FLOWER_COMMAND = "run own_app.toml --engine flower --out out"


def run_uv(*arguments):
    subprocess.run([shutil.which("uv", path=Path(sys.executable).parent) or "uv", "--quiet", *arguments], check=True)


def install(environment, requirement):
    run_uv("venv", "--python", sys.executable, environment)
    run_uv("pip", "install", "--compile-bytecode", "--python", environment, requirement)


def run_command(environment, command, cache_directory, check=True):
    if "--out" in command:
        shutil.rmtree("out", ignore_errors=True)
    arguments = [*options.offline, environment / "bin" / "motorcade", *command.split()]
    variables = {"PATH": os.environ["PATH"], "NUMBA_CACHE_DIR": cache_directory}
    start_s = time.perf_counter()
    result = subprocess.run(arguments, env=variables, capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return time.perf_counter() - start_s if check else result


def time_command(source, environment, command):
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_s, warm_s = (run_command(environment, command, cache_directory) for _ in range(2))
    return {"installed from": source, "motorcade": command, "cold_s": cold_s, "warm_s": warm_s}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--offline", nargs=1, default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        subprocess.run(["git", "clone", "--quiet", HERE.parent, root / "source"], check=True)
        run_uv("build", "--wheel", "--out-dir", root, root / "source")
        install(root / "wheel", next(root.glob("*.whl")))
        install(root / "git", f"motorcade[simulation] @ git+{(root / 'source').as_uri()}")
        os.chdir(shutil.copytree(root / "source" / "examples", root / "study"))
        shutil.rmtree(root / "source")
        for name in ("client", "server", "sim", "hierarchy", "messages"):
            Path(f"{name}.py").write_text(f"raise SystemExit('the user\\'s {name}.py was loaded')")
        write_trace(Path("fcd.xml"), 100_000)
        rejected = run_command(root / "wheel", FLOWER_COMMAND, directory, check=False)
        assert rejected.returncode == 2 and "motorcade[simulation]" in rejected.stderr, rejected.stderr
        rows = [time_command("a wheel", root / "wheel", command) for command in COMMANDS]
        rows += [
            time_command("git", root / "git", command)
            for command in ("compose", "run own_app.toml --out out", FLOWER_COMMAND)
        ]
        os.chdir(HERE)
    print_table(rows)
