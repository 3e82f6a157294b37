"""How much of the walkthrough's result is luck: the same training from many seeds."""

from collections import Counter
from typing import Annotated

import typer

import minigrad as mg
from examples.common import Device, new_app, print_table, run, say
from examples.iris import lesson
from examples.iris.flowers import TEST_FILE, TRAIN_FILE, read_flowers

app = new_app()


@app.command()
def main(seeds: Annotated[int, typer.Option(min=1, help="How many, from 0.")] = 100, device: Device = "cpu") -> None:
    """Count the seeds that reach each test score."""
    (x, y), test = read_flowers(TRAIN_FILE), read_flowers(TEST_FILE)
    scores: Counter[int] = Counter()
    for seed in range(seeds):
        mg.seed(seed)
        model = lesson.build_model().to(device)
        optimizer = mg.optim.SGD(model.parameters(), lr=lesson.LEARNING_RATE)
        mg.fit(model, x, y, loss=mg.losses.cross_entropy, optimizer=optimizer, epochs=lesson.EPOCHS, verbose=False)
        scores[(mg.predict(model, test.measurements).argmax(axis=1) == test.labels).sum()] += 1
    print_table(["test flowers right", "seeds"], sorted(scores.items(), reverse=True))
    say(f"{scores[29] + scores[30]} of {seeds} seeds get at least 29 of the 30 right.")


if __name__ == "__main__":
    run(app)
