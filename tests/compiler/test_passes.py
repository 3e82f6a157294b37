"""What the passes make of a graph."""

import cProfile

import pytest

import minigrad as mg
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Machine
from tests.op_cases import compiled, trace

MACHINE = Machine(vector_bytes=32, accumulators=12, tile_vectors=2, span=1024)


def program_of(function, *examples):
    program = make_program(trace(function, *examples).graph, MACHINE)
    return program, [kernel for phase in program.phases for kernel in phase]


def test_a_bias_and_an_activation_join_their_product():
    layer = mg.nn.Dense(32, 64, "tanh")
    _, (kernel,) = program_of(lambda x: [layer(x)], mg.ones((48, 32)))
    assert {"add", "tanh"} < {node.op for node in kernel.outer.nodes}


def test_an_update_joins_the_product_that_gives_its_gradient():
    layer = mg.nn.Dense(32, 64, bias=False)
    optimizer = mg.optim.Adam(layer.parameters())

    def step(x):
        (layer(x) ** 2).sum().backward()
        optimizer.step()
        return []

    _, kernels = program_of(step, mg.ones((48, 32)))
    (update,) = [kernel for kernel in kernels if kernel.kept and any(b.kind == "input" for b in kernel.writes)]
    assert (update.kind, update.shape, len(update.writes)) == ("reduce", (32, 64, 48), 3)


def test_equal_work_is_done_once_and_constants_are_folded():
    _, (kernel,) = program_of(lambda x: [mg.exp(x) + mg.exp(x) * mg.exp(mg.zeros(()))], mg.ones(9))
    assert [node.op for node in kernel.outer.nodes] == ["input", "exp", "add", "store"]


def test_memory_does_not_grow_with_a_chain_of_layers():
    def arena(depth):
        model = mg.nn.Sequential(*(mg.nn.Dense(64, 64, "relu") for _ in range(depth)))
        return program_of(lambda x: [model(x)], mg.ones((64, 64)))[0].arena_bytes

    assert arena(6) == arena(3) and arena(40) == arena(20)  # the deeper ones run in blocks of rows


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"dilation": 2, "groups": 16}])
def test_a_convolution_and_its_gradients_write_out_no_windows(options):
    layer, x = mg.nn.Conv2d(16, 16, 5, padding=2, **options), mg.ones((8, 16, 20, 20))
    program, _ = program_of(lambda x: [mg.grad(lambda x: layer(x).var())(x), *gradients(layer, x)], x)
    assert program.arena_bytes < 10 * 4 * x.size  # the windows alone are 25 times as large


def gradients(layer, x):
    layer(x).var().backward()
    return [parameter.grad for parameter in layer.parameters()]


def test_a_reshape_does_not_part_a_product_from_what_follows():
    layer = mg.nn.Dense(32, 32)
    _, (kernel,) = program_of(lambda x: [x + mg.tanh(layer(x))], mg.ones((3, 16, 32)))
    assert kernel.shape == (48, 32, 32)


def test_sums_over_one_array_share_a_kernel():
    _, (kernel,) = program_of(lambda x: [x.sum(0) + mg.exp(x).sum(0)], mg.ones((40, 32)))
    assert len(kernel.reductions) == 2


def test_a_long_sum_has_items_for_many_threads():
    _, (partial, _) = program_of(lambda x: [x.sum(0)], mg.ones((2**17, 8)))
    assert partial.items >= 16


def test_no_state_is_written_before_the_checks_are_known():
    count, table = mg.nn.Buffer(mg.zeros(())), mg.ones(5)

    def step(rows):
        count.assign(count + 1)
        return [table[(rows * 2).cumsum(0)]]

    program, _ = program_of(step, mg.arange(2))
    writing = [i for i, phase in enumerate(program.phases) for k in phase for b in k.writes if b.kind == "input"]
    assert min(writing) >= program.checked_after > 0


def test_a_long_chain_is_cut_into_kernels_of_bounded_length():
    def chain(x):
        for _ in range(400):
            x = mg.tanh(x) + 0.1
        return x.sum()

    for function in (chain, mg.grad(chain)):
        _, kernels = program_of(lambda x, function=function: [function(x)], mg.ones(9))
        assert max(len(kernel.inner.nodes + kernel.outer.nodes) for kernel in kernels) < 600


@pytest.mark.filterwarnings("ignore:the Python loop")
def test_a_chain_of_views_may_be_deeper_than_pythons_stack():
    def chain(x):
        for _ in range(1500):
            x = x.reshape(4, 6).T
        return [x]

    x = mg.arange(24.0)
    assert compiled(chain, x)(x)[0].tolist() == chain(x)[0].tolist()


def joined_again_and_again(x, steps):
    y = x
    for step in range(steps):
        y = mg.concatenate([y, x + step])
    return y.reshape(-1, 2).sum(0)


def split_only_at_the_end(x, steps):
    for _ in range(steps):
        x = 2 * mg.sin(x.reshape(4, -1)).flatten()
    return x.reshape(4, 3, 5).sum(1)


@pytest.mark.parametrize("function", [joined_again_and_again, split_only_at_the_end])
def test_the_work_of_the_passes_is_in_proportion_to_depth(function):
    def calls(steps):
        graph = trace(lambda x: [function(x, steps)], mg.ones(60)).graph
        with cProfile.Profile() as profile:
            make_program(graph, MACHINE)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(60) < 5 * calls(15)
