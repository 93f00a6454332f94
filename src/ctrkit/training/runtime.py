"""Process-wide state that training borrows and gives back."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

# glibc hands freed blocks back to the system, to be faulted in again at the next step, unless it
# has seen a larger one freed (mallopt(3), M_MMAP_THRESHOLD). This is the largest it heeds.
torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def using_threads(threads: int | None) -> Iterator[int]:
    """Yield the number in use. Unset, it is torch's, which heeds OMP_NUM_THREADS."""
    # In this order: starting Numba's OpenMP layer overwrites torch's count.
    torch_before, numba_before = torch.get_num_threads(), numba.get_num_threads()
    threads = threads or torch_before
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)
    try:
        yield threads
    finally:
        numba.set_num_threads(numba_before)
        torch.set_num_threads(torch_before)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
