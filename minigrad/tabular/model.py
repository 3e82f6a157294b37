"""`Model`: a trained network with all that it needs to answer for new rows, and its file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.autodiff.mode import using
from minigrad.autodiff.random import Streams
from minigrad.data import Encoder
from minigrad.data.text import MOST_COLUMNS, printable
from minigrad.storage.archive import read
from minigrad.tabular.network import Network
from minigrad.tabular.report import LEVEL, Report, error_of
from minigrad.tabular.uncertainty import Intervals

NOTE = "tabular"
BLOCK_INPUTS = 2**22  # how many inputs are encoded at a time
ROWS, COLUMNS = 2000, 100  # the most that are tried, to find which columns matter
Numbers = Mapping[str, np.ndarray]  # what `Encoder.read` gives


def take(numbers: Numbers, rows: np.ndarray | slice) -> Numbers:
    return {name: values[rows] for name, values in numbers.items()}


def labelled_rows(encoder: Encoder, table: Any) -> tuple[Numbers, np.ndarray]:
    """The features and targets of the rows that have a target. A class is its place among the classes, or -1."""
    (y,) = encoder.read(table, encoder.target_columns).values()
    rows = np.flatnonzero(~np.isnan(y))
    if not len(rows):
        raise ValueError(f"no row has a value for the target {encoder.targets[0]!r}")
    return take(encoder.read(table), rows), y[rows].astype(np.int64 if encoder.class_names else np.float64)


class Model:
    """What `mg.tabular.fit` and `mg.tabular.load` give. A `table` is a table, a frame, a path, or records.

    `network` is an ordinary module, which takes `encoder.inputs(table)`. `class_names` is None for a numeric `target`.
    `report` has the scores that `fit` found on held-out rows; after `load`, it is None.
    """

    def __init__(self, network: Network, encoder: Encoder, intervals: Intervals | None) -> None:
        self.network, self.encoder, self.intervals = network.eval(), encoder, intervals
        self.target, self.class_names = encoder.targets[0], encoder.class_names
        self.report: Report | None = None

    def __repr__(self) -> str:
        kind = f"one of {len(self.class_names)} classes" if self.class_names else "a number"
        used = [printable(column.name) for column in self.encoder.columns if column.kind != "left out"]
        names = ", ".join(used[:MOST_COLUMNS]) + f" and {len(used) - MOST_COLUMNS:,} more" * (len(used) > MOST_COLUMNS)
        return f"<mg.tabular.Model that predicts {self.target!r}, {kind}, from {names}>"

    @property
    def baseline(self) -> np.ndarray:
        """The answer that needs no model: training's share of each class, or its mean."""
        return self._from_outputs(self.network.output.offset.numpy()[None])[0]

    def _from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(np.float64)
        return mg.softmax(outputs).numpy() if self.class_names else outputs[:, 0]

    def _answer(self, x: np.ndarray) -> np.ndarray:
        return self._from_outputs(mg.predict(self.network, x))

    def _answers(self, numbers: Numbers) -> np.ndarray:
        """Probabilities or numbers, a block of rows at a time, since one-hot inputs can be far larger than a table."""
        count, block = len(next(iter(numbers.values()))), max(1, BLOCK_INPUTS // len(self.encoder.feature_names))
        blocks = (take(numbers, slice(start, start + block)) for start in range(0, count or 1, block))
        return np.concatenate([self._answer(self.encoder.encode(rows)) for rows in blocks])

    def predict(self, table: Any) -> np.ndarray:
        """One answer for each row, in order: the likeliest class, or a number in the target's units."""
        answers = self._answers(self.encoder.read(table))
        return self.encoder.decode(answers) if self.class_names else answers

    def predict_proba(self, table: Any) -> np.ndarray:
        """Calibrated probabilities, of shape (rows, classes), in the order of `class_names`."""
        if not self.class_names:
            raise ValueError(f"{self.target!r} is a number, which has no probabilities; call interval(table) instead")
        return self._answers(self.encoder.read(table))

    def interval(self, table: Any, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
        """A low and a high end for each row, between which about that share of the true values lie."""
        if self.intervals is None:
            raise ValueError(f"{self.target!r} is a class, which has no interval; call predict_proba(table) instead")
        low, high = self.intervals.around(self.predict(table), level)
        return low.numpy(), high.numpy()

    def evaluate(self, table: Any) -> Report:
        """The scores on those rows that have a target. They are honest only if training did not see these rows."""
        numbers, y = self._labelled(table)
        report = Report(self, y, self._answers(numbers), lambda: self._importance(numbers, y))
        if self.intervals is not None:
            low, high = (end.numpy() for end in self.intervals.around(report.answers, LEVEL))
            report["coverage"] = float(np.mean((low <= y) & (y <= high)))
        return report

    def importance(self, table: Any) -> dict[str, float]:
        """For each column, how far the log loss or RMSE rises when it is shuffled; from the largest down."""
        return self._importance(*self._labelled(table))

    def _labelled(self, table: Any) -> tuple[Numbers, np.ndarray]:
        numbers, y = labelled_rows(self.encoder, self.encoder.rows(table))
        if self.class_names and y.max() < 0:
            raise ValueError(f"no row's {self.target!r} is a class seen in training, such as {self.class_names[:5]}")
        return numbers, y

    def _importance(self, numbers: Numbers, y: np.ndarray) -> dict[str, float]:
        rows = np.random.default_rng(0).permutation(len(y))[:ROWS]
        return self._rises(self._answer, self.encoder.encode(take(numbers, rows)), y[rows])

    def _rises(self, answer: Callable[[np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """How far the error of `answer(x)` rises as each column is shuffled. Those of most weight are tried."""
        strengths, random, x = self.network.strengths(), np.random.default_rng(0), x.copy()
        usual, rises = error_of(y, answer(x)), {}
        columns = sorted(self.encoder.feature_columns, key=lambda column: -strengths[column.inputs].sum())
        for column in columns[:COLUMNS]:
            kept = x[:, column.inputs].copy()
            x[:, column.inputs] = random.permutation(kept)
            rises[column.name] = error_of(y, answer(x)) - usual
            x[:, column.inputs] = kept
        return dict(sorted(rises.items(), key=lambda item: -item[1]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one safetensors file. If that fails, a file that was at `path` stays as it was."""
        mg.save(self.network, path, encoder=self.encoder, notes=self._notes())

    def _notes(self) -> dict[str, Any]:
        return {NOTE: {"intervals": self.intervals and asdict(self.intervals)}}

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a page with a form (`.html`), or an ONNX model that takes the table's columns by name (`.onnx`)."""
        from minigrad.storage import carried
        from minigrad.tabular.onnx_file import write_onnx

        if (suffix := Path(path).suffix.lower()) == ".onnx":
            write_onnx(self, path)
        elif suffix in (".html", ".htm"):
            carried.keep(self.network, carried.parts_of(self.network, notes=self._notes()))  # for the page's download
            mg.export.web(self.network, path, encoder=self.encoder, title=f"Predict {self.target}")
        else:
            raise ValueError(f"cannot tell what to write to {path}; end its name with .onnx or .html")


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Open a file that `Model.save` or `minigrad train` wrote."""
    note = mg.storage.read_notes(path).get(NOTE)
    if note is None:
        raise ValueError(f"{path} is a model, but not one from mg.tabular or `minigrad train`; open it with mg.load")
    encoder = mg.load_encoder(path)  # which also verifies the checksum
    try:
        with using(streams=Streams(0)):  # making a layer draws weights, which must not disturb the caller's streams
            network = Network.shaped_for(read(path).tensors)
        intervals = None if encoder.class_names else Intervals(**note["intervals"])
        model = Model(network, encoder, intervals)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({type(error).__name__}: {error})") from None
    mg.load(path, into=network, device=device)
    return model
