"""Writing files so that a failure never harms what was there."""

import glob
import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from ctrkit._runtime.locations import Location, Remote, Where, locate
from ctrkit.errors import CtrkitError, SettingsError, StorageError

_HEAD_BYTES = 1 << 20
_CLAIM_SECONDS = 600


def check_output(out: Where, inputs: Iterable[Where] = ()) -> Location:
    """Refuse, before the work starts, an output that could not or must not be written."""
    path = locate(out)
    if isinstance(path, Remote):
        _check_object(path)
    else:
        _check_file(path)
    if any(_is_same(path, locate(other)) for other in inputs):
        raise SettingsError(f"{path} is also an input; choose another output")
    return path


def _check_object(path: Remote) -> None:
    bucket, path = replace(path, key=PurePosixPath(path.parts[0])), path.as_listed()
    if path == bucket or path.is_dir():
        raise SettingsError(f"cannot write {path}: it is a bucket or a folder")
    with suppress(StorageError):  # the user's rights may cover only a prefix
        if not (path.exists() or bucket.exists()):
            raise SettingsError(f"cannot write {path}: there is no bucket {bucket}")


def _check_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise SettingsError(f"cannot write {path}: it is not a regular file")
    if not path.parent.is_dir():
        raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise SettingsError(f"cannot write {path}: the folder is read-only")


def _is_same(path: Location, other: Location) -> bool:
    if isinstance(path, Remote) or isinstance(other, Remote):
        return path == other
    return path.samefile(other) if path.exists() and other.exists() else path == other


def remove_scraps(path: Location) -> None:
    """Delete the scratch files left by a process that was killed while `replacing` `path`."""
    if isinstance(path, Remote):
        return
    path = path.resolve()
    scraps = f".{'[0-9a-f]' * 8}.{glob.escape(path.name)}"
    for scrap in path.parent.glob(scraps):
        scrap.unlink(missing_ok=True)
    for folder in path.parent.glob(f"{scraps}*.parts"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    check_output(path)
    if isinstance(path, Remote):
        with stand_in(path) as scratch:
            scratch.touch()
            yield scratch
            path.upload(scratch)
        return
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
def stand_in(path: Remote) -> Iterator[Path]:
    """Yield a local path of the same name, in a new folder. Errors name the object instead."""
    with tempfile.TemporaryDirectory(prefix="ctrkit-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        try:
            yield folder / path.name
        except CtrkitError as error:
            error.args = (str(error).replace(f"{folder}{os.sep}", f"{path.parent}/"),)
            raise


@contextmanager
def fetched(path: Location) -> Iterator[Path]:
    """Yield the file itself, or a local copy of the object, which is absent if the object is."""
    if isinstance(path, Path):
        yield path
        return
    with stand_in(path) as copy:
        if path.is_file():
            path.download(copy)
        yield copy


@contextmanager
def kept_at(path: Location) -> Iterator[Path]:
    """Yield a local file to add to. An object gets its content at the end, even after a failure."""
    with fetched(path) as file:
        try:
            yield file
        finally:
            if isinstance(path, Remote) and file.exists():
                path.upload(file)


@contextmanager
def locked(path: Location, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for any other process or thread that holds `path`. The lock dies with its process."""
    from filelock import FileLock, Timeout  # it takes a while to import, and few commands need it

    check_output(path)
    if isinstance(path, Remote):  # a store has no locks, so only this user and machine wait
        name = hashlib.sha256(f"{os.path.expanduser('~')} {path}".encode()).hexdigest()
        path = Path(tempfile.gettempdir(), f"ctrkit-{name}")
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


@contextmanager
def claimed(path: Location) -> Iterator[None]:
    """Keep other machines from `path` for the length of a save.

    Arrow has no conditional write. But S3 and GCS list an object as soon as it is written, so of
    two writers that each leave a claim and then look, at least one sees the other's.
    """
    if isinstance(path, Path):
        yield
        return
    claim = path.with_name(f".{path.name}.{secrets.token_hex(4)}.claim")
    try:
        with stand_in(claim) as empty, suppress(StorageError):  # the rights may cover only `path`
            empty.touch()
            while _is_contested(claim, empty):
                claim.unlink(missing_ok=True)
                time.sleep(secrets.randbelow(2000) / 1000)
        yield
    finally:
        with suppress(StorageError):
            claim.unlink(missing_ok=True)


def _is_contested(claim: Remote, content: Path) -> bool:
    """Leave the claim, and look for others. Old ones lapse, by the store's clock."""
    claim.upload(content)
    pattern = re.escape(claim.name.rsplit(".", 2)[0]) + r"\.[0-9a-f]{8}\.claim"
    others = (o for o in claim.parent.listing() if o != claim and re.fullmatch(pattern, o.name))
    return any(claim.stat().st_mtime - other.stat().st_mtime < _CLAIM_SECONDS for other in others)


def version_of(path: Location) -> bytes | None:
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
