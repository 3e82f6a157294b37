"""`mg.distributed` under the real `mpiexec`."""

import ast
import inspect
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad.distributed.steps import deal

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
ON_RANKS = Path(__file__).with_name("on_ranks.py")
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="the mpich wheel, with mpiexec, exists for Linux and macOS only")


def launch(folder, ranks, *arguments, **environment):
    """If the time runs out, mpiexec itself ends the ranks, which killing it would not."""
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *arguments]
    environment = {**os.environ, "MPIEXEC_TIMEOUT": "120", **environment}
    job = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert "timed out" not in (job.stdout + job.stderr).lower()
    return job


def checks():
    """The functions of the script that take no arguments."""
    functions = [node for node in ast.parse(ON_RANKS.read_text()).body if isinstance(node, ast.FunctionDef)]
    return [function.name for function in functions if not ast.unparse(function.args)]


@needs_mpi
def test_two_ranks(device, tmp_path):
    job = launch(tmp_path, 2, ON_RANKS, device, *checks())
    assert job.returncode == 0, job.stderr
    assert [line[:9] for line in job.stdout.splitlines()] == ["epoch 1/3", "epoch 2/3", "epoch 3/3"]


@needs_mpi
def test_three_ranks(tmp_path):
    job = launch(tmp_path, 3, ON_RANKS, "cpu", *checks()[:1], "uneven_and_empty_shares_count_by_their_rows")
    assert job.returncode == 0, job.stderr


SCRIPT = """
import os, sys
import minigrad as mg
failing = os.environ.get("PMI_RANK") == "1"
def fail(*_):
    if failing:
        raise KeyError("the cause")
{before}
mg.distributed.world.GRACE_SECONDS = 0.1
model, x, y, callbacks = mg.nn.Dense(1, 2), [[1.0], [2.0]], [0, 1], []
{setting}
options = dict(loss=mg.losses.cross_entropy, optimizer=mg.optim.SGD(model.parameters(), lr=0.1), callbacks=callbacks)
history = mg.distributed.fit(model, x, y, epochs=2, verbose=False, compile=False, **options)
print(mg.distributed.rank, mg.distributed.size, history.epochs)
"""


@needs_mpi
@pytest.mark.parametrize(
    ("before", "setting", "message"),
    [
        ("fail()", "", "KeyError: 'the cause'"),
        ("", "fail()", "KeyError: 'the cause'"),
        ("", "callbacks = [fail]", "KeyError: 'the cause'"),
        ("", "y = [0, 7 if failing else 1]", "label 7 is not one of the 2 classes"),
        ("", "if failing: sys.exit()", "rank 0 has reached mg.distributed.fit, but rank 1 the end of its script"),
    ],
    ids=["before MPI starts", "before fit", "in a callback", "in a step", "a silent exit"],
)
def test_an_error_on_one_rank_ends_the_job(before, setting, message, tmp_path):
    job = launch(tmp_path, 2, "-c", SCRIPT.format(before=before, setting=setting))
    assert job.returncode != 0 and message in job.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a pipe's writer cannot see what is unread")
def test_a_failing_rank_waits_until_its_error_is_read():
    command = [sys.executable, "-c", "import minigrad; print(flush=True); raise KeyError('the cause')"]
    environment = {**os.environ, "PMI_SIZE": "2"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as rank:
        rank.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            rank.wait(0.5)
        assert b"KeyError: 'the cause'" in rank.stderr.read() and rank.wait() != 0


@needs_mpi
def test_without_mpiexec_there_is_one_rank(tmp_path):
    assert launch(tmp_path, 0, "-c", SCRIPT.format(before="", setting="")).stdout == "0 1 2\n"


@needs_mpi
def test_the_launcher_of_another_mpi_is_refused(tmp_path):
    job = launch(tmp_path, 0, "-c", "import minigrad.distributed", OMPI_COMM_WORLD_SIZE="2")
    assert job.returncode != 0 and "2 processes were started, but each is alone" in job.stderr


def test_a_missing_mpi4py_is_named(tmp_path):
    hide = "import sys, minigrad as mg; sys.path = [p for p in sys.path if 'site-packages' not in p]"
    assert "pip install mpi4py" in launch(tmp_path, 0, "-c", f"{hide}; mg.distributed.rank").stderr


def test_the_signatures_are_those_of_one_process():
    assert inspect.signature(mg.distributed.fit) == inspect.signature(mg.fit)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=5).filter(any), st.integers(1, 40), st.integers(1, 3))
def test_every_row_is_dealt_once(shares, batch_size, least):
    counts = deal(shares, batch_size, least)
    assert counts.sum(axis=0).tolist() == shares and counts.any(axis=1).all()
    assert ((counts == 0) | (counts >= np.minimum(shares, least))).all()
    assert least > 1 or (counts.sum(axis=1)[:-1] == batch_size).all()


@given(st.integers(1, 200), st.integers(1, 7), st.integers(1, 40))
def test_dealing_undoes_sharing(rows, ranks, batch_size):
    owners = np.arange(rows) % ranks
    batches = [np.bincount(owners[i : i + batch_size], minlength=ranks) for i in range(0, rows, batch_size)]
    np.testing.assert_array_equal(deal(np.bincount(owners, minlength=ranks), batch_size), batches)
