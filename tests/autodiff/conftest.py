import pytest

import minigrad as mg


@pytest.fixture
def learned(device):
    """Makes tensors that gather a gradient."""
    return lambda data: mg.tensor(data, requires_grad=True, device=device)
