import _thread
import signal

import pytest


@pytest.fixture
def ctrl_c():
    """A function that presses Ctrl-C. The handler is set here, as a job in the background inherits none."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, before)
