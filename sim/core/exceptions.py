"""The two exceptions that users see, and the formatting of error messages."""

import difflib
import importlib
import os
import traceback
from collections.abc import Iterable
from pathlib import Path

SUBPACKAGES = ("sim", "hierarchy", "client", "server")
INTERNAL_PATH_PREFIXES = (
    "<",
    importlib.__file__,
    *(f"{Path(__file__).parents[2] / name}{os.sep}" for name in SUBPACKAGES),
)
"""Traceback frames in these files are not the user's code."""


class InputError(ValueError):
    """Invalid user input. The message says what is wrong, where, and what would be valid."""


class RunError(RuntimeError):
    """A run cannot continue, for a reason that validation could not detect before it started."""


def format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def format_user_error(error: BaseException) -> str:
    """Format `error` with the file and line of its deepest frame in user code, or else in a library."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(INTERNAL_PATH_PREFIXES)
    ]
    user_frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return format_error(error)[:1000] + "".join(
        f" ({Path(frame.filename).name}:{frame.lineno})" for frame in user_frames[-1:]
    )


def format_unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message that `name` is not a `known` name of this `kind`, with the closest match if any."""
    by_lowercase = {choice.lower(): choice for choice in known}
    if matches := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        return f'no {kind} "{name}"; did you mean "{by_lowercase[matches[0]]}"?'
    return f'no {kind} "{name}"; choose from {", ".join(by_lowercase.values())}'
