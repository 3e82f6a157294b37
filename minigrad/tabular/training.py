"""The recipe: each member trains without one fold of the rows, which then shows when to stop and how good it is."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import Tensor, nn
from minigrad.data import Encoder
from minigrad.tabular.network import Features, Members, Network

MEMBERS, HIDDEN = 8, (48, 32, 32)
BATCH_SIZE, LARGEST_BATCH, STEPS_AN_EPOCH = 128, 512, 100  # a batch grows when an epoch would take more steps than this
RATE, WEIGHT_DECAY, BETAS, WARMUP = 0.012, 0.05, (0.9, 0.95), 20
SPARSITY = 0.015  # how hard features are pushed to switch off, over the root of the number of rows
FEW_ROWS = 2000  # with more, dropout is less needed and is lowered
AVERAGED_STEPS = 50
LEAST_STEPS, LEAST_EPOCHS = 2500, 5  # the longer of the two is planned
PATIENCE_STEPS, PATIENCE_EPOCHS = 150, 2
NEARLY = 0.002  # a loss within this share of the best is as good
SAMPLE = 20_000  # rows that are enough to find quantiles, to stop in time and to calibrate


def stratified_folds(y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Deal the rows to the members in order of their targets, so that all get alike ones. Gives each row's member."""
    shuffled = random.permutation(len(y))
    folds = np.empty(len(y), np.int32)
    folds[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % MEMBERS
    return folds


def side_by_side(groups: list[np.ndarray], multiple: int = 1) -> np.ndarray:
    """Row numbers of shape (places, members), from a group for each member. A short group starts over."""
    places = math.ceil(max(map(len, groups)) / multiple) * multiple
    return np.stack([np.resize(group, places) for group in groups], axis=1).astype(np.int32)


class StoredRows(nn.Module):
    """The encoder's inputs by row number. A category is stored as one number, not as its many zeros."""

    def __init__(self, encoder: Encoder, numbers: Mapping[str, np.ndarray]) -> None:
        stored: list[np.ndarray] = []
        sources: list[int] = []
        levels: list[int] = []  # for each input, the category that it stands for, or -1
        for column in encoder.feature_columns:
            values, width = numbers[column.name], len(column.feature_names)
            if column.categories:
                sources, levels = sources + [len(stored)] * width, [*levels, *range(width)]
                stored.append(np.nan_to_num(values, nan=-1).astype(np.float32))
            else:
                sources, levels = [*sources, *range(len(stored), len(stored) + width)], levels + [-1] * width
                column.encode(values, inputs := np.zeros((len(values), width), np.float32))
                stored.extend(inputs.T)
        self.stored = nn.Buffer(np.stack(stored, axis=1))
        self.sources, self.levels = nn.Buffer(np.array(sources, np.int32)), nn.Buffer(np.array(levels, np.float32))

    def forward(self, rows: Tensor) -> Tensor:
        values = mg.take(self.stored[rows], self.sources, axis=-1)
        return mg.where(self.levels < 0, values, (values == self.levels).astype("float32"))


class Learner(nn.Module):
    """Trains a copy of a network's members, and keeps the network at the running average of that copy's weights."""

    def __init__(self, network: Network, rows: StoredRows, y: np.ndarray) -> None:
        self.network, self.rows, self.members = network, rows, copy.deepcopy(network.members)
        self.members.dropout.p *= min(1, math.sqrt(FEW_ROWS / len(y)))
        self.classifies = y.dtype.kind != "f"
        self.y = nn.Buffer(y if self.classifies else ((y - y.mean()) / y.std()).astype(np.float32))
        self.steps = nn.Buffer(0.0)

    def follow(self) -> None:
        self.steps.assign(self.steps + 1)
        share = mg.maximum(1 / AVERAGED_STEPS, 4 / (self.steps + 3))  # the first weights are soon forgotten
        for average, weight in zip(self.network.members.parameters(), self.members.parameters(), strict=True):
            average.assign(average + share * (weight - average))

    def loss(self, rows: Tensor, _: None = None) -> Tensor:
        """The mean loss of each member on its own column of row numbers; out of training, that of the averages."""
        members = self.members if self.training else self.network.members
        outputs, y = members(self.network.features(self.rows(rows.T))), self.y[rows.T]
        if self.classifies:
            logits = outputs + self.network.output.offset
            loss = mg.losses.cross_entropy(logits.reshape(y.size, -1), y.flatten())
        else:
            loss = mg.losses.mse(outputs[..., 0], y)
        if not self.training:
            return loss
        self.follow()
        # Squares of two factors act as the size of their product does, so useless features end near zero.
        squares = (members.gains() ** 2).sum() + (members.weights[0] ** 2).sum()
        noise = 1 if self.classifies else 2 * loss.detach()
        return loss + SPARSITY / math.sqrt(len(self.y)) * noise * squares / MEMBERS


def held_out_outputs(network: Network, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """For each row, the outputs of the one member that did not train on it."""
    rows = side_by_side([np.flatnonzero(folds == member) for member in range(MEMBERS)])
    with mg.no_grad():
        found = network.each(x[rows.T]).numpy().swapaxes(0, 1)
    outputs, is_own = np.empty((len(x), found.shape[-1])), folds[rows] == np.arange(MEMBERS)
    outputs[rows[is_own]] = found[is_own]
    return outputs


def new_network(x: np.ndarray, y: np.ndarray, classes: int) -> Network:
    """A network that gives about the baseline's answers: each class's share, or the mean."""
    features = Features.from_data(x)
    sizes = [len(features.means), *HIDDEN, classes or 1]
    members = Members([(MEMBERS, *sizes[layer : layer + 2]) for layer in range(len(sizes) - 1)])
    if not classes:
        return Network(features, members, nn.Standardize.from_data(y[:, None]).inverse())
    output = nn.Standardize(classes, inverted=True)
    output.offset.assign(np.log(np.bincount(y, minlength=classes) / len(y)))
    return Network(features, members, output)


def train(learner: Learner, folds: np.ndarray, random: np.random.Generator, verbose: bool) -> mg.History:
    """Train until the held-out loss, pooled over the members, has stopped falling; then go back to its lowest."""
    batch_size = int(np.clip(len(folds) // STEPS_AN_EPOCH // BATCH_SIZE * BATCH_SIZE, BATCH_SIZE, LARGEST_BATCH))
    batch_size = min(batch_size, len(folds) - len(folds) // MEMBERS)
    seen = [random.permutation(np.flatnonzero(folds != member)) for member in range(MEMBERS)]
    unseen = [random.permutation(np.flatnonzero(folds == member))[:SAMPLE] for member in range(MEMBERS)]
    rows = side_by_side(seen, multiple=batch_size)
    steps = len(rows) // batch_size
    epochs = max(math.ceil(LEAST_STEPS / steps), LEAST_EPOCHS)
    rate = mg.optim.CosineDecay(RATE, epochs * steps, final=RATE / 10, warmup=WARMUP)
    members = learner.members
    decayed = {"params": members.weights, "weight_decay": WEIGHT_DECAY}
    groups: list[Any] = [decayed, *members.biases, members.gain_shifts]
    best = mg.callbacks.EarlyStopping(patience=epochs)

    def has_waited_enough(epoch: int, _: object) -> bool:
        is_nearly_best = np.array(best.run.history["val_loss"]) <= best.best * (1 + NEARLY)
        reached = int(is_nearly_best.argmax()) + 1
        return epoch - reached > max(PATIENCE_STEPS / steps, reached / 2, PATIENCE_EPOCHS)

    return mg.fit(
        learner,
        rows,
        objective=Learner.loss,
        optimizer=mg.optim.AdamW(groups, rate, BETAS, weight_decay=0),
        epochs=epochs,
        batch_size=batch_size,
        validation=(side_by_side(unseen), None),
        callbacks=[best, has_waited_enough],
        verbose=verbose,
    )
