import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from motorcade.server import Scenario
from motorcade.server.cli import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Other tests run these commands, or they need minutes or other machines. `motorcade` commands are still parsed.
SKIPPED_COMMANDS = re.compile(
    r"docker|^(make|pip|ray|flwr|flower-|export|python)|--engine flower|reproduce|fcd\.xml|--seeds \d\d"
)


def read_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_shell_line(line):
    arguments = shlex.split(line, comments=True)
    if "motorcade" not in arguments or "docker" in arguments:
        if not SKIPPED_COMMANDS.search(line):
            subprocess.run(line, shell=True, check=True)
        return
    arguments, target = arguments[arguments.index("motorcade") + 1 :], None
    if ">" in arguments:
        arguments, target = arguments[: arguments.index(">")], arguments[-1]
    if SKIPPED_COMMANDS.search(line):
        typer.main.get_command(app).commands[arguments[0]].make_context(arguments[0], arguments[1:])
        return
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    if target:
        Path(target).write_text(result.stdout)


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)], ids=lambda page: page.stem)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {"__name__": "page"}
    for language, text in read_code_blocks(page):
        file_name_match = re.match(r"# ([\w/]+\.(?:py|toml))\n", text)
        if file_name_match:
            Path(file_name_match[1]).write_text(text)
        if language == "toml":
            Path("shown.toml").write_text(text)
            assert Scenario.load("shown.toml") != Scenario.load()
        elif language == "python":
            exec(text, namespace)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_shell_line(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_key_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "make.py"))
    expected = generator["INTRODUCTION"] + generator["format_key_reference"]()
    assert (ROOT / "docs" / "scenario.md").read_text(encoding="utf-8") == expected
