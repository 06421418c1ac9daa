"""The switch keeps its value, and a backward pass stays on the caller's thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.autograd import is_multithreading_enabled, set_multithreading_enabled


def test_a_block_sets_the_mode_of_its_own_thread():
    x = torch.ones(1, requires_grad=True)
    threads = []
    x.register_hook(lambda grad: threads.append(threading.current_thread()))
    with set_multithreading_enabled(False), ThreadPoolExecutor(1) as pool:
        x.sum().backward()
        assert not is_multithreading_enabled() and pool.submit(is_multithreading_enabled).result()
    assert is_multithreading_enabled() and threads == [threading.current_thread()]


def test_as_a_decorator_and_as_a_function():
    decorated = set_multithreading_enabled(False)(is_multithreading_enabled)
    assert is_multithreading_enabled() and not decorated()
    set_multithreading_enabled(False)
    was_enabled = is_multithreading_enabled()
    set_multithreading_enabled(True)
    assert not was_enabled
    with pytest.raises(TypeError, match="must be a bool"):
        set_multithreading_enabled("no")
