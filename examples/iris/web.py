"""The training step of the lesson as a web page, which trains in the reader's browser."""

from pathlib import Path

import minigrad as mg
from examples.iris.flowers import MEASUREMENTS, SPECIES, Flowers


def write_page(path: Path, model: mg.nn.Module, flowers: Flowers, epochs: int, batch_size: int, lr: float) -> None:
    mg.export.web(
        model,
        flowers.measurements,
        flowers.labels,
        path,
        loss=mg.losses.cross_entropy,
        optimizer=mg.optim.SGD(model.parameters(), lr=lr),
        epochs=epochs,
        batch_size=batch_size,
        metrics=["accuracy"],
        title="Three species of iris",
        feature_names=[f"{name} (cm)" for name in MEASUREMENTS],
        target_names=["species"],
        class_names=SPECIES,
    )
