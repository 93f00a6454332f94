"""What the processes say to each other: trees of plain values and arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from ctrkit._runtime.cluster import Cluster
from ctrkit.distributed.transport import deliver
from ctrkit.ensemble.artifact import from_bytes, to_bytes


class Ranks(Cluster):
    vote_steps = 16  # a vote makes the processes wait for each other

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = self.place = rank, size
        self.is_leader = not rank

    def span(self, count: int, rank: int | None = None) -> tuple[int, int]:
        rank = self.rank if rank is None else rank
        return count * rank // self.size, count * (rank + 1) // self.size

    def all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        """Give one message to each process, and get one from each. The one kept is not copied."""
        others = {id(message): message for to, message in enumerate(messages) if to != self.rank}
        packed = {key: to_bytes(message) for key, message in others.items()}
        sent = [b"" if to == self.rank else packed[id(m)] for to, m in enumerate(messages)]
        return [from_bytes(data) if data else messages[self.rank] for data in deliver(sent)]

    def all_gather(self, message: Any) -> list[Any]:
        return self.all_to_all([message] * self.size)

    def broadcast(self, message: Any, sender: int) -> Any:
        return self.all_gather(message if self.rank == sender else None)[sender]


class Spool:
    """Messages that all processes write to disk at once, and then hear rank by rank."""

    def __init__(self, file: IO[bytes], ranks: Ranks) -> None:
        self._file, self._ranks, self._lengths = file, ranks, list[int]()

    def add(self, message: Any) -> None:
        self._lengths.append(self._file.write(to_bytes(message)))

    def in_turn(self, change: Callable[[Any], Any] = lambda message: message) -> Iterator[Any]:
        """Yield every process's messages. The sender first applies `change` to each."""
        self._file.seek(0)
        for sender, lengths in enumerate(self._ranks.all_gather(self._lengths)):
            for length in lengths:
                is_sender = sender == self._ranks.rank
                message = change(from_bytes(self._file.read(length))) if is_sender else None
                yield self._ranks.broadcast(message, sender)
