"""Writing files so that a failure never harms what was there."""

import glob
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ctrkit.errors import SettingsError

_HEAD_BYTES = 1 << 20


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before the work starts, an output that could not or must not be written."""
    if path.exists() and not path.is_file():
        raise SettingsError(f"cannot write {path}: it is not a regular file")
    if not path.parent.is_dir():
        raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise SettingsError(f"cannot write {path}: the folder is read-only")
    if any(_is_same(path, other) for other in inputs):
        raise SettingsError(f"{path} is also an input; choose another output")


def _is_same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path == other


def remove_scraps(path: Path) -> None:
    """Delete the scratch files left by a process that was killed while `replacing` `path`."""
    path = path.resolve()
    scraps = f".{'[0-9a-f]' * 8}.{glob.escape(path.name)}"
    for scrap in path.parent.glob(scraps):
        scrap.unlink(missing_ok=True)
    for folder in path.parent.glob(f"{scraps}*.parts"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    check_output(path)
    path = path.resolve()
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        scratch.touch()
        mode = (path if path.exists() else scratch).stat().st_mode
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for any other process or thread that holds `path`. The lock dies with its process."""
    from filelock import FileLock, Timeout  # it takes a while to import, and few commands need it

    check_output(path)
    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # filelock starts again if it finds that it has locked a file that is gone.
            with suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()


def version_of(path: Path) -> bytes | None:
    """Return a digest of a model file's start, which holds its history and array checksums."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_HEAD_BYTES)).digest()


def scratch_file(folder: str | None) -> IO[bytes]:
    """Return a file without a name, which the system removes even if the process is killed."""
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError as error:
        raise SettingsError(f"cache_dir: cannot write in {folder}: {error.strerror}") from None
