"""Runs a command until standard input closes, then kills its process tree and removes a directory.

The input closes however the parent ends, SIGKILL included. Usage: supervisor DIRECTORY COMMAND...
"""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil

EXIT_MARKER = "exited"
"""The file that appears in DIRECTORY once COMMAND has exited."""

if __name__ == "__main__":
    command = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL)
    exit_marker = Path(sys.argv[1]) / EXIT_MARKER
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    input_reader = Thread(target=sys.stdin.read)
    input_reader.start()
    while input_reader.is_alive():
        if command.poll() is not None:
            exit_marker.touch()
        input_reader.join(0.1)
    descendants: set[psutil.Process] = set()
    while new_descendants := set(psutil.Process().children(recursive=True)) - descendants:
        descendants |= new_descendants
        for process in new_descendants:
            with suppress(psutil.Error):
                process.suspend()  # first, so that none starts another or orphans one
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, timeout=3)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
