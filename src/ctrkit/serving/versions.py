"""Handing each new version of the model file to the workers, through a private folder."""

import json
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ctrkit._runtime.budget import Costs
from ctrkit._runtime.files import replacing
from ctrkit._runtime.locations import Location, Remote, address_of
from ctrkit.errors import CtrkitError, ModelFileError, StorageError
from ctrkit.inference import exports
from ctrkit.scorer import Scorer
from ctrkit.serving.bundle import EXPORT
from ctrkit.serving.compatibility import breaking_changes
from ctrkit.serving.folder import Note, read_note, restore_folder
from ctrkit.serving.lanes import measure_costs

POLL_SECONDS = 0.2
_STORE_POLL_SECONDS = 2  # each look at an object is a request that is paid for
FAILED, INCOMPATIBLE = "failed", "incompatible"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30
_PREPARING_SECONDS = 3600
_POINTER = "current.json"
_log = logging.getLogger("uvicorn.error")


class _Incompatible(CtrkitError):
    """Trying the same file again would not help."""


class _Reloading:
    """Tries to load each new thing, and tries again after each failure with a growing pause."""

    def __init__(self, loaded: object = None) -> None:
        self.problem = ""
        self._wanted, self._due, self._pause, self._logged = loaded, math.inf, _FIRST_PAUSE, ""

    def attempt(self, wanted: object, load: Callable[[], None]) -> None:
        if wanted != self._wanted:
            self._wanted, self._due, self._pause, self._logged = wanted, 0, _FIRST_PAUSE, ""
        if time.monotonic() < self._due:
            return
        try:
            load()
            self.problem, self._due = "", math.inf
        except _Incompatible as error:
            self.problem, self._due = INCOMPATIBLE, math.inf
            _log.error("Keeping the old model: %s", error)
        except Exception as error:
            self.problem, self._due = FAILED, time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            if (reason := str(error) or repr(error)) != self._logged:
                self._logged = reason
                _log.error("Keeping the old model, and will try again: %s", reason)


class _Bundle:
    """A prepared export. Its files stay open, so that they can be put back if they are removed."""

    def __init__(self, source: Location, folder: Path) -> None:
        restore_folder(folder)
        with ExitStack() as self._cleanup:
            self.path = Path(tempfile.mkdtemp(dir=folder))
            self._cleanup.callback(shutil.rmtree, self.path, ignore_errors=True)
            self.version = _prepare(source, self.path)
            paths = list(self.path.iterdir())
            self.schema = exports.read(self.path / EXPORT).schema
            self._files = {path: self._cleanup.enter_context(path.open("rb")) for path in paths}
            self.remove = self._cleanup.pop_all().close

    def restore(self) -> None:
        for path, file in self._files.items():
            if not path.exists():
                restore_folder(self.path.parent)
                self.path.mkdir(exist_ok=True)
                file.seek(0)
                with replacing(path) as scratch, scratch.open("wb") as copy:
                    shutil.copyfileobj(file, copy)


def _prepare(source: Location, bundle: Path) -> str:
    """Returns the version."""
    ended = subprocess.run(
        [sys.executable, "-P", "-m", "ctrkit.serving.bundle", bundle],
        input=json.dumps(address_of(source)),  # as an argument, an error could show its secret
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"OMP_NUM_THREADS": "1"},  # the workers need the rest
        timeout=_PREPARING_SECONDS,
    )
    if ended.returncode:
        crash = f"reading {source} ended with status {ended.returncode}; it may be damaged"
        raise ModelFileError(ended.stderr.strip() or crash)
    return ended.stdout.split()[-1]


class Publisher:
    """Watches the model file and hands each new version to the workers."""

    def __init__(self, source: Location, folder: Path) -> None:
        self._source, self._folder, self._pointer = source, folder, Note(folder / _POINTER)
        self._reloading, self._due = _Reloading(self._signature()), 0.0
        self._bundles = [_Bundle(source, folder)]
        self._announce()

    def poll(self) -> None:
        if time.monotonic() >= self._due:
            self._reloading.attempt(self._signature(), self._publish)
            if isinstance(self._source, Remote):
                self._due = time.monotonic() + _STORE_POLL_SECONDS
        self._announce()

    def _signature(self) -> tuple[object, ...]:
        try:
            if isinstance(self._source, Remote):
                return self._source.revision()
            status = self._source.stat()
        except (OSError, StorageError):
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _publish(self) -> None:
        bundle = _Bundle(self._source, self._folder)
        if changes := "; ".join(breaking_changes(self._bundles[-1].schema, bundle.schema)):
            bundle.remove()
            raise _Incompatible(
                f"version {bundle.version} would break its callers, since {changes}. "
                "Update the callers, then restart the server"
            )
        self._bundles.append(bundle)
        if len(self._bundles) > 2:  # a worker may still be opening the one before
            self._bundles.pop(0).remove()
        _log.info("Serving version %s", bundle.version)

    def _announce(self) -> None:
        bundle, problem = self._bundles[-1], self._reloading.problem
        bundle.restore()  # a worker that is started later needs it
        self._pointer.keep([bundle.path.name, bundle.version, problem])


@dataclass(frozen=True)
class Served:
    scorer: Scorer
    version: str
    costs: Costs


class Subscriber:
    """Takes each new version of the model into one worker."""

    def __init__(self, folder: Path, take: Callable[[Served], None]) -> None:
        self._folder, self._take = folder, take
        self._reloading, self._publishers_problem = _Reloading(), ""

    @property
    def problem(self) -> str:
        """Why the model in use is not the one in the file; empty if it is."""
        return self._publishers_problem or self._reloading.problem

    def poll(self) -> None:
        if pointer := read_note(self._folder / _POINTER):
            bundle, version, self._publishers_problem = pointer
            self._reloading.attempt(bundle, lambda: self._open(bundle, version))

    def _open(self, bundle: str, version: str) -> None:
        scorer = Scorer(self._folder / bundle / EXPORT)
        self._take(Served(scorer, version, measure_costs(scorer)))
