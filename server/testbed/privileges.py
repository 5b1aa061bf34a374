"""The steps that run as root. A compose file cannot know the user's id, so it is read from the mounted directory."""

import os
from pathlib import Path

from .placement import NOBODY_UID, SERVER_HOST

RUNS_DIRECTORY = Path("runs")


def assign_file_ownership(keys_directory: Path) -> None:
    """Give each host its keys, and the user the `runs` directory, which Docker makes as root if it is missing."""
    user, group = _get_project_owner()
    if RUNS_DIRECTORY.stat().st_uid == 0:
        os.chown(RUNS_DIRECTORY, user, group)
        if user == NOBODY_UID:
            RUNS_DIRECTORY.chmod(RUNS_DIRECTORY.stat().st_mode | 0o070)
    for directory in keys_directory.iterdir():
        for path in (*directory.iterdir(), directory):  # a host starts as soon as it can read its directory
            os.chown(path, user if directory.name == SERVER_HOST else NOBODY_UID, NOBODY_UID)


def drop_privileges() -> None:
    """Leave root permanently before the server reads anything, so that the user owns what it writes."""
    if os.getuid() == 0:
        user, group = _get_project_owner()
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)
        os.umask(0o002 if user == NOBODY_UID else 0o022)


def _get_project_owner() -> tuple[int, int]:
    """Return a uid and gid. Rootless Docker and Docker Desktop show the user's files as root's, so use `nobody`."""
    status = Path().stat()
    return status.st_uid or NOBODY_UID, status.st_gid
