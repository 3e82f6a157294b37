"""Checks that run on every rank: `mpiexec -n 2 python on_ranks.py DEVICE CHECK...`, in an empty folder."""

import functools
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from mpi4py.MPI import COMM_WORLD
from threadpoolctl import threadpool_info

import minigrad as mg
from minigrad.distributed import rank, share, size
from minigrad.distributed.world import World
from minigrad.staging.trace import Trace

X = np.random.default_rng(0).normal(size=(41, 4)).astype(np.float32)
Y = (X[:, :2] > 0).sum(axis=1)
DEVICE = sys.argv[1]


def network(*middle, seed=0):
    mg.seed(seed)
    model = mg.nn.Sequential(mg.nn.Dense(4, 6, activation="tanh"), *middle, mg.nn.Dense(6, 3)).to(DEVICE)
    return model, mg.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def train(model, optimizer, x, y, fit=mg.distributed.fit, **options):
    usual = {"loss": mg.losses.cross_entropy, "epochs": 3, "batch_size": 12, "verbose": False, "compile": False}
    return fit(model, x, y, optimizer=optimizer, **usual | options)


def state(model):
    return np.concatenate([value.numpy().ravel() for _, value in model.named_parameters() + model.named_buffers()])


def assert_alike(*values):
    assert COMM_WORLD.allgather(values) == [values] * size


def assert_as_one_process(x, y, whole=(X, Y), held_out=None, **options):
    """Only rank 0 starts from the weights and streams of the run in one process."""
    options["metrics"] = {"accuracy": "accuracy", "first": lambda outputs, y: outputs[:, 0]}
    alone = network()
    expected = train(*alone, *whole, fit=mg.fit, **options | {"compile": False})
    shared = network(seed=rank)
    history = train(*shared, x, y, **options | ({"validation": held_out} if held_out else {}))
    assert history == {name: pytest.approx(values, abs=1e-5) for name, values in expected.items()}
    np.testing.assert_allclose(state(shared[0]), state(alone[0]), atol=1e-5)
    assert_alike(state(shared[0]).tobytes(), history)
    return history


def shares_match_one_process_with_one_message_a_step():
    messages, add_up = [], World.add_up
    built, build = [], Trace.compile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(World, "add_up", lambda self, array: messages.append(array.size) or add_up(self, array))
        patch.setattr(Trace, "compile", lambda trace: built.append(trace) or build(trace))
        options = {"shuffle": False, "validation": (X[:7], Y[:7]), "compile": True}
        history = assert_as_one_process(*share((X, Y)), held_out=share((X[:7], Y[:7])), **options)
    assert messages == [51 + 4 + 2] * 4 * 3
    if mg.zeros((), device=DEVICE).backend.target:
        assert history.compiled and len(built) == 4  # two sizes of batch, the update and validation


def all_rows_on_every_rank_match_one_shuffled_process():
    assert_as_one_process(X, Y, validation=0.2, batch_size=16, compile=True)  # the last batch has one row
    assert_as_one_process(X, Y, validation=(X[:1], Y[:1]), batch_size=7, seed=5)


def uneven_and_empty_shares_count_by_their_rows():
    for edges in ([0, 38, *[41] * size], [0, 0, *[41] * size]):
        x, y = (rows[edges[rank] : edges[rank + 1]] for rows in (X, Y))
        assert_as_one_process(x, y, batch_size=41, validation=(X, Y), held_out=(x, y), compile=not edges[1])
        model, optimizer = network()
        options = {"loss": mg.losses.mae, "metrics": ["rmse"]}
        expected = mg.evaluate(model, X, X[:, :3], **options)
        assert mg.distributed.evaluate(model, x, x[:, :3], **options) == pytest.approx(expected, rel=1e-5)
        assert_alike(train(model, optimizer, x, y, batch_size=5, validation=0.2, epochs=1))


def weights_terms_and_scores_match_one_process():
    def objective(model, x, y):
        return (error := mg.losses.cross_entropy(model(x), y)) + 1, {"error": error}

    weights = np.arange(41) % 7
    options = {"loss": None, "objective": objective, "class_weight": "balanced", "metrics": ["f1", "auc", "accuracy"]}
    for own, more in [
        (slice(None), {}),
        (slice(rank, None, size), {"shuffle": False}),
        (slice(41 * rank), {"batch_size": 41}),
    ]:
        rows = X[own], Y[own], weights[own]
        expected = train(*network(), X, Y, mg.fit, sample_weight=weights, validation=(X, Y, weights), **options | more)
        history = train(*network(), *rows[:2], sample_weight=rows[2], validation=rows, compile=True, **options | more)
        assert history == {name: pytest.approx(values, abs=1e-5) for name, values in expected.items()}
        logs = mg.distributed.evaluate(network()[0], *rows[:2], sample_weight=rows[2], **options)
        assert logs == pytest.approx(mg.evaluate(network()[0], X, Y, sample_weight=weights, **options), abs=1e-5)


def weighted_and_summed_losses_match_one_process():
    x, y = X[Y.argsort()], np.sort(Y)
    weighted = functools.partial(mg.losses.cross_entropy, weight=[0, 1, 9])
    losses = (
        lambda z, y: weighted(z, y, label_smoothing=0.1) / 2 + 1,
        functools.partial(mg.losses.cross_entropy, reduction="sum", weight=[0.01, 0.02, 0.03]),
    )
    for loss, edge in zip(losses, (15, 0), strict=True):
        own = slice(edge, None) if rank == 1 else slice(0 if rank else edge)
        assert_as_one_process(x, y, (x, y), (x[own], y[own]), loss=loss, validation=(x, y), compile=True)
        model, _ = network()
        expected = loss(model(x), y).item()
        assert mg.distributed.evaluate(model, x[own], y[own], loss=loss)["loss"] == pytest.approx(expected, rel=1e-5)
    assert_as_one_process(x, y, (x, y), loss=weighted, batch_size=3, shuffle=False)


def every_rank_takes_the_columns_in_one_order():
    x, y = share((X, Y))
    places = range(4) if rank == 0 else reversed(range(4))
    assert_as_one_process({f"x{place}": x[:, place] for place in places}, y, shuffle=False)


def what_has_no_gradient_is_left_alone():
    for compile in (False, True):
        model, _ = network()
        unused, frozen = mg.nn.Parameter(mg.ones(2, device=DEVICE)), model[0].freeze().weight
        before, optimizer = frozen.tolist(), mg.optim.AdamW([*model.parameters(), unused], weight_decay=0.5)
        train(model, optimizer, X[: 12 * rank], Y[: 12 * rank], compile=compile, batch_size=99)
        assert unused.tolist() == [1, 1] and frozen.tolist() == before
        for name, start in optimizer.init(unused).items():
            assert optimizer.states[-1][name].tolist() == mg.tensor(start).tolist()


def running_statistics_are_means_by_rows():
    norm = mg.nn.BatchNorm(4, momentum=1)
    model = mg.nn.Sequential(norm, mg.nn.Dense(4, 3)).to(DEVICE)
    x, y = (np.split(rows, [30, 36][: size - 1])[rank] for rows in (X, Y))
    train(model, mg.optim.SGD(model.parameters(), lr=0.1), x, y, batch_size=41, compile=True)
    np.testing.assert_allclose(norm.running_mean.numpy(), X.mean(axis=0), atol=1e-6)
    for rows in ((x, y), (X, Y)):  # some parts would be of one row
        history = train(model, mg.optim.SGD(model.parameters(), lr=0.1), *rows, batch_size=3, validation=(x, y))
        assert_alike(state(model).tobytes(), history)


def dropout_differs_between_ranks():
    masks = []

    def objective(model, xb, yb):
        masks.append(mg.nn.Dropout(0.5)(mg.ones(64, device=DEVICE)).numpy().tobytes())
        return mg.losses.cross_entropy(model(xb), yb)

    train(*network(), X, Y, loss=None, objective=objective, seed=1)
    assert len(set(COMM_WORLD.allreduce(masks))) == size * 12


def a_checkpoint_resumes_bit_for_bit():
    x, y = X[: 20 * rank], Y[: 20 * rank]  # rank 0, whose streams are saved, draws nothing itself
    whole, first, second = (network(mg.nn.BatchNorm(6), mg.nn.Dropout(0.3), seed=rank) for _ in range(3))
    train(*whole, x, y, epochs=2, seed=3)
    train(*first, x, y, epochs=1, seed=3, callbacks=[mg.callbacks.Checkpoint("run.safetensors", every=9)])
    mg.load("run.safetensors", into=second[0], optimizer=second[1])
    train(*second, x, y, epochs=1, seed=3)
    assert state(second[0]).tobytes() == state(whole[0]).tobytes()


def only_rank_0_prints_and_writes():
    folder = Path(f"rank{rank}")
    writers = mg.callbacks.Checkpoint, mg.callbacks.Report, mg.callbacks.TensorBoard
    train(*network(), X, Y, verbose=True, callbacks=[writer(folder / writer.__name__) for writer in writers])
    assert len(list(folder.glob("*"))) == (0 if rank else 3)


def one_rank_can_stop_or_steer_all():
    model, optimizer = network()
    last = [lambda epoch, logs: epoch == 2] if rank == size - 1 else []
    assert train(model, optimizer, *share((X, Y)), epochs=9, callbacks=last).epochs == 2

    def climb(epoch, logs):
        optimizer.lr = 50

    first = [] if rank else [climb, mg.callbacks.EarlyStopping(patience=2)]
    history = train(model, optimizer, *share((X, Y)), epochs=9, callbacks=first, validation=(X, Y))
    assert history.epochs == 3 and optimizer.lr == 50
    assert mg.evaluate(model, X, Y, loss=mg.losses.cross_entropy)["loss"] == pytest.approx(history["val_loss"][0])


def an_error_on_all_ranks_can_be_caught():
    for options, message in [
        ({"epochs": 1 + rank}, "epochs is 1 on rank 0, but 2 on rank 1"),
        ({"metrics": ["accuracy"] * bool(rank)}, "the list of logs is"),
        ({"validation": (X[:0], Y[:0])}, "no rank has any validation rows"),
        ({"loss": lambda z, y: z.mean() + (np.inf if rank else 0)}, "the loss became infinite in epoch 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(*network(), *share((X, Y)), **options)
    with pytest.raises(ValueError, match=r"tensor 2 .* \(6, 3\) on rank 0, but .* \(6,\) on rank 1"):
        train(*network(*[mg.nn.LayerNorm(6)] * rank), X, Y)
    model, _ = network()
    with pytest.raises(ValueError, match="LBFGS searches in one process"):
        train(model, mg.optim.LBFGS(model.parameters()), X, Y)
    assert_as_one_process(X, Y)


def ranks_share_the_cores():
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert max(mg.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())) <= max(cores // size, 1)


if __name__ == "__main__":
    warnings.simplefilter("error")
    for name in sys.argv[2:]:
        globals()[name]()
