"""Physics in place of data: a network learns the motion of a damped oscillator from its equation alone.

A mass on a spring is let go from rest at x = 1. Its position x(t) obeys

    x'' + 2 * DAMPING * x' + x = 0,    x(0) = 1,    x'(0) = 0.

The network maps t to x, and its loss is how badly it breaks these three rules. The exact solution only checks it.
"""

from typing import Any

import numpy as np

import minigrad as mg
from examples.common import Output, heading, log_epoch, say, say_how_it_ran

DAMPING = 0.15
DURATION = 4 * np.pi  # about two swings
POINTS = 64
LEARNING_RATE = 0.02
EPOCHS = 5000


def times(count: int = POINTS) -> np.ndarray:
    """Even steps of time, of shape (count, 1)."""
    return np.linspace(0, DURATION, count, dtype=np.float32)[:, None]


def exact_solution(t: np.ndarray) -> np.ndarray:
    frequency = np.sqrt(1 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(frequency * t) + DAMPING / frequency * np.sin(frequency * t))


def build_model() -> mg.nn.Sequential:
    # relu would not do: its second derivative is zero.
    return mg.nn.Sequential(
        mg.nn.Standardize.from_data(times()),
        mg.nn.Dense(1, 32, activation="tanh"),
        mg.nn.Dense(32, 32, activation="tanh"),
        mg.nn.Dense(32, 1),
    )


def physics_loss(model: mg.nn.Module, t: mg.Tensor, force: mg.Tensor) -> mg.Tensor:
    """The mean squared error of the equation at the times `t`, plus that of the two starting conditions."""

    def motion(t: mg.Tensor) -> mg.Tensor:
        return mg.stack(mg.jvp(model, t))  # x and x', as every row's t moves on together

    (position, velocity), (_, acceleration) = mg.jvp(motion, t)
    equation = mg.losses.mse(acceleration + 2 * DAMPING * velocity + position, force)

    position, velocity = mg.jvp(model, mg.zeros((1, 1), device=t.device))
    return equation + ((position - 1) ** 2 + velocity**2).sum()


def relative_error(model: mg.nn.Module) -> float:
    """The relative L2 error, on a finer grid than that of training."""
    t = times(500)
    return float(np.linalg.norm(mg.predict(model, t) - exact_solution(t)) / np.linalg.norm(exact_solution(t)))


def teach(epochs: int, device: str, output: Output) -> None:
    """Solve the equation of a damped oscillator with a physics-informed network."""
    heading("1. Model")
    model = build_model().to(device)
    say(model.summary())

    heading("2. Train")
    t = times()
    rate = mg.optim.CosineDecay(LEARNING_RATE, steps=epochs)
    history = mg.fit(
        model,
        t,
        np.zeros_like(t),  # the right-hand side of the equation: no force drives the mass
        objective=physics_loss,
        optimizer=mg.optim.Adam(model.parameters(), lr=rate, betas=(0.9, 0.99)),
        epochs=epochs,
        batch_size=POINTS,  # all the points at once, so an epoch is one step
        shuffle=False,
        callbacks=[mg.callbacks.Every(max(epochs // 10, 1), log_epoch, ends=True)],
        verbose=False,
    )
    say_how_it_ran(model, history)
    output.save(model)
    output.keep("loss.png", history.plot)

    heading("3. Compare")
    say(f"Relative L2 error against the exact solution: {relative_error(model):.3%}")
    output.plot("solution.png", draw_solution, model)


def draw_solution(axes: Any, model: mg.nn.Module) -> None:
    t = times(500)
    axes.plot(t, exact_solution(t), color="0.8", linewidth=6, label="exact solution")
    axes.plot(t, mg.predict(model, t), label="network")
    axes.set(title="A damped oscillator", xlabel="time", ylabel="position")
    axes.legend()
