import numpy as np
import pytest

import minigrad as mg
from minigrad.data import batches


def test_batches_cover_the_rows_in_order():
    assert [x.tolist() for x in batches(np.arange(5), batch_size=2)] == [[0, 1], [2, 3], [4]]
    assert [len(x) for x in batches(np.arange(5), batch_size=2, drop_last=True)] == [2, 2]
    assert [len(x) for x in batches(np.arange(4), batch_size=2, drop_last=True)] == [2, 2]
    assert list(batches(np.ones((0, 3)), shuffle=True)) == []


def test_each_epoch_takes_the_next_permutation_and_keeps_rows_paired(device):
    expected = [mg.random.permutation(20).tolist() for _ in range(2)]
    mg.seed(0)
    x = np.arange(20.0)[:, None]
    for order in expected:
        pairs = list(batches(x, mg.arange(20), batch_size=8, shuffle=True, device=device))
        assert all(xb.device == device and xb.flatten().tolist() == yb.tolist() for xb, yb in pairs)
        assert [label for _, yb in pairs for label in yb.tolist()] == order


def test_batches_do_not_share_the_callers_memory():
    x = np.zeros(2)
    batch = next(batches(x))
    x[:] = 9
    assert batch.tolist() == [0, 0]


def test_gradients_flow_back_through_a_batch():
    x = mg.ones(3, requires_grad=True)
    next(batches(x, batch_size=2)).sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_each_shuffled_batch_has_a_graph_of_its_own():
    x = mg.ones(5, requires_grad=True)
    for xb in batches(x, batch_size=2, shuffle=True):
        xb.sum().backward()
    assert x.grad.tolist() == [1] * 5


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [7] * 14 + [2]), (True, [7] * 14)])
def test_wide_rows_stay_paired_though_gathered_in_parts(shuffle, drop_last, sizes):
    x = np.repeat(np.arange(100)[:, None], 1500, axis=1)
    pairs = list(batches(x, np.arange(100), batch_size=7, shuffle=shuffle, drop_last=drop_last))
    assert [len(xb) for xb, _ in pairs] == sizes
    assert all(xb[:, -1].tolist() == yb.tolist() for xb, yb in pairs)
    assert len({label for _, yb in pairs for label in yb.tolist()}) == sum(sizes)


def test_bad_input_is_refused_at_the_call():
    with pytest.raises(ValueError, match=r"\(3, 2\), \(4,\)"):
        batches(np.ones((3, 2)), np.ones(4))
    with pytest.raises(ValueError, match=r"batch_size .* not 0"):
        batches(np.ones(3), batch_size=0)
