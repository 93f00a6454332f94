"""Saving a job as it goes, so that it can carry on after it is killed.

A resumed job runs the same code from its start. Each part that it makes is filled from the file
as it appears, and a run that is already over takes no step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from time import monotonic
from typing import Any, Protocol, TypeVar

import torch

from ctrkit._runtime.checks import check_alike
from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.files import check_output, remove_scraps
from ctrkit._runtime.locations import Location
from ctrkit._runtime.reporter import Reporter
from ctrkit.embedding.randomness import generator
from ctrkit.ensemble import artifact
from ctrkit.errors import ModelFileError, SettingsError, StorageError, listing
from ctrkit.training.best import BestWeights
from ctrkit.training.learner import Learner
from ctrkit.training.loop import Run

Result = TypeVar("Result")
_WORK_PER_SAVE = 20  # so that saving takes a twentieth of the time at most
_USUAL_SECONDS = 60.0


class _Part(Protocol):
    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class _Randomness:
    def state(self) -> dict[str, Any]:
        return {"torch": generator().get_state().numpy()}

    def restore(self, state: dict[str, Any]) -> None:
        generator().set_state(torch.tensor(state["torch"]))


class Checkpoint:
    """Without a path, it saves nothing."""

    def __init__(
        self,
        path: Location | None = None,
        identity: Callable[[], dict[str, Any]] = dict,
        every: float | None = None,
        cluster: Cluster = SINGLE,
    ) -> None:
        self._path, self._identity, self._every = path, cache(identity), every
        self._due = monotonic() + (_USUAL_SECONDS if every is None else every)
        self._steps, self._cluster = count(), cluster
        self._parts: dict[str, _Part] = {}
        self._saved: dict[str, Any] = {}
        self._results: dict[str, Any] = {}

    def open(self, resume: bool, reporter: Reporter) -> None:
        assert self._path
        self._say = reporter.say
        check_output(self._path)
        if resume and len(set(self._cluster.all_gather(self._path.exists()))) > 1:
            raise SettingsError(f"only some processes see {self._path}; put it on a shared disk")
        if not self._path.exists():
            if resume:
                reporter.say(f"There is no {self._path}, so training starts from the beginning.")
        elif resume:
            self._load(self._path)
            reporter.say(f"Resuming from {self._path}.")
        else:
            reporter.say(f"Starting again. To carry on from {self._path}, stop and add --resume.")

    @contextmanager
    def following(
        self, name: str, learner: Learner, run: Run, best: BestWeights | None = None
    ) -> Iterator[None]:
        """Around a run. The learner and the run stay in every later checkpoint."""
        self._follow({f"{name} learner": learner, f"{name} run": run})
        passing: dict[str, _Part] = {}
        if not run.is_over:
            passing = {"randomness": _Randomness()} | ({"best": best} if best else {})
        if self._path and best and passing and self._saved.get("best"):
            with artifact.refusing_damage(self._path):
                if arrays := self._saved["best"]["arrays"]:
                    live = learner.averaged.state()
                    check_alike(arrays, [live["table"], *live["network"].values()], "the best")
        self._follow(passing)
        yield
        for key in passing:
            self._parts.pop(key, None)

    def forget_learner(self, name: str) -> None:
        self._parts.pop(f"{name} learner", None)

    def remember(self, name: str, compute: Callable[[], Result]) -> Result:
        """For a result of learners that a later checkpoint no longer holds."""
        if not self._path or name not in self._results:
            self._results[name] = compute()
        result: Result = self._results[name]
        return result

    def watch(self, *_: Any) -> None:
        """Between two steps."""
        cluster, started = self._cluster, monotonic()
        is_vote = self._every == 0 or not next(self._steps) % cluster.vote_steps
        if not (self._path and is_vote and cluster.any(started >= self._due)):
            return
        parts = {name: part.state() for name, part in self._parts.items()}
        if cluster.is_leader:
            remove_scraps(self._path)
            state = {"identity": self._identity(), "parts": parts, "results": self._results}
            try:
                artifact.write(state, self._path)
            except StorageError as error:  # an outage may be over by the end of the run
                self._say(f"Training goes on without a new checkpoint: {error}")
        wait = max(_USUAL_SECONDS, _WORK_PER_SAVE * (monotonic() - started))
        self._due = monotonic() + (wait if self._every is None else self._every)

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
            remove_scraps(self._path)

    def _follow(self, parts: dict[str, _Part]) -> None:
        if not self._path:
            return
        for name, part in parts.items():
            self._parts[name] = part
            if name in self._saved:
                with artifact.refusing_damage(self._path):
                    check_alike(saved := self._saved.pop(name), part.state(), name)
                    part.restore(saved)

    def _load(self, path: Location) -> None:
        state, identity = artifact.read(path, mapped=True), self._identity()
        if "identity" not in state:
            raise ModelFileError(f"{path} is not a checkpoint")
        with artifact.refusing_damage(path):
            before, now = state["identity"]["settings"], identity["settings"]
            changed = [name for name in before | now if before.get(name) != now.get(name)]
            is_other_data = state["identity"]["data"] != identity["data"]
            self._saved, self._results = dict(state["parts"]), dict(state["results"])
        if changed or is_other_data:
            causes = ["the rows, or how they are read, have changed"] * is_other_data
            causes += [f"these settings differ: {listing(changed)}"] * bool(changed)
            raise SettingsError(
                f"cannot resume from {path}: {', and '.join(causes)}; "
                "leave out --resume to start again"
            )
