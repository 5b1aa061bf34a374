"""Errors in user code that stop a run instead of losing one update."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from .exceptions import InputError, RunError, format_user_error

OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED|ResourceExhaustedError"
)
"""Matches "type: message". Torch raises a plain RuntimeError from its CPU and MPS allocators and from cuBLAS."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or an exception that led to it, is a failed allocation."""
    pending = [error]
    visited = set()
    while pending:
        if id(error := pending.pop()) in visited:
            continue
        visited.add(id(error))
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"):
            return True
        pending += filter(None, (error.__cause__, error.__context__, *getattr(error, "exceptions", ())))
    return False


def raise_if_fatal(error: BaseException, source: str) -> None:
    """Raise `RunError` if `error` is an exit request or a failed allocation. `source` names the code that raised it.

    Counting a failed allocation as a lost update would make the results depend on the host's free memory.
    """
    if isinstance(error, SystemExit):
        raise RunError(f"{source} called sys.exit, so the run is incomplete: {format_user_error(error)}") from error
    if is_out_of_memory(error):
        raise RunError(
            f"{source} ran out of memory: {format_user_error(error)}. "
            "Free some memory or use fewer workers, then pass --resume."
        ) from error


@contextmanager
def stop_on_fatal_error(source: str = "a strategy, app or other plug-in") -> Iterator[None]:
    """Convert the errors of `raise_if_fatal` to `RunError`, and let all others pass."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise_if_fatal(error, source)
        raise
