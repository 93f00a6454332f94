"""A random generator for each thread's training, where PyTorch has one for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from ctrkit._runtime.forking import in_children

_GENERATOR = ContextVar("generator", default=torch.default_generator)
_global_lock = threading.RLock()


def generator() -> torch.Generator:
    """Return the CPU generator of this thread's training run, or else PyTorch's global one."""
    return _GENERATOR.get()


@contextmanager
def using_generator(source: torch.Generator) -> Iterator[None]:
    token = _GENERATOR.set(source)
    try:
        yield
    finally:
        _GENERATOR.reset(token)


@contextmanager
def as_global_generator() -> Iterator[None]:
    """Let code that takes no generator, such as `nn.Linear`, draw from this thread's.

    It holds a process-wide lock, so keep the block short.
    """
    source, shared = generator(), torch.default_generator
    with _global_lock, using_generator(shared):
        before = shared.get_state()
        shared.set_state(source.get_state())
        try:
            yield
        finally:
            if source is not shared:
                source.set_state(shared.get_state())
                shared.set_state(before)


def _renew_lock() -> None:
    # A fork cannot wait for this lock: its holder may be waiting for Numba's, which a fork takes.
    global _global_lock
    _global_lock = threading.RLock()


in_children(_renew_lock)
