"""Teach a small network to tell three species of iris apart, in six steps.

Each flower comes as four measurements. The network turns them into three scores, one for each species, and
training adjusts its weights until the right species scores highest. `docs/walkthrough.md` explains each step.
"""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import minigrad as mg
from examples.common import Output, heading, log_epoch, print_confusion, print_table, say, say_how_it_ran
from examples.iris import pictures
from examples.iris.flowers import MEASUREMENTS, SPECIES, Flowers, read_flowers

HIDDEN = (10, 10)
LEARNING_RATE = 0.01
BATCH_SIZE = 32
EPOCHS = 500
SEED = 0
NEW_FLOWERS = [[5.1, 3.3, 1.7, 0.5], [5.9, 3.0, 4.2, 1.5], [6.9, 3.1, 5.4, 2.1]]


def walk_through(
    model: mg.nn.Module, train_file: Path, test_file: Path, epochs: int, batch_size: int, lr: float, output: Output
) -> None:
    training, test = read_data(train_file, test_file)
    look(training, output)
    inspect(model, training, lr)
    train(model, training, epochs, batch_size, lr, output)
    evaluate(model, test)
    predict(model, NEW_FLOWERS)


# 1. Data. Some flowers are kept out of training, so that the test asks about flowers the network has not seen.


def read_data(train_file: Path, test_file: Path) -> tuple[Flowers, Flowers]:
    training, test = read_flowers(train_file), read_flowers(test_file)
    heading("1. Data")
    say(f"{len(training.labels)} flowers to learn from, in {train_file.name}")
    say(f"{len(test.labels)} flowers kept back for the test, in {test_file.name}")
    return training, test


# 2. Look. In the plot, setosa stands apart, while versicolor and virginica touch: errors will fall between those two.


def look(flowers: Flowers, output: Output) -> None:
    heading("2. Look")
    say("The first flower of each species, measured in centimetres:")
    first = zip(*first_of_each(flowers), strict=True)
    print_table([*MEASUREMENTS, "species"], [[*values, SPECIES[label]] for values, label in first])
    output.keep("flowers.png", partial(pictures.flowers, *flowers))


def first_of_each(flowers: Flowers) -> Flowers:
    """The first flower of each species. A file may well be sorted, so its first rows would all be alike."""
    _, rows = np.unique(flowers.labels, return_index=True)
    return Flowers(flowers.measurements[rows], flowers.labels[rows])


# 3. Model. A Dense layer computes `x @ weight + bias`. The relu between layers, max(x, 0), lets the network bend:
# without it, any stack of layers would be one linear map.


def build_model(hidden: Sequence[int] = HIDDEN) -> mg.nn.Sequential:
    model = mg.nn.Sequential()
    inputs = len(MEASUREMENTS)
    for width in hidden:
        model.append(mg.nn.Dense(inputs, width, activation="relu"))
        inputs = width
    model.append(mg.nn.Dense(inputs, len(SPECIES)))  # the scores, or logits; softmax makes them probabilities
    return model


def inspect(model: mg.nn.Module, flowers: Flowers, lr: float) -> None:
    heading("3. Model")
    say(model.summary())
    x, y = flowers

    say("\nIts weights are random, so its scores (logits) for those flowers mean nothing yet:")
    measurements, labels = first_of_each(flowers)
    first = zip(mg.predict(model, measurements), labels, strict=True)
    print_table([*SPECIES, "true species"], [[*map("{:.3f}".format, row), SPECIES[label]] for row, label in first])

    # Cross-entropy is -log of the probability given to the true species: 0 for a sure and right answer.
    trial = copy.deepcopy(model)  # so that training starts from the untouched weights
    optimizer = mg.optim.SGD(trial.parameters(), lr=lr)
    before = mg.losses.cross_entropy(trial(x), y)
    before.backward()  # finds the slope of the loss along every weight
    optimizer.step()  # moves every weight a little way downhill
    after = mg.losses.cross_entropy(trial(x), y)
    say("The loss says how wrong they are, and one step of gradient descent (SGD) changes it:")
    say(f"Loss before the step  {before:.4f}")
    say(f"Loss after the step   {after:.4f}")


# 4. Train. `fit` repeats that step on shuffled batches. An epoch is one pass through all the training flowers.


def train(model: mg.nn.Module, flowers: Flowers, epochs: int, batch_size: int, lr: float, output: Output) -> None:
    heading("4. Train")
    history = mg.fit(
        model,
        flowers.measurements,
        flowers.labels,
        loss=mg.losses.cross_entropy,
        optimizer=mg.optim.SGD(model.parameters(), lr=lr),
        epochs=epochs,
        batch_size=batch_size,
        metrics=["accuracy"],
        callbacks=[mg.callbacks.Every(50, log_epoch, ends=True)],
        verbose=False,
    )
    say_how_it_ran(model, history)
    output.save(model)
    output.keep("training.png", history.plot)


# 5. Evaluate. The network's answer is the species with the highest score.


def evaluate(model: mg.nn.Module, flowers: Flowers) -> None:
    heading("5. Evaluate")
    answers = mg.predict(model, flowers.measurements).argmax(axis=1)
    right = answers == flowers.labels
    say(f"Test flowers named correctly: {right.sum()}/{len(right)} ({right.mean():.1%})")
    print_confusion(SPECIES, flowers.labels, answers)


# 6. Predict. These flowers come with no species at all.


def predict(model: mg.nn.Module, measurements: list[list[float]]) -> None:
    heading("6. Predict")
    logits = mg.predict(model, np.array(measurements, np.float32))
    for flower, probabilities in zip(measurements, mg.softmax(logits).numpy(), strict=True):
        say(f"{flower}  {SPECIES[probabilities.argmax()]:<10}  {probabilities.max():6.1%}")
