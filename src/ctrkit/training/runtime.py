"""Process-wide state that training borrows and gives back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial

import torch

from ctrkit._runtime.memory import release_unused
from ctrkit.embedding.devices import choose_device
from ctrkit.embedding.openmp import computing_on
from ctrkit.embedding.randomness import using_generator
from ctrkit.ensemble.network import table_bytes
from ctrkit.errors import needing_memory
from ctrkit.features.encoder import Encoder
from ctrkit.settings import Plan, Settings

_FOR_SCORING = "Lower OMP_NUM_THREADS, or give fewer rows at a time"
_FOR_PREPARING = (
    "Memory grows with the number of distinct values: leave out columns of unique ids with "
    "--ignore, raise --min-count, or lower --hash-buckets or --threads. "
    "From Python, give a path and not a frame"
)


@contextmanager
def using_threads(threads: int | None) -> Iterator[int]:
    """Around scoring. Yields the number of threads in use."""
    with needing_memory("scoring", _FOR_SCORING), computing_on(threads) as threads:
        _keep_freed_blocks()
        yield threads


@contextmanager
def using_hardware(settings: Settings) -> Iterator[tuple[torch.device, int]]:
    """Around a whole training or update. Yields the device and the number of threads."""
    device = choose_device(settings.device)
    with (
        needing_memory("preparing the data or the model", _FOR_PREPARING),
        computing_on(settings.threads) as threads,
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
    ):
        _keep_freed_blocks()
        yield device, threads


@contextmanager
def training(encoder: Encoder, plan: Plan, device: torch.device) -> Iterator[None]:
    release_unused()  # the table is about to need it
    advice = partial(_training_advice, encoder, plan, device)
    with needing_memory(f"training on {device}", advice), seeded(plan.seed, device):
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with ExitStack() as stack, torch.enable_grad():
        stack.enter_context(using_generator(torch.Generator().manual_seed(seed)))
        if device.type == "cuda":
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
            torch.cuda.manual_seed(seed)
        yield


def _training_advice(encoder: Encoder, plan: Plan, device: torch.device) -> str:
    try:
        with seeded(plan.seed, device):
            size = f" and takes {table_bytes(encoder, plan) / 1e9:.3g} GB in training"
    except (MemoryError, RuntimeError):  # finding that out builds the network, which may not fit
        size = ""
    return (
        f"The embedding table has {encoder.table_rows:,} rows{size}. Raise --min-count; set or "
        "lower --hash-buckets; lower --embedding-dim, --hidden, --members or --batch-size"
    ) + ("; or use --device cpu" if device.type == "cuda" else "")


@cache
def _keep_freed_blocks() -> None:
    # glibc hands freed blocks back to the system, to be faulted in again at the next step, unless
    # it has seen a larger one freed (mallopt(3), M_MMAP_THRESHOLD). This is the largest it heeds.
    torch.empty(31 << 20, dtype=torch.uint8)
