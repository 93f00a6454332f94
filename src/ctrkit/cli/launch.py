"""Running a command under torchrun."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit.errors import SettingsError

_SHARED = ("train", "predict", "evaluate")


@contextmanager
def launched(command: list[str]) -> Iterator[Cluster]:
    """Only the first process speaks, except of its own errors."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield SINGLE
        return
    if not set(command) <= set(_SHARED):
        raise SettingsError(f"only {', '.join(_SHARED)} run in several processes")
    from ctrkit.distributed.cluster import joined

    with joined() as cluster, ExitStack() as stack:
        if not cluster.is_leader:
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        yield cluster
