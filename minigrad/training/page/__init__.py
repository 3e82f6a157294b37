"""Self-contained HTML pages, put together from the files in this folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

FOLDER = Path(__file__).parent


def render(template: Path, scripts: Sequence[Path], data: Any) -> str:
    """Fill in a template: `$style` with page.css, `$scripts` with charts.js and `scripts`, and `$data` with JSON."""
    return Template(template.read_text("utf-8")).substitute(
        style=(FOLDER / "page.css").read_text("utf-8"),
        scripts="\n".join(path.read_text("utf-8") for path in (FOLDER / "charts.js", *scripts)),
        data=json.dumps(data, allow_nan=False).replace("<", "\\u003c"),  # so that no text can close the element
    )
