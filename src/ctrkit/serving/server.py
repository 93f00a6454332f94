"""Starting the workers, and the threads that keep their model current."""

import gc
import json
import logging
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

from ctrkit._runtime.locations import Location
from ctrkit.errors import needing_extra
from ctrkit.serving.options import Options

with needing_extra("serve"):
    import uvicorn

    from ctrkit.serving.versions import POLL_SECONDS, Publisher

_OPTIONS = "CTRKIT_SERVER_OPTIONS"
_FOLDER = "CTRKIT_SERVER_FOLDER"
# How long a scoring thread may keep the interpreter lock from the event loop.
_SWITCH_SECONDS = 0.0005
_DRAIN_SECONDS = 30


def serve(model: Location, options: Options) -> None:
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
    _keep_calling(worker.subscriber.poll)
    _keep_calling(worker.metrics.count)
    app = create_app(worker)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or each full collection walks through every module, while requests wait
    return app


def _keep_calling(poll: Callable[[], None]) -> None:
    def loop() -> None:
        logged = ""
        while True:
            time.sleep(POLL_SECONDS)
            try:
                poll()
                logged = ""
            except Exception as error:
                if type(error).__name__ != logged:
                    logging.getLogger("uvicorn.error").exception("A background task will retry")
                logged = type(error).__name__

    threading.Thread(target=loop, daemon=True).start()
