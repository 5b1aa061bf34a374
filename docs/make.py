"""Writes scenario.md from the settings classes."""

from pathlib import Path

from motorcade.server.config.reference import format_key_reference

INTRODUCTION = """# The scenario

A scenario is a TOML file or the name of a [preset](round.md#presets). A file names only what differs from the
default, or from its `preset = "NAME"`, and its paths are relative to itself. `--set KEY=VALUE` changes a key; the
value is TOML, or else a bare string, and a path is relative to the working folder. Keys may be in any letter case. A
file may be up to 4 MB, nested 16 deep. `motorcade init [PRESET]` prints a whole scenario.

A file or `--set` that names a service replaces the preset's. `python docs/make.py` writes this page.
"""

if __name__ == "__main__":
    Path(__file__).with_name("scenario.md").write_text(INTRODUCTION + format_key_reference(), encoding="utf-8")
