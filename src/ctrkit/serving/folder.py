"""The temporary folder through which the server's processes talk.

The system may empty or remove it at any time. So each process keeps what it has written there, and
writes it again when it is gone.
"""

import json
import os
from pathlib import Path
from typing import Any


def restore_folder(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # While it was gone, another user could have taken its name.
    if folder.is_symlink() or (hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()):
        raise PermissionError(f"{folder} is no longer the server's folder; restart the server")


class Note:
    """A small JSON file that one process keeps current."""

    def __init__(self, path: Path) -> None:
        self._path, self._written = path, None

    def keep(self, content: Any) -> None:
        if content != self._written or not self._path.exists():
            restore_folder(self._path.parent)
            scratch = self._path.with_suffix(".new")
            scratch.write_text(json.dumps(content))
            scratch.replace(self._path)
            self._written = content


def read_note(path: Path) -> Any:
    """Returns None while the note is gone."""
    try:
        restore_folder(path.parent)
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None
