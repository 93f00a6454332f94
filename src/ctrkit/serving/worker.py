"""The state of one serving process."""

import logging
from pathlib import Path

from ctrkit.errors import ModelFileError
from ctrkit.serving.metrics import Metrics
from ctrkit.serving.options import Options
from ctrkit.serving.versions import Served, Subscriber


class Worker:
    served: Served

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.metrics = options, Metrics(folder)
        self._subscriber = Subscriber(folder)
        self._take_newer()

    def poll(self) -> None:
        self.metrics.count()
        try:
            self._take_newer()
        except (ModelFileError, OSError) as error:
            logging.getLogger("uvicorn.error").error("Keeping the old model: %s", error)

    def _take_newer(self) -> None:
        if served := self._subscriber.newer():
            # A first call is slow, and no request should be that one.
            served.scorer.predict([dict.fromkeys(c.name for c in served.scorer.columns)])
            self.metrics.watch(served)
            self.served = served
