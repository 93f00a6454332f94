"""Process-wide state that training borrows and gives back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.memory import release_unused
from ctrkit.embedding.devices import choose_device
from ctrkit.embedding.openmp import computing_on
from ctrkit.embedding.randomness import using_generator
from ctrkit.ensemble.building import build_network
from ctrkit.errors import needing_memory
from ctrkit.features.encoder import Encoder
from ctrkit.settings import Plan, Settings

_FOR_PREPARING = (
    "Memory grows with the number of distinct values: leave out columns of unique ids with "
    "--ignore, raise --min-count, or lower --hash-buckets or --threads. "
    "From Python, give a path and not a frame"
)


class Hardware(NamedTuple):
    device: torch.device
    threads: int
    cluster: Cluster


@contextmanager
def using_hardware(settings: Settings, cluster: Cluster = SINGLE) -> Iterator[Hardware]:
    """Around a whole training or update."""
    device = choose_device(settings.device)
    with (
        needing_memory("preparing the data or the model", _FOR_PREPARING),
        computing_on(settings.threads) as threads,
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
    ):
        yield Hardware(device, threads, cluster)


@contextmanager
def training(encoder: Encoder, plan: Plan, hardware: Hardware) -> Iterator[None]:
    """Around the training of members, which it seeds."""
    release_unused()  # the table is about to need it
    advice, device = partial(_training_advice, encoder, plan, hardware), hardware.device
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


def _training_advice(encoder: Encoder, plan: Plan, hardware: Hardware) -> str:
    device, (_, processes) = hardware.device, hardware.cluster.place
    copies = plan.members * (3 + bool(plan.averaging))  # weights, two moments and an average
    try:
        with seeded(plan.seed, device):
            cells = copies * encoder.table_rows * build_network(encoder, plan)[0].width
        size = f" and takes {4 * cells / processes / 1e9:.3g} GB in training"
    except (MemoryError, RuntimeError):  # finding that out builds the network, which may not fit
        size = ""
    return (
        f"The embedding table has {encoder.table_rows:,} rows{size}. Raise --min-count; set or "
        "lower --hash-buckets; lower --embedding-dim, --hidden, --members or --batch-size"
    ) + ("; or use --device cpu" if device.type == "cuda" else "")
