"""Checks on values that were read from a file. Each raises a ValueError that says `what`."""

import math
from typing import Any

import numpy as np

TINY = math.ulp(0)


def check_alike(saved: Any, live: Any, what: str) -> None:
    """Saved state must have the form of the state that it is about to replace."""
    if isinstance(live, np.ndarray):
        check_array(saved, what, live.dtype, live.shape)
    elif isinstance(live, dict):
        for name in live:
            check_alike(saved[name], live[name], f"{what}: {name}")
    elif isinstance(live, list):
        for pair in zip(saved, live, strict=bool(live)):
            check_alike(*pair, what)
    elif type(live) is int:
        check_integer(saved, what)
    elif isinstance(live, float):
        check_number(saved, what)


def require(is_valid: Any, what: str) -> None:
    if not is_valid:
        raise ValueError(f"{what} is not valid")


def check_number(value: Any, what: str, low: float = -math.inf, high: float = math.inf) -> None:
    require(type(value) in (int, float) and math.isfinite(value) and low <= value <= high, what)


def check_integer(value: Any, what: str, low: int = 0, high: int = 2**62) -> None:
    require(type(value) is int and low <= value <= high, what)


def check_array(
    value: Any,
    what: str,
    dtype: Any,
    shape: tuple[int | None, ...] = (None,),
    low: float = -math.inf,
    high: float = math.inf,
    *,
    finite: bool = True,
) -> np.ndarray:
    """A None in `shape` stands for any size. No copy is made of a large array."""
    require(isinstance(value, np.ndarray) and value.dtype == dtype, f"the type of {what}")
    fits = (size in (None, found) for size, found in zip(shape, value.shape, strict=False))
    require(value.ndim == len(shape) and all(fits), f"the shape of {what}")
    for extreme in (value.min(), value.max()) if finite and value.size else ():
        check_number(float(extreme), f"a value in {what}", low, high)
    return np.asarray(value)


def check_rising(values: Any, what: str, dtype: Any) -> int:
    """Returns the number of intervals between them."""
    values = check_array(values, what, dtype)
    require(len(values) and (values[1:] > values[:-1]).all(), f"the order of {what}")
    return len(values) - 1
