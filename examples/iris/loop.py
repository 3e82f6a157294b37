"""The iris lesson with the training loop written out: what `mg.fit` does, one line at a time."""

import minigrad as mg
from examples.common import Device, Epochs, Seed, heading, log_epoch, new_app, run
from examples.iris import lesson
from examples.iris.flowers import TEST_FILE, TRAIN_FILE, Flowers, read_flowers

app = new_app()


def batch_loss(model: mg.nn.Module, x: mg.Tensor, y: mg.Tensor) -> mg.Tensor:
    return mg.losses.cross_entropy(model(x), y)


def train(model: mg.nn.Module, flowers: Flowers, epochs: int, device: str) -> None:
    x, y = mg.tensor(flowers.measurements, device=device), mg.tensor(flowers.labels, device=device)
    optimizer = mg.optim.SGD(model.parameters(), lr=lesson.LEARNING_RATE)
    # A new function: it gives the loss, and the slope of the loss along each of the model's parameters.
    loss_and_grads = mg.value_and_grad(batch_loss)
    mean_loss, accuracy = mg.metrics.Mean(), mg.metrics.Accuracy()

    for epoch in range(1, epochs + 1):
        for xb, yb in mg.data.batches(x, y, batch_size=lesson.BATCH_SIZE, shuffle=True):
            loss, grads = loss_and_grads(model, xb, yb)
            mean_loss.update(loss, weight=len(xb))  # the last batch is smaller, so it counts for less
            accuracy.update(model(xb), yb)
            optimizer.step(grads)  # parameter -= lr * gradient

        if epoch % 50 == 0 or epoch in (1, epochs):
            log_epoch(epoch, {"loss": mean_loss.result(), "accuracy": accuracy.result()})
        mean_loss.reset()
        accuracy.reset()


@app.command()
def main(device: Device = "cpu", epochs: Epochs = lesson.EPOCHS, seed: Seed = lesson.SEED) -> None:
    """Train the iris network in a loop of plain Python."""
    mg.seed(seed)
    model = lesson.build_model().to(device)
    heading("4. Train")
    train(model, read_flowers(TRAIN_FILE), epochs, device)
    lesson.evaluate(model, read_flowers(TEST_FILE))
    lesson.predict(model, lesson.NEW_FLOWERS)


if __name__ == "__main__":
    run(app)
