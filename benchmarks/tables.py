"""Time and peak memory of `read_table` beside pandas: `python -m benchmarks.tables`.

Each reading runs in a process of its own, so that the peak is that reading's alone. Needs Linux or macOS.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

RSS_UNITS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def write_files(folder: Path, rows: int) -> list[Path]:
    """Write a table of eight numeric columns and two of text, in two formats; a wide one; and one of text."""
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{index}": random.normal(50, 20, rows).round(3) for index in range(7)})
    frame["count"] = random.integers(0, 1000, rows)
    frame.loc[random.random(rows) < 0.02, "x0"] = np.nan
    frame["island"] = random.choice(["Biscoe", "Dream", "Torgersen"], rows)
    frame["site"] = random.choice([f"site {index}" for index in range(200)], rows)
    frame.to_csv(folder / "table.csv", index=False, na_rep="NA")
    frame.to_json(folder / "table.jsonl", orient="records", lines=True)
    pd.DataFrame(random.normal(size=(10 + rows // 2000, 3000)).round(3)).add_prefix("x").to_csv(
        folder / "wide.csv", index=False
    )
    notes = [" ".join(words) for words in random.choice(["north", "south,", "Zürich", "a"], (10 + rows // 5, 12))]
    pd.DataFrame({"note": notes, "id": [f"n{row}" for row in range(len(notes))]}).to_csv(
        folder / "text.csv", index=False
    )
    return [folder / name for name in ("table.csv", "table.jsonl", "wide.csv", "text.csv")]


def measure(library: str, path: Path) -> tuple[float, float]:
    """Return the seconds of one reading, and the megabytes by which it raised the process's peak."""
    if library == "pandas":
        import pandas as pd

        read = pd.read_csv if path.suffix == ".csv" else partial(pd.read_json, lines=True)
    else:
        from minigrad.data import read_table as read
    first = path.with_name("first" + path.suffix)  # a first reading pays for imports
    first.write_text("a,b\n1.5,x\n" if path.suffix == ".csv" else '{"a": 1}\n')
    read(first)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    read(path)
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / RSS_UNITS_PER_MB


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(
    rows: Annotated[list[int] | None, typer.Option(help="Rows; may be repeated.")] = None, repeats: int = 3
) -> None:
    """Print a Markdown table of the median of each measure."""
    print("| rows | file | file MB | reader | seconds | peak MB |\n| --- | --- | --- | --- | --- | --- |")
    for count in rows or [150, 1_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            # A child starts with its parent's peak, so this process must stay small.
            for path in in_new_process(write_files, Path(folder), count):
                for library in ("minigrad", "pandas"):
                    runs = [in_new_process(measure, library, path) for _ in range(repeats)]
                    seconds, peak = np.median(runs, axis=0)
                    file = f"{count:,} | {path.name} | {path.stat().st_size / 1e6:.0f}"
                    print(f"| {file} | {library} | {seconds:.3f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
