"""The state of one serving process."""

import time
from pathlib import Path

from ctrkit.errors import ModelFileError
from ctrkit.serving.bodies import Bodies
from ctrkit.serving.lanes import Lanes
from ctrkit.serving.metrics import Metrics
from ctrkit.serving.options import Options
from ctrkit.serving.versions import POLL_SECONDS, Served, Subscriber

_STARTING_SECONDS = 30


class Worker:
    served: Served

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.metrics = options, Metrics(folder)
        self.bodies = Bodies(options.max_body, options.max_queue)
        self.lanes = Lanes(options)
        self.subscriber = Subscriber(folder, self._take)
        deadline = time.monotonic() + _STARTING_SECONDS
        self.subscriber.poll()
        while not hasattr(self, "served"):  # the folder may just have been cleaned
            if time.monotonic() > deadline:
                raise ModelFileError(f"a worker could not open the model in {folder}")
            time.sleep(POLL_SECONDS)
            self.subscriber.poll()

    def _take(self, served: Served) -> None:
        self.metrics.watch(served)
        self.served = served
