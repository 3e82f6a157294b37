"""docs/walkthrough.md is the source of its notebook, and of its own printed figures and pictures.

After changing the page, run this file as a script, which writes all three afresh.
"""

import base64
import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[2]
PAGE, NOTEBOOK = ROOT / "docs" / "walkthrough.md", ROOT / "docs" / "walkthrough.ipynb"

# A block of Python; then what it prints, if anything; then the picture that it draws, if any.
BLOCK = re.compile(
    r"```python\n(?P<code>.*?)\n```\n"
    r"(?:\n```text\n(?P<text>.*?)\n```\n)?"
    r"(?P<link>\n!\[[^\]]*\]\((?P<image>[^)]*)\)\n)?",
    re.DOTALL,
)
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]\d+)?")

ONCE_EACH = [
    "history.plot()",
    "history.plot();",
    "figure = history.plot()\nprint('more')",
    "from IPython.display import display\ndisplay(history.plot())",
    "history.plot('saved.png')",
]

pytestmark = pytest.mark.filterwarnings("ignore:Proactor event loop:RuntimeWarning")  # from zmq, on Windows


def notebook_of(page):
    cells, start = [], 0
    for block in BLOCK.finditer(page):
        cells += [new_markdown_cell(page[start : block.start()].strip()), new_code_cell(block["code"])]
        start = block.end()
    cells = [cell for cell in [*cells, new_markdown_cell(page[start:].strip())] if cell.source]
    for place, cell in enumerate(cells):
        cell.id = f"cell-{place}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def outputs_of(notebook):
    """Run it in a kernel, in an empty folder. For each cell of code: its text, and its pictures."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        settings = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        settings |= {"IPYTHONDIR": folder, "PYTHONPATH": str(ROOT)}
        NotebookClient(notebook, timeout=300).execute(cwd=folder, env=settings)
    results = []
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        text, pictures = "", []
        for output in cell.outputs:
            if output.output_type == "stream":
                is_printed = output.name == "stdout"
                text += output.text if is_printed else "".join(re.findall(r"\w*Warning: .*\n", output.text))
            elif "image/png" in output.data:
                pictures.append(base64.b64decode(output.data["image/png"]))
            else:
                text += output.data["text/plain"]
        results.append((text.rstrip(), pictures))
    return results


@pytest.fixture(scope="module")
def page():
    return PAGE.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells += map(new_code_cell, ONCE_EACH)
    return outputs_of(notebook)


def test_the_notebook_is_made_from_the_page(page):
    assert nbformat.read(NOTEBOOK, 4) == notebook_of(page)


def test_the_page_shows_what_the_notebook_prints_and_draws(page, outputs):
    for block, (text, pictures) in zip(BLOCK.finditer(page), outputs[: -len(ONCE_EACH)], strict=True):
        shown = block["text"] or ""
        assert NUMBER.sub(" ", text).split() == NUMBER.sub(" ", shown).split()
        figures, expected = ([*map(float, NUMBER.findall(each))] for each in (text, shown))
        assert figures == pytest.approx(expected, rel=0.02, abs=0.011)  # another processor rounds in another way
        assert len(pictures) == bool(block["image"] and (PAGE.parent / block["image"]).exists())


def test_the_figures_in_the_prose_are_those_of_the_code(page):
    blocks = "\n".join(block[0] for block in BLOCK.finditer(page))
    prose = BLOCK.sub("", page).partition("## The command line")[0]
    figures = set(re.findall(r"\d+\.\d\d+", prose))
    assert figures and figures <= set(re.findall(r"\d+\.\d+", blocks))


def test_the_command_line_runs_the_same_lesson(page, cli):
    printed = cli("iris", "--epochs", 1, "--no-plots")
    losses, (on_page,) = re.findall(r"the step +([\d.]+)", printed), re.findall(r"loss +([\d.]+) -> ([\d.]+)", page)
    assert [*map(float, losses)] == pytest.approx([*map(float, on_page)], abs=2e-4)


def test_a_notebook_shows_a_plot_once(outputs):
    assert [len(pictures) for _, pictures in outputs[-len(ONCE_EACH) :]] == [1] * len(ONCE_EACH)


def write_all():
    source = PAGE.read_text(encoding="utf-8")
    nbformat.write(notebook_of(source), NOTEBOOK)
    results = iter(outputs_of(notebook_of(source)))

    def with_outputs(block):
        text, pictures = next(results)
        if block["image"]:
            (PAGE.parent / block["image"]).write_bytes(*pictures)
        return f"```python\n{block['code']}\n```\n" + f"\n```text\n{text}\n```\n" * bool(text) + (block["link"] or "")

    PAGE.write_text(BLOCK.sub(with_outputs, source), encoding="utf-8")


if __name__ == "__main__":
    write_all()
