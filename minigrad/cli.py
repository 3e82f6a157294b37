"""The command line."""

import codecs
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import minigrad as mg
from minigrad.backends import DeviceError, device_names, get_backend

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

File = Annotated[str, Argument(metavar="FILE", help="A table: CSV or other text, Excel, JSON or Parquet; or its URL.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `train` wrote.")]
Device = Annotated[str, Option(help="cpu, gpu, auto, or another that `devices` lists.")]

#: The options of `read_table`, for every command that reads a table.
READING = {
    "separator": Annotated[str | None, Option(help="The character between fields, if it is not found.")],
    "header": Annotated[bool | None, Option(help="Whether the first row holds the names, if that is not found.")],
    "decimal": Annotated[Literal[".", ","] | None, Option(help="The decimal mark of numbers like 1,234.")],
    "missing": Annotated[list[str] | None, Option(metavar="CELL", help="A cell that means a gap. May be repeated.")],
    "text": Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to keep as text. May be repeated.")],
    "skip_lines": Annotated[list[int] | None, Option(metavar="LINE", help="A line to leave out. May be repeated.")],
    "encoding": Annotated[str | None, Option(help="The file's encoding, such as cp1251.")],
    "sheet": Annotated[str | None, Option(help="A workbook's sheet, if not the first.")],
}
_KEYWORDS = "|".join([*READING, "exclude", "features", "categorical", "day_first", "task", "device"])
_ADVICE = re.compile(rf"""(?<=\s)({_KEYWORDS})=(?:\[((?:'[^']*'|"[^"]*"|[^\]])*)\]|('[^']*'|"[^"]*"|\w*))""")


def in_options(message: str) -> str:
    """Turn a message's advice for Python, such as `header=False`, into options: `--no-header`."""

    def option(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2] or match[3]
        if value in ("True", "False"):
            return f"--{'no-' * (value == 'False')}{name}"
        return f"--{name} {value}".strip()

    return _ADVICE.sub(option, re.sub(r"read the table with read_table\(\.\.\., (.*?)\)", r"pass \1", message))


def _say(kind: str, message: object) -> None:
    line = "".join(letter if letter.isprintable() else " " for letter in in_options(str(message)))
    print(f"{kind}: {line}", file=sys.stderr)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """A warning takes one line, and bad input ends the program with one."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            yield
        except BrokenPipeError:  # as with `| head`; typer ends quietly
            raise
        except (ValueError, OSError, DeviceError, ModuleNotFoundError, MemoryError) as error:
            file = error.filename if isinstance(error, OSError) else None
            _say("error", f"{file}: {error.args[-1]}" if file else str(error) or "out of memory")
            raise typer.Exit(1) from None


def _reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the options in `READING` in place of the command's `**reading`."""
    *own, last = inspect.signature(command).parameters.values()
    added = [inspect.Parameter(name, last.KEYWORD_ONLY, default=None, annotation=READING[name]) for name in READING]
    vars(command)["__signature__"] = inspect.Signature([*own, *added])
    return command


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_output(output: Path, *inputs: str | Path) -> None:
    """Refuse, before any work, a file that cannot be written or that must not be."""
    output = output.expanduser()
    if output.is_dir():
        raise ValueError(f"{output} is a folder; name a file to write")
    if not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
    for path in (Path(path).expanduser() for path in inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"writing {output} would replace the input {path}; choose another name")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"minigrad {mg.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Train small neural networks, fast."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
@_reads_a_table
def train(
    file: File,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Such as model.safetensors.")],
    features: Annotated[list[str] | None, Option(metavar="COLUMN", help="Use only these. May be repeated.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. May be repeated.")] = None,
    categorical: Annotated[list[str] | None, Option(metavar="COLUMN", help="Its numbers are categories.")] = None,
    task: Annotated[Literal["classification", "regression"] | None, Option(help="If it is not told right.")] = None,
    day_first: Annotated[bool | None, Option(help="Whether 01/02/2024 is in February.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    device: Device = "cpu",
    **reading: Any,
) -> None:
    """Learn to predict a column of a table, and score the model on rows that it did not see."""
    with _plain_messages():
        _check_output(output, file)
        _check_output(plots := output.expanduser().with_suffix(".report.png"), file)
        table = mg.data.read_table(file, **_given(reading))
        columns = _given({"features": features, "exclude": exclude, "categorical": categorical})
        model = mg.tabular.fit(table, target, **columns, task=task, day_first=day_first, seed=seed, device=device)
        model.save(output)
        model.report.plot(plots)
        print(f"\nWrote the model to {output}, and its plots to {plots}.")


@app.command()
@_reads_a_table
def evaluate(
    model: ModelFile,
    file: File,
    plots: Annotated[Path | None, Option(metavar="IMAGE", help="Draw the plots, as in plots.png.")] = None,
    device: Device = "cpu",
    **reading: Any,
) -> None:
    """Score a model on the rows of a table that have its target."""
    with _plain_messages():
        if plots:
            _check_output(plots, model, file)
        loaded = mg.tabular.load(model, device)
        report = loaded.evaluate(loaded.encoder.rows(file, **_given(reading)))
        print(f"Scores on {len(report.y):,} rows, which are honest only if training did not see them:\n{report}")
        if plots:
            report.plot(plots.expanduser())


@app.command()
@_reads_a_table
def predict(
    model: ModelFile,
    file: File,
    output: Annotated[Path | None, Option("--output", "-o", metavar="CSV", help="By default, print them.")] = None,
    device: Device = "cpu",
    **reading: Any,
) -> None:
    """Write each row of a table with its answer, and its probabilities or 90% interval."""
    from minigrad.tabular.answers import answer_columns, as_csv

    with _plain_messages():
        if output:
            _check_output(output, model, file)
            if output.suffix.lower() not in ("", ".csv", ".txt"):
                raise ValueError(f"the answers are written as CSV; name the file {output.with_suffix('.csv')}")
        loaded = mg.tabular.load(model, device)
        table = loaded.encoder.rows(file, **_given(reading))
        answers = answer_columns(loaded, table)
        content = as_csv(table.origin.read(text=True), answers)
        if output:  # Excel takes a file for UTF-8 only if it starts with the mark
            mg.storage.write_atomically(output, content if content.isascii() else codecs.BOM_UTF8 + content)
            print(f"Wrote the answers for {len(answers[loaded.target]):,} rows to {output}.")
        else:
            print(content.decode(), end="")


@app.command()
def export(
    model: ModelFile, output: Annotated[Path, Argument(metavar="OUT", help="A name that ends in .onnx or .html.")]
) -> None:
    """Write a model as ONNX, or as a page that predicts in a browser."""
    with _plain_messages():
        _check_output(output, model)
        mg.tabular.load(model).export(output)
        print(f"Wrote {output}.")


def _describe(device: str) -> str:
    try:
        backend = get_backend(device)
        return f"{backend.version}; {'compiles' if backend.target else 'does not compile, so runs eagerly'}"
    except DeviceError as error:
        return f"unusable: {error}"
    except Exception as error:  # a plugin's own `version` may raise anything
        return f"no version: {type(error).__name__}: {error}"


@app.command()
def devices() -> None:
    """List each backend: its version, whether it compiles and, if it is unusable, why."""
    lines = {device: _describe(device) for device in device_names()}
    lines["auto"] = f"chooses {get_backend('auto').name}"
    width = max(map(len, lines))
    for device, line in lines.items():
        print(f"{device:{width}}  {line}")
