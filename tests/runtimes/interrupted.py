"""`--engine flower`, interrupted by Ctrl-C and then resumed. Prints the exit codes and the leaked processes."""

import json
import os
import signal
import subprocess

import psutil


def find_leaked_processes():
    """The run's processes inherit this working directory, even after their parents exit."""
    current = psutil.Process()
    ancestor_pids = {process.pid for process in psutil.Process().parents()} | {os.getpid()}
    others = (process for process in psutil.process_iter(["cwd", "cmdline"]) if process.pid not in ancestor_pids)
    return [process.info["cmdline"] for process in others if process.info["cwd"] == current.cwd()]


command = ["motorcade", "run", "city.toml", "--engine", "flower", "--out", "ray", "--resume", "--workers"]
signal.signal(signal.SIGINT, signal.default_int_handler)
with subprocess.Popen([*command, "2"], stderr=subprocess.PIPE, text=True, start_new_session=True) as first_run:
    for line in first_run.stderr:
        print(line, end="")
        if line.startswith("round 2/"):
            os.killpg(first_run.pid, signal.SIGINT)
leaked = [find_leaked_processes()]
second_run = subprocess.run([*command, "1"], stderr=subprocess.PIPE, text=True)
print(second_run.stderr)
resumed_at = int(second_run.stderr.split()[1].split("/")[0])
print(
    json.dumps(
        {
            "codes": [first_run.returncode, second_run.returncode],
            "leaked": [*leaked, find_leaked_processes()],
            "resumed_at": resumed_at,
        }
    )
)
