"""A warning on standard error about an app call that does not return."""

import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

WARNING_PREFIX = "Warning: still waiting for "
MIN_WARNING_DELAY_S = 60.0
SLOWDOWN_FACTOR = 5
"""A call is reported once it takes this many times as long as the longest call that returned."""


class Watchdog:
    """Monitors the calls of the thread that enters it. The delay doubles after each warning about a call."""

    longest_call_s = 0.0
    """Of this process, so that an app that is always slow is reported once."""

    def __init__(self) -> None:
        self.call: tuple[str, float] | None = None
        """The description and start time of the current call."""
        self.stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._monitor_calls, args=[threading.get_ident()], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()

    @contextmanager
    def watch_call(self, description: str) -> Iterator[None]:
        start_s = time.monotonic()
        self.call = description, start_s
        try:
            yield
        finally:
            self.call = None
            Watchdog.longest_call_s = max(Watchdog.longest_call_s, time.monotonic() - start_s)

    def _monitor_calls(self, thread_id: int) -> None:
        reported_call, delay_s = None, 0.0
        while not self.stopped.wait(MIN_WARNING_DELAY_S / 10):
            if (call := self.call) is None:
                continue
            if call is not reported_call:
                delay_s = max(MIN_WARNING_DELAY_S, SLOWDOWN_FACTOR * self.longest_call_s)
            description, start_s = call
            if (elapsed_s := time.monotonic() - start_s) >= delay_s:
                message = f"{WARNING_PREFIX}{description} after {elapsed_s:.0f} s, at {_format_stack(thread_id)}"
                print(message, file=sys.stderr, flush=True)
                reported_call, delay_s = call, 2 * elapsed_s


def _format_stack(thread_id: int) -> str:
    """Return the thread's four innermost frames on one line, innermost first."""
    frames = traceback.extract_stack(sys._current_frames().get(thread_id), limit=4)
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
