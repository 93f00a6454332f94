"""What a forked child needs, since it inherits its parent's locks but none of its threads."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast
from weakref import ref

Lock = TypeVar("Lock", bound=Any)
Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """As in functools, which on Python 3.11 takes a lock that a child may inherit held."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def in_children(action: Callable[[], object]) -> None:
    """Call `action` in each process that is forked from now on."""
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(after_in_child=action)


def never_freed_in_children(value: object) -> None:
    """Leak `value` in forked children, which would hang if its destructor joined threads."""
    alive = ref(value)  # the parent may still free it
    in_children(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(alive())))


def fork_safe(lock: Lock) -> Lock:
    """Make a fork wait for `lock`, which no thread of the child would ever release."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
