"""Starting the workers, and the threads that keep their model current."""

import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ctrkit.errors import needing_extra
from ctrkit.serving.options import Options

with needing_extra("serve"):
    import uvicorn

    from ctrkit.serving.versions import POLL_SECONDS, Publisher

_OPTIONS = "CTRKIT_SERVER_OPTIONS"
# prometheus_client reads this as it is imported, and then keeps each process's counts there.
_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_DRAIN_SECONDS = 30


def serve(model: Path, options: Options) -> None:
    # uvicorn passes the signal on once it has drained, and the folder must still be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="ctrkit-", ignore_cleanup_errors=True) as folder:
        os.environ |= {_OPTIONS: json.dumps(asdict(options)), _FOLDER: folder}
        with needing_extra("serve"):
            import ctrkit.serving.app  # noqa: F401
        _keep_calling(Publisher(model.absolute(), Path(folder)).poll)
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=options.host,
            port=options.port,
            workers=options.workers,
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )


def worker_app() -> Any:
    from ctrkit.serving.app import create_app
    from ctrkit.serving.worker import Worker

    worker = Worker(Options(**json.loads(os.environ[_OPTIONS])), Path(os.environ[_FOLDER]))
    _keep_calling(worker.poll)
    return create_app(worker)


def _keep_calling(poll: Callable[[], None]) -> None:
    def loop() -> None:
        while True:
            time.sleep(POLL_SECONDS)
            poll()

    threading.Thread(target=loop, daemon=True).start()
