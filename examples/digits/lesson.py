"""Images: a small convolutional network reads handwritten digits of 8 by 8 pixels.

The 1,797 images were collected by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository), and come with
scikit-learn.
"""

import math
from typing import Any

import numpy as np

import minigrad as mg
from examples.common import Output, heading, log_epoch, print_confusion, say, say_how_it_ran

LEARNING_RATE = 0.01
BATCH_SIZE = 32
EPOCHS = 20


def read_digits() -> tuple[np.ndarray, ...]:
    """Training images, test images, training labels and test labels. An image has the shape (1, 8, 8)."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise ValueError("the digits come with scikit-learn; install it with: pip install scikit-learn") from None
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)  # one channel, from 0 (paper) to 1 (ink)
    return mg.data.split(images, digits.target, test_size=0.2, stratify=digits.target)


def build_model() -> mg.nn.Sequential:
    # A convolution slides the same few weights over the image, so a stroke is recognised wherever it lies.
    return mg.nn.Sequential(
        mg.nn.Conv2d(1, 16, 3, padding=1, activation="relu"),  # 16 channels of 8 x 8
        mg.nn.MaxPool2d(2),  # 16 channels of 4 x 4
        mg.nn.Conv2d(16, 32, 3, padding=1, activation="relu"),  # 32 channels of 4 x 4
        mg.nn.Flatten(),
        mg.nn.Dropout(0.25),
        mg.nn.Dense(32 * 4 * 4, 10),
    )


def teach(epochs: int, device: str, output: Output) -> None:
    """Read handwritten digits with a convolutional network."""
    x_train, x_test, y_train, y_test = read_digits()
    heading("1. Data")
    say(f"{len(x_train)} images to learn from, and {len(x_test)} kept back for the test")

    heading("2. Model")
    model = build_model().to(device)
    say(model.summary())

    heading("3. Train")
    rate = mg.optim.CosineDecay(LEARNING_RATE, steps=epochs * math.ceil(len(x_train) / BATCH_SIZE))
    history = mg.fit(
        model,
        x_train,
        y_train,
        loss=mg.losses.cross_entropy,
        optimizer=mg.optim.Adam(model.parameters(), lr=rate),
        epochs=epochs,
        batch_size=BATCH_SIZE,
        metrics=["accuracy"],
        callbacks=[mg.callbacks.Every(5, log_epoch, ends=True)],
        verbose=False,
    )
    say_how_it_ran(model, history)
    output.save(model)
    output.keep("training.png", history.plot)

    heading("4. Evaluate")
    answers = mg.predict(model, x_test).argmax(axis=1)
    scores = mg.evaluate(model, x_test, y_test, metrics=["accuracy", "f1"])
    say(f"Test accuracy: {scores['accuracy']:.2%} of {len(x_test)} images, with a mean F1 of {scores['f1']:.3f}")
    print_confusion(list("0123456789"), y_test, answers)
    output.plot("answers.png", draw_answers, x_test, y_test, answers)


def draw_answers(axes: Any, images: np.ndarray, labels: np.ndarray, answers: np.ndarray) -> None:
    axes.set_title("Answers for test images, mistakes first")
    axes.set_axis_off()
    mistakes_first = np.argsort(answers == labels, kind="stable")
    for (row, column), i in zip(np.ndindex(4, 8), mistakes_first, strict=False):
        right = answers[i] == labels[i]
        cell = axes.inset_axes([column / 8, 0.75 - row / 4, 0.11, 0.17], xticks=[], yticks=[])
        cell.imshow(images[i, 0], cmap="gray_r")
        text = answers[i] if right else f"{answers[i]}, not {labels[i]}"
        cell.set_title(text, color="black" if right else "C3", size=9, pad=2)
