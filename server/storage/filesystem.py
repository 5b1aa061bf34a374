"""Atomic file writes, and exclusive locks on output directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from ...sim.core.exceptions import InputError, RunError

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"


def list_directory(output_directory: Path, first_file: str) -> set[str]:
    """Return the names in `output_directory`, ignoring what a crash leaves before `first_file` is complete."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--out {output_directory}: the path is a file, not a directory")
    return {file.name for file in output_directory.glob("*")} - {LOCK_FILE, first_file + PARTIAL_SUFFIX, ".DS_Store"}


@contextmanager
def lock_directory(output_directory: Path, writer: str, advice: str) -> Iterator[None]:
    """Create `output_directory` and lock it. The operating system releases the lock if this process dies.

    Error messages name the other `writer` ("run" or "sweep"), and end with `advice` on how to resume.
    """
    lock = FileLock(output_directory / LOCK_FILE, timeout=0)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"--out {output_directory}: another {writer} is writing to it") from None
    except OSError as error:
        raise InputError(f"--out {output_directory}: {error.strerror}") from None
    try:
        yield
    except OSError as error:
        raise RunError(f"{output_directory}: {error.strerror or error}; {advice}") from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"{output_directory}: stopped; {advice}")
        raise
    finally:
        lock.release()


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to `path`, so that a crash leaves either the old contents or the new."""
    with open_atomically(path) as file:
        file.write(data)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an error."""
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
