"""The processes that torchrun started, and what they say to each other.

Every process runs the same code, and must make these calls in the same order. Outside `joined`
there is one process, and they cost nothing. Messages are trees of plain values and arrays.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import IO, Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ctrkit.artifact import from_bytes, to_bytes
from ctrkit.errors import CtrkitError

rank, size = 0, 1
# A process may wait long for one with a larger share of the input. torchrun notices a dead one.
_PATIENCE = timedelta(days=1)


class PeerError(CtrkitError):
    """Another process has failed, and gives its own reason."""


@contextmanager
def joined() -> Iterator[None]:
    global rank, size
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    if has_nccl:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    store, rank, size = next(dist.rendezvous("env://"))
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
        store=dist.PrefixStore(_attempt(store), store),
        rank=rank,
        world_size=size,
        timeout=_PATIENCE,
    )
    try:
        yield
    finally:
        dist.destroy_process_group()
        rank, size = 0, 1


def _attempt(store: dist.Store) -> str:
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


def span(count: int, of: int | None = None) -> tuple[int, int]:
    """This process's run of `count` things, or that of another."""
    of = rank if of is None else of
    return count * of // size, count * (of + 1) // size


def add_up(tensor: Tensor) -> None:
    """Over all processes, in place."""
    if size > 1:
        _call(dist.all_reduce, tensor)


@contextmanager
def adding_up(tensor: Tensor) -> Iterator[None]:
    """The same, while the block does other work."""
    work = _call(partial(dist.all_reduce, async_op=True), tensor)
    yield
    _call(work.wait)


def anyone(is_so: bool) -> bool:
    if size > 1:
        add_up(count := torch.tensor([float(is_so)]))
        return bool(count)
    return is_so


def swap(tensor: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Send each process its run of rows, of the lengths in `sent`."""
    result = tensor.new_empty(sum(received), *tensor.shape[1:])
    _call(dist.all_to_all_single, result, tensor.contiguous(), received, sent)
    return result


def exchange(messages: Sequence[Any]) -> list[Any]:
    """Give one message to each process, and get one from each. Its own is not copied."""
    if size == 1:
        return list(messages)
    others = {id(message): message for to, message in enumerate(messages) if to != rank}
    packed = {key: np.frombuffer(to_bytes(message), np.uint8) for key, message in others.items()}
    pieces = [
        np.empty(0, np.uint8) if to == rank else packed[id(m)] for to, m in enumerate(messages)
    ]
    sent = list(map(len, pieces))
    received = swap(torch.tensor(sent), [1] * size, [1] * size).tolist()
    data = swap(torch.from_numpy(np.concatenate(pieces)), sent, received).split(received)
    return [from_bytes(own.numpy().tobytes()) if len(own) else messages[rank] for own in data]


def everyones(message: Any) -> list[Any]:
    return exchange([message] * size)


def broadcast(message: Any, sender: int = 0) -> Any:
    return everyones(message if rank == sender else None)[sender]


class Spool:
    """Messages that all processes write to disk at once, and then hear rank by rank."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lengths = file, list[int]()

    def add(self, message: Any) -> None:
        self._lengths.append(self._file.write(to_bytes(message)))

    def in_turn(self, change: Callable[[Any], Any] = lambda message: message) -> Iterator[Any]:
        """`change` is applied by a message's own process."""
        self._file.seek(0)
        for sender, lengths in enumerate(everyones(self._lengths)):
            for length in lengths:
                own = change(from_bytes(self._file.read(length))) if sender == rank else None
                yield broadcast(own, sender)


def _call(collective: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return collective(*arguments)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise PeerError(f"process {rank} has lost another: {str(error).splitlines()[0]}") from None
