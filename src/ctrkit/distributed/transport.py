"""Moving tensors and bytes between the processes of a job, with torch.distributed."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ctrkit.errors import CtrkitError

# A process may wait long for one with a larger share of the input. torchrun notices a dead one.
_PATIENCE = timedelta(days=1)


class PeerError(CtrkitError):
    """Another process has failed, and gives its own reason."""


@contextmanager
def process_group() -> Iterator[tuple[int, int]]:
    """Join the others, and yield this process's rank and the count of all."""
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    if has_nccl:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    store, rank, size = next(dist.rendezvous("env://"))
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
        store=dist.PrefixStore(_attempt(store, rank, size), store),
        rank=rank,
        world_size=size,
        timeout=_PATIENCE,
    )
    try:
        yield rank, size
    finally:
        dist.destroy_process_group()


def _attempt(store: dist.Store, rank: int, size: int) -> str:
    """A new name that all agree on. After a restart, the store still holds the old addresses."""
    name, others = secrets.token_hex(8), range(1, size)
    if rank:
        store.set(f"asking {rank}", name)
        name = store.get(f"answer {name}").decode()
        store.set(f"{name} known to {rank}", "")
    while not (rank or store.check([f"{name} known to {other}" for other in others])):
        for other in others:
            store.set(f"answer {store.get(f'asking {other}').decode()}", name)
        time.sleep(0.01)
    return name


def all_reduce(tensor: Tensor) -> None:
    """Over all processes, in place."""
    _call(dist.all_reduce, tensor)


@contextmanager
def all_reducing(tensor: Tensor) -> Iterator[None]:
    """The same, while the block does other work."""
    work = _call(partial(dist.all_reduce, async_op=True), tensor)
    yield
    _call(work.wait)


def all_to_all(tensor: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Send each process its run of rows, of the lengths in `sent`."""
    result = tensor.new_empty(sum(received), *tensor.shape[1:])
    _call(dist.all_to_all_single, result, tensor.contiguous(), received, sent)
    return result


def deliver(pieces: list[bytes]) -> list[bytes]:
    """Give one string of bytes to each process, and get one from each."""
    sent, ones = list(map(len, pieces)), [1] * len(pieces)
    received = all_to_all(torch.tensor(sent), ones, ones).tolist()
    data = torch.from_numpy(np.frombuffer(bytearray().join(pieces), np.uint8))
    return [piece.numpy().tobytes() for piece in all_to_all(data, sent, received).split(received)]


def _call(collective: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return collective(*arguments)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise PeerError(f"process {dist.get_rank()} has lost another: {reason}") from None
