"""Handing each new version of the model file to the workers, through a private folder."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ctrkit.errors import ModelFileError
from ctrkit.files import replacing
from ctrkit.scorer import Scorer
from ctrkit.serving.bundle import EXPORT

POLL_SECONDS = 0.2
_POINTER = "current"
_log = logging.getLogger("uvicorn.error")


class Publisher:
    """There is one, beside the workers."""

    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._bundles: list[Path] = []
        self._seen = self._signature()
        self._publish()

    def poll(self) -> None:
        if (signature := self._signature()) != self._seen:
            self._seen = signature
            try:
                _log.info("Serving version %s", self._publish())
            except (ModelFileError, OSError) as error:
                _log.error("Keeping the old model: %s", error)

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self._source.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _publish(self) -> str:
        bundle = Path(tempfile.mkdtemp(dir=self._folder))
        command = [
            sys.executable,
            "-P",
            "-m",
            "ctrkit.serving.bundle",
            str(self._source),
            str(bundle),
        ]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # the workers need the rest
        ended = subprocess.run(command, capture_output=True, text=True, env=one_thread)
        if ended.returncode:
            shutil.rmtree(bundle)
            raise ModelFileError(ended.stderr.strip() or f"cannot read {self._source}")
        version = ended.stdout.split()[-1]
        with replacing(self._folder / _POINTER) as pointer:
            pointer.write_text(f"{bundle.name} {version}")
        self._bundles.append(bundle)
        if len(self._bundles) > 2:  # a worker may still be opening the one before
            shutil.rmtree(self._bundles.pop(0), ignore_errors=True)
        return version


@dataclass(frozen=True)
class Served:
    scorer: Scorer
    version: str


class Subscriber:
    """There is one in each worker."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._seen = folder, ""

    def newer(self) -> Served | None:
        pointer = (self._folder / _POINTER).read_text()
        if pointer == self._seen:
            return None
        self._seen, (bundle, version) = pointer, pointer.split()
        return Served(Scorer(self._folder / bundle / EXPORT), version)
