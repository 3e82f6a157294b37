"""Self-contained HTML pages, put together from the files in this folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

FOLDER = Path(__file__).parent


def render(title: str, body: Path, parts: Sequence[Path], data: Any) -> str:
    """A page with this body, with frame.css, charts.js and the `parts`, and with the data as JSON.

    The title is markup of our own; a user's title goes in the data.
    """

    def joined(suffix: str) -> str:
        paths = (FOLDER / "frame.css", FOLDER / "charts.js", *parts)
        return "\n".join(path.read_text("utf-8") for path in paths if path.suffix == suffix)

    return Template((FOLDER / "frame.html").read_text("utf-8")).substitute(
        title=title,
        body=body.read_text("utf-8"),
        style=joined(".css"),
        scripts=joined(".js"),
        data=json.dumps(data, allow_nan=False).replace("<", "\\u003c"),  # so that no text can close the element
    )
