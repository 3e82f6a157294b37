"""Train on the iris files in the given folder with autograd, and print the test score."""

import sys

import autograd.numpy as anp
import numpy as np
from autograd import grad

train, test = (np.loadtxt(f"{sys.argv[1]}/{name}.csv", str, delimiter=",", skiprows=1) for name in ("train", "test"))
species, y = np.unique(train[:, 4], return_inverse=True)
x, one_hot = train[:, :4].astype("float32"), np.eye(3, dtype="float32")[y]

generator = np.random.default_rng(0)
weights = []
for shape in [(4, 10), (10, 10), (10, 3)]:
    limit = (6 / sum(shape)) ** 0.5
    weights += [generator.uniform(-limit, limit, shape).astype("float32"), np.zeros(shape[1], "float32")]


def forward(weights, x):
    w1, b1, w2, b2, w3, b3 = weights
    hidden = anp.maximum(anp.dot(x, w1) + b1, 0)
    return anp.dot(anp.maximum(anp.dot(hidden, w2) + b2, 0), w3) + b3


@grad
def gradients(weights, xb, yb):
    logits = forward(weights, xb)
    return (anp.sum(anp.log(anp.sum(anp.exp(logits), axis=1))) - anp.sum(logits * yb)) / len(xb)


for _ in range(500):
    for rows in np.split(generator.permutation(len(x)), range(32, len(x), 32)):
        for weight, gradient in zip(weights, gradients(weights, x[rows], one_hot[rows]), strict=True):
            weight -= 0.01 * gradient

guesses = forward(weights, test[:, :4].astype("float32")).argmax(axis=1)
print(f"{np.sum(species[guesses] == test[:, 4])}/{len(test)}")
