"""What fits on the GPU eagerly never runs out of memory for being compiled."""

import gc

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import get_backend
from minigrad.compiler.targets.cuda import plan
from tests.compiler.cuda.networks import assert_same_run, fit

MEGABYTE = 2**20


@pytest.fixture
def leave_free(gpu, afresh):
    """A function that leaves the GPU some megabytes of free memory."""
    pool = get_backend(gpu).xp.get_default_memory_pool()

    def leave_free(megabytes):
        gc.collect()
        pool.set_limit(size=pool.used_bytes() + int(megabytes * MEGABYTE))

    yield leave_free
    pool.set_limit(size=0)


@pytest.fixture
def large_arenas(afresh):
    """Each program asks for an arena of 8 megabytes."""
    make = plan.Plan.__init__
    afresh.setattr(
        plan.Plan, "__init__", lambda self, *given: make(self, *given) or setattr(self, "arena_bytes", 2**23)
    )


def test_the_self_check_keeps_few_intermediates(gpu, leave_free):
    def long_chain(x):
        for _ in range(40):
            x = x * 1.0 + 1
        return x

    x = mg.zeros(MEGABYTE // 16, device=gpu)
    leave_free(1.5)  # for 6 such arrays, out of 80
    assert set(mg.jit(long_chain)(x).tolist()) == {40}


def test_fit_runs_eagerly_if_an_arena_does_not_fit(gpu, leave_free, large_arenas):
    expected = fit("embedding", "cpu", epochs=2, compile=False)
    leave_free(4)
    with pytest.warns(mg.EagerWarning, match="too little free memory"):
        found = fit("embedding", gpu, epochs=2)
    assert not found[0].compiled
    assert_same_run(found, expected)


def test_other_programs_give_up_their_arenas_to_an_eager_step(gpu, leave_free, large_arenas, as_if_large):
    total, x = mg.nn.Buffer(mg.zeros((), device=gpu)), mg.ones(1000, device=gpu)
    small = mg.jit(lambda x: total.assign(total + x.sum()))
    large = mg.jit(lambda x: (x[:, None] * x).sum())  # 4 megabytes when it is run eagerly
    leave_free(10)
    small(x)
    with pytest.warns(mg.EagerWarning, match="too little free memory"):
        assert large(x).item() == 10**6
    small(x)
    assert (large(x).item(), total.item()) == (10**6, 2000)


def test_what_does_not_fit_eagerly_is_a_memory_error(gpu, leave_free):
    x = mg.tensor(np.ones(1000, "float32"), device=gpu)
    leave_free(1)
    with pytest.raises(MemoryError), pytest.warns(mg.EagerWarning, match="too little free memory"):
        mg.jit(lambda x: x[:, None] * x)(x)
