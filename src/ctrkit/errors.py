"""Mistakes that a user can put right. The command line shows them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CtrkitError(ValueError):
    """Base of every error that ctrkit raises on purpose."""


class DataError(CtrkitError):
    """The data cannot be read as asked."""


class SettingsError(CtrkitError):
    """A setting is unknown, out of range or at odds with another."""


class DivergedError(SettingsError):
    def __init__(self) -> None:
        super().__init__("training diverged; lower --learning-rate")


class ModelFileError(CtrkitError):
    """The file is not a whole model that this version can open."""


class MissingExtraError(CtrkitError, ImportError):
    """An optional part of ctrkit is not installed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; install ctrkit with its extra: pip install '.[{extra}]'"
        ) from None


def listing(names: Iterable[object], most: int = 12) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(name, choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {listing(choices, 40)}"
