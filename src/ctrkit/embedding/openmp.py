"""The threads that PyTorch and the kernels compute on."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numba
import torch

from ctrkit._runtime.forking import fork_safe, in_children
from ctrkit.errors import needing_memory

_SETTING = fork_safe(threading.Lock())
_has_lost_threads = False


@contextmanager
def using_threads(threads: int | None) -> Iterator[int]:
    """Around scoring. Yields the number of threads in use."""
    advice = "Lower OMP_NUM_THREADS, or give fewer rows at a time"
    with needing_memory("scoring", advice), computing_on(threads) as threads:
        yield threads


@contextmanager
def computing_on(threads: int | None) -> Iterator[int]:
    """Yield the number of threads in use. Unset, it is torch's, which heeds OMP_NUM_THREADS."""
    with _SETTING:
        # In this order: starting Numba's OpenMP layer overwrites torch's count.
        torch_before, numba_before = torch.get_num_threads(), numba.get_num_threads()
        threads = 1 if _has_lost_threads else threads or torch_before
        guard_forks()
        _keep_freed_blocks()
        _set_counts(threads, min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        yield threads
    finally:
        with _SETTING:
            _set_counts(torch_before, numba_before)


@cache
def guard_forks() -> None:
    """Call this before computing. A child would wait forever for its parent's OpenMP threads."""
    in_children(_use_one_thread)


def _use_one_thread() -> None:
    global _has_lost_threads
    _has_lost_threads = True
    torch.set_num_threads(1)


def _set_counts(for_torch: int, for_numba: int) -> None:
    """For the calling thread alone."""
    numba.set_num_threads(for_numba)
    if for_torch == torch.get_num_threads():
        _stop_mkl_choosing()
        return
    # torch also gives the count to every thread that starts later, which a spare thread undoes.
    with ThreadPoolExecutor(1) as spare:
        default = spare.submit(torch.get_num_threads).result()
        torch.set_num_threads(for_torch)
        spare.submit(torch.set_num_threads, default).result()


@cache
def _stop_mkl_choosing() -> None:
    """Until a count has been set, MKL picks one for each call, and rounding depends on it."""
    torch.set_num_threads(torch.get_num_threads())


@cache
def _keep_freed_blocks() -> None:
    # glibc hands freed blocks back to the system, to be faulted in again at the next step, unless
    # it has seen a larger one freed (mallopt(3), M_MMAP_THRESHOLD). This is the largest it heeds.
    torch.empty(31 << 20, dtype=torch.uint8)
