"""Train on the iris files in the given folder with minigrad, and print the test score."""

import sys

import numpy as np

import minigrad as mg

train, test = (np.loadtxt(f"{sys.argv[1]}/{name}.csv", str, delimiter=",", skiprows=1) for name in ("train", "test"))
species, y = np.unique(train[:, 4], return_inverse=True)
x = train[:, :4].astype("float32")

mg.seed(0)
model = mg.nn.Sequential(mg.nn.Dense(4, 10, "relu"), mg.nn.Dense(10, 10, "relu"), mg.nn.Dense(10, 3))
optimizer = mg.optim.SGD(model.parameters(), lr=0.01)
mg.fit(model, x, y, loss=mg.losses.cross_entropy, optimizer=optimizer, epochs=500, verbose=False)

guesses = mg.predict(model, test[:, :4].astype("float32")).argmax(axis=1)
print(f"{np.sum(species[guesses] == test[:, 4])}/{len(test)}")
