"""One process of test_distributed. It runs commands, with any twist that a name asks for."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from unittest.mock import patch

from ctrkit.cli.app import app
from ctrkit.cli.launch import launched
from ctrkit.data import cache, survey
from ctrkit.training import trainer
from ctrkit.training.device_learner import DeviceLearner
from ctrkit.training.learner import Learner


def dying_once(name):
    step, steps = Learner.step, count()

    def maybe_die(*arguments):
        if (
            next(steps) == int(name.split()[-1])
            and os.environ["RANK"] == "1"
            and not Path(name).exists()
        ):
            Path(name).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments)

    return maybe_die


cache.WINDOW_CELLS, survey._SAMPLE_ROWS = 3000, 1000
with launched(["train"]) as cluster:
    for name, command in json.loads(sys.argv[1]).items():
        learner = DeviceLearner if name == "device" else trainer.CpuLearner
        step = dying_once(name) if name.startswith("killed") else Learner.step
        with patch.object(trainer, "CpuLearner", learner), patch.object(Learner, "step", step):
            app(command.split(), standalone_mode=False, obj=cluster)
        cluster.any(True)  # the next command may read this one's model
