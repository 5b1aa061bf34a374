import html
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from motorcade.server.report import write_report

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is installed")


def open_in_browser(page, width, profile_directory):
    """Return the observations of `browse.html`, and the console's messages."""
    url = f"{Path(__file__).with_name('browse.html').as_uri()}?{urlencode({'page': page.as_uri(), 'width': width})}"
    flags = "headless no-sandbox disable-gpu allow-file-access-from-files enable-logging=stderr dump-dom"
    flags += " virtual-time-budget=5000 disable-background-networking disable-component-update no-proxy-server"
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    result = subprocess.run(
        [*command, f"--user-data-dir={profile_directory}", url], capture_output=True, text=True, timeout=300
    )
    observed = html.unescape(re.search(r"<pre>(.*?)</pre>", result.stdout, re.DOTALL)[1])
    return json.loads(observed or "{}"), [line for line in result.stderr.splitlines() if "CONSOLE" in line]


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("fixture", ["trace_run", "sweep_directory"])
def test_the_page_works_with_no_error_and_users_text_stays_text(fixture, width, unsafe_names, request, tmp_path):
    observed, console = open_in_browser(write_report(request.getfixturevalue(fixture), figures=False), width, tmp_path)
    assert console == []
    assert observed["overflow"] == observed["resourceCount"] == 0
    assert len(observed["markCounts"]) >= 6 and all(observed["markCounts"])
    assert observed["colorCount"] > 20
    assert observed["rounds"] == ["Round 1", "Round 2", "Round 3"]
    if fixture == "trace_run":
        assert any("Training" in text for text in observed["timelineTooltips"])
        assert {text.split("\n")[0] for text in observed["timelineTooltips"]} == set(unsafe_names)
    assert "<script>" in observed["text"] and "=1+1" in observed["text"]
    assert set(unsafe_names if fixture == "trace_run" else ["v0", "hap"]) <= set(observed["tooltips"])


def test_a_script_error_reaches_the_console(road_run, tmp_path):
    (page := tmp_path / "broken.html").write_text(
        write_report(road_run, figures=False).read_text() + "<script>oops()</script>"
    )
    assert "oops is not defined" in open_in_browser(page, 1280, tmp_path / "profile")[1][0]
