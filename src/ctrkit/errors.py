"""Mistakes that a user can put right. The command line shows them without a traceback."""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Most libraries have no error class for a failed allocation, only these words.
_NO_MEMORY = (
    "DefaultCPUAllocator:",  # PyTorch
    "CUDA error: out of memory",
    "Out of Memory Error:",  # DuckDB
    "Failed to allocate memory",  # ONNX Runtime
    "std::bad_alloc",
    "failed to map segment from shared object",  # an import
)
_NO_THREAD = ("can't start new thread", "Failed to launch worker thread")  # Python, Arrow
_MOST_LISTED = 12


class CtrkitError(ValueError):
    """Base of every error that ctrkit raises on purpose."""


class DataError(CtrkitError):
    """The data cannot be read as asked."""


class SettingsError(CtrkitError):
    """A setting is unknown, out of range or at odds with another."""


class DivergedError(SettingsError):
    def __init__(self) -> None:
        super().__init__("training diverged; lower --learning-rate")


class OutOfMemoryError(SettingsError, MemoryError):
    """The job needs more memory than it can get."""


class ModelFileError(CtrkitError):
    """The file is not a whole model that this version can open."""


class StorageError(CtrkitError):
    """An object store cannot be reached, or refuses a request."""


class MissingExtraError(CtrkitError, ImportError):
    """An optional part of ctrkit is not installed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; install ctrkit with its extra: pip install '.[{extra}]'"
        ) from None


@contextmanager
def needing_memory(task: str, advice: str | Callable[[], str]) -> Iterator[None]:
    """Turn any library's failure to allocate into an error that says what to lower."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except Exception as error:
        # A reader may have taken the failure for a fault of its file.
        cause = error.__context__ if isinstance(error, CtrkitError) else error
        if any(sign in _library_message(cause) for sign in _NO_THREAD):
            raise OutOfMemoryError(
                f"out of memory or threads while {task}: a thread could not start. Lower "
                "--threads or OMP_NUM_THREADS, or raise the limits on memory and processes"
            ) from cause
        if not _is_out_of_memory(cause):
            raise
        advice = advice if isinstance(advice, str) else advice()
        raise OutOfMemoryError(f"out of memory while {task}. {advice}") from cause


def _is_out_of_memory(error: BaseException | None) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # a GPU's, without importing torch
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(sign in _library_message(error) for sign in _NO_MEMORY)
    )


def _library_message(error: BaseException | None) -> str:
    """Return the error's text, unless it may quote data, which can hold any words."""
    return "" if isinstance(error, ValueError | LookupError) else str(error)


def listing(names: Iterable[object], most: int = _MOST_LISTED) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a clause that offers the choice nearest to `name`, or else a few choices in full."""
    choices = list(choices)
    spellings = {spelling: choice for choice in choices for spelling in _short_forms(choice)}
    lowered = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower(), lowered, n=1)
    if near := (spellings | lowered).get(name.lower()) or (close and lowered[close[0]]):
        return f"did you mean {near!r}?"
    is_short = 0 < len(choices) <= _MOST_LISTED
    return f"the choices are {listing(choices)}" if is_short else "nothing has a similar name"


def _short_forms(name: str) -> list[str]:
    """Return a name's words and its initials: people write `dim` and `lr`."""
    words = name.lower().split("_")
    return [*words, "".join(word[:1] for word in words)]
