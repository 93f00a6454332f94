"""How Numba kernels are compiled."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from ctrkit._runtime.forking import fork_safe, in_children

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
# Numba's fallback threading layer aborts the process if two threads enter it at once.
_ONE_LAUNCH = threading.Lock()
_is_serial = False

# Numba checks every signed index for wrap-around, which keeps inner loops from vectorising.
unsigned: Any = np.uint64
signed: Any = np.int64


def kernel(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # no folder is writable, so compile in each process
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def inline(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    compiled = kernel(function, parallel={"prange": True})

    @wraps(function)
    def launch(*arguments: Any) -> Any:
        if _is_serial:
            return _serial(function)(*arguments)
        with _ONE_LAUNCH:
            return compiled(*arguments)

    return launch


@cache
def _serial(function: FunctionType) -> Callable[..., None]:
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    # The disk cache tells kernels apart by name, and not by their options.
    twin.__qualname__ = f"{function.__qualname__}_serial"
    return kernel(twin)


def _use_serial_kernels() -> None:
    """Once started, Numba's OpenMP layer kills a forked child that enters it."""
    global _is_serial
    with suppress(ValueError):  # no layer has started, so the child can start one
        _is_serial = bool(numba.threading_layer())


class _Compilations(event.Listener):  # type: ignore[misc]
    """A lock that is free only while no other thread holds, or waits for, Numba's compiler lock."""

    def __init__(self) -> None:
        self._threads: list[int] = []
        self._changed = threading.Condition()
        self.release = self._changed.release

    def acquire(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})

    def on_start(self, _: object) -> None:
        with self._changed:
            self._threads.append(threading.get_ident())

    def on_end(self, _: object) -> None:
        with self._changed, suppress(ValueError):  # it began before this module was imported
            self._threads.remove(threading.get_ident())
            self._changed.notify_all()


in_children(_use_serial_kernels)
event.register("numba:compiler_lock", fork_safe(_Compilations()))


@inline
def scramble(value: Any) -> Any:
    """Return 64 well-mixed bits for an integer, by the SplitMix64 finaliser."""
    bits = unsigned(value) * unsigned(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return bits ^ (bits >> unsigned(31))


@inline
def fill_uniform(out: Any, seed: int) -> None:
    """Fill `out` with floats in [0, 1), by MurmurHash3's finaliser, which vectorises."""
    word = np.uint32
    first = word(scramble(seed))
    for at in range(unsigned(len(out))):
        bits = word(first + word(at))
        bits = word(word(bits ^ word(bits >> word(16))) * word(0x85EBCA6B))
        bits = word(word(bits ^ word(bits >> word(13))) * word(0xC2B2AE35))
        out[at] = np.float32(np.int32(bits >> word(8))) * np.float32(2**-24)
