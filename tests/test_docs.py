"""Every ```python block of the README and the docs runs: a page's blocks in order, as one script in an empty folder."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


def script_of(page):
    """The page's Python, each line at its own line number, so that a traceback points into the page."""
    lines = []
    for token in MarkdownIt().parse(page):
        if token.type == "fence" and token.info.strip() == "python":
            lines += [""] * (token.map[0] + 1 - len(lines)) + token.content.splitlines()
    return "\n".join(lines)


def test_only_python_blocks_are_taken_and_keep_their_line_numbers():
    page = "```python\na = 1\n```\n```py\nfragment\n```\n- item\n" + textwrap.indent("```python\nb = a\n```", "  ")
    assert script_of(page).splitlines() == ["", "a = 1", "", "", "", "", "", "", "b = a"]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs" / "walkthrough.md")  # tests/examples/test_walkthrough.py runs it as a notebook
SCRIPTS = {page.stem: script for page in PAGES if (script := script_of(page.read_text(encoding="utf-8")))}


@pytest.mark.parametrize("page", SCRIPTS)
def test_page_runs(page, tmp_path, tmp_path_factory):
    if "import torch" in SCRIPTS[page] and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch; the nox session `oracle` runs it")
    script = tmp_path_factory.mktemp("script") / f"{page}_page.py"
    script.write_text(SCRIPTS[page], encoding="utf-8")
    environment = {**os.environ, "MPLBACKEND": "Agg"}
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
