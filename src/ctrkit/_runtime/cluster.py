"""The processes that torchrun started, and what they say to each other.

Every process runs the same code, and must make these calls in the same order. Outside
`transport.joined` there is one process, and they cost nothing, not even loading torch.
Messages are trees of plain values and arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from ctrkit.ensemble.artifact import from_bytes, to_bytes

rank, size = 0, 1
# Gives one string of bytes to each process, and gets one from each.
deliver: Callable[[list[bytes]], list[bytes]] = list


def span(count: int, of: int | None = None) -> tuple[int, int]:
    """This process's run of `count` things, or that of another."""
    of = rank if of is None else of
    return count * of // size, count * (of + 1) // size


def exchange(messages: Sequence[Any]) -> list[Any]:
    """Give one message to each process, and get one from each. Its own is not copied."""
    others = {id(message): message for to, message in enumerate(messages) if to != rank}
    packed = {key: to_bytes(message) for key, message in others.items()}
    received = deliver([b"" if to == rank else packed[id(m)] for to, m in enumerate(messages)])
    return [from_bytes(own) if own else messages[rank] for own in received]


def all_gather(message: Any) -> list[Any]:
    return exchange([message] * size)


def anyone(is_so: bool) -> bool:
    return any(all_gather(is_so))


def broadcast(message: Any, sender: int = 0) -> Any:
    return all_gather(message if rank == sender else None)[sender]


class Spool:
    """Messages that all processes write to disk at once, and then hear rank by rank."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lengths = file, list[int]()

    def add(self, message: Any) -> None:
        self._lengths.append(self._file.write(to_bytes(message)))

    def in_turn(self, change: Callable[[Any], Any] = lambda message: message) -> Iterator[Any]:
        """`change` is applied by a message's own process."""
        self._file.seek(0)
        for sender, lengths in enumerate(all_gather(self._lengths)):
            for length in lengths:
                own = change(from_bytes(self._file.read(length))) if sender == rank else None
                yield broadcast(own, sender)
