"""Worker processes that serve requests over standard input and output, and exit when their parent does.

`multiprocessing` would rerun the caller's script in each worker. Both its workers and loky's outlive a killed
parent.
"""

import faulthandler
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import IO, Any

from .environment import OFFLINE_ENVIRONMENT

THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
WORKER_ENVIRONMENT = OFFLINE_ENVIRONMENT | dict.fromkeys(THREAD_COUNT_VARIABLES, "1")
EXIT_TIMEOUT_S = 30
"""How long an idle worker may take to exit before it is killed."""
EmitEvent = Callable[[bytes], None]
"""Receives the progress events that precede a response."""


class WorkerExitError(Exception):
    """A worker process exited before it responded."""


class WorkerProcess:
    """Runs a module that calls `serve_requests`. It starts at the first request, and again after `WorkerExitError`."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.stopped = False
        self.busy = False
        self.child: Any = None

    def send_request(self, request: bytes, emit_event: EmitEvent = lambda event: None) -> bytes:
        """Return the worker's response to `request`, and pass each earlier event to `emit_event`."""
        self.busy = True
        if self.child is None or self.child.returncode is not None:
            self.close()
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", self.module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        if self.stopped:
            self.child.kill()
        with suppress(OSError):
            _write_frame(self.child.stdin, request, is_final=True)
        for data, is_final in _read_frames(self.child.stdout):
            if is_final:
                self.busy = False
                return data
            emit_event(data)
        exit_code = self.child.wait()
        raise WorkerExitError(
            f"its worker died with {f'signal {-exit_code}' if exit_code < 0 else f'exit code {exit_code}'}"
        )

    def stop(self) -> None:
        """Kill a busy worker. An idle one exits normally, so that an app's open files are flushed."""
        self.stopped = True
        if self.child and self.busy:
            self.child.kill()
        elif self.child:
            with suppress(OSError):
                self.child.stdin.close()

    def close(self) -> None:
        """Wait for the process to exit, and kill it after `EXIT_TIMEOUT_S`."""
        if self.child:
            with suppress(OSError), self.child:
                with suppress(subprocess.TimeoutExpired):
                    self.child.wait(EXIT_TIMEOUT_S)
                self.child.kill()


@contextmanager
def create_worker_pool(module: str, count: int) -> Iterator[tuple[list[WorkerProcess], ThreadPoolExecutor]]:
    """Yield `count` workers that run `module`, and a pool with one thread per worker to wait for responses."""
    processes = [WorkerProcess(module) for _ in range(count)]
    threads = ThreadPoolExecutor(count)
    try:
        yield processes, threads
    finally:
        for process in processes:
            process.stop()
        threads.shutdown()
        for process in processes:
            process.close()


def serve_requests(handle_request: Callable[[bytes, EmitEvent], bytes]) -> None:
    """Run the worker's loop: respond with `handle_request(request, emit_event)` until standard input closes.

    Standard output is redirected to standard error, because the pipe carries the responses.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    faulthandler.enable()
    request_pipe = os.fdopen(os.dup(0), "rb")
    response_pipe = os.fdopen(os.dup(1), "wb")
    null_fd = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_fd, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":  # an app's children would hold the pipes open, and so hide this process's death
        pipe_fds = request_pipe.fileno(), response_pipe.fileno()
        os.register_at_fork(after_in_child=lambda: [os.dup2(null_fd, fd) for fd in pipe_fds])
    requests = SimpleQueue[bytes | None]()
    busy = Event()

    def read_requests() -> None:
        """Queue the requests, and exit at end of file: the pipe closes even if the parent is killed."""
        for request, _ in _read_frames(request_pipe):
            busy.set()
            requests.put(request)
        requests.put(None)
        time.sleep(0 if busy.is_set() else EXIT_TIMEOUT_S)
        os._exit(0)

    Thread(target=read_requests, daemon=True).start()
    for request in iter(requests.get, None):
        data = handle_request(request, lambda event: _write_frame(response_pipe, event, is_final=False))
        sys.stdout.flush()
        busy.clear()
        _write_frame(response_pipe, data, is_final=True)


def _write_frame(pipe: IO[bytes], data: bytes, is_final: bool) -> None:
    pipe.writelines([b"\0%d %d\n" % (len(data), is_final), data])
    pipe.flush()


def _read_frames(pipe: IO[bytes]) -> Iterator[tuple[bytes, bool]]:
    for line in pipe:
        header = re.search(rb"\0(\d+) (\d)\n", line)  # a sitecustomize module may print first
        if header and len(data := pipe.read(int(header[1]))) == int(header[1]):
            yield data, header[2] == b"1"
