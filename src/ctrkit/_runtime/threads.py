"""Work spread over threads. Arrow, NumPy and the kernels all release the interpreter lock."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    if threads == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, making the next one while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item


def map_ahead(
    function: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Generator[Result]:
    """Like `map`, but compute up to `threads` results ahead of the caller."""
    with ThreadPoolExecutor(threads) as pool:
        submitted = (pool.submit(function, item) for item in items)
        pending = deque(islice(submitted, threads))
        while pending:
            pending.extend(islice(submitted, 1))
            yield pending.popleft().result()


def map_in_rounds(
    function: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Generator[Result]:
    """Like `map`, but compute `threads` results at a time while the caller waits."""
    while group := list(islice(items, threads)):
        yield from thread_map(function, group, threads)
