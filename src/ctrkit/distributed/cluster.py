"""The processes that torchrun started. They read, train and score as a single one would."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.files import scratch_file
from ctrkit.data.cache import RowCache
from ctrkit.distributed.cache import SharedCache
from ctrkit.distributed.learners import ShardedCpuLearner, ShardedDeviceLearner
from ctrkit.distributed.messages import Ranks, Spool
from ctrkit.distributed.table import ShardedNetwork
from ctrkit.distributed.transport import process_group
from ctrkit.ensemble.network import NetworkMember
from ctrkit.features.parser import Parser
from ctrkit.features.rows import Key, Rows, recoded
from ctrkit.features.vocabulary import Vocabulary
from ctrkit.training.cpu_learner import CpuLearner
from ctrkit.training.device_learner import CudaLearner, DeviceLearner

_COUNTERPARTS: dict[type, Any] = {
    RowCache: SharedCache,
    NetworkMember: ShardedNetwork,
    CpuLearner: ShardedCpuLearner,
    CudaLearner: ShardedDeviceLearner,
    DeviceLearner: ShardedDeviceLearner,
}


@contextmanager
def joined() -> Iterator["Torchrun"]:
    with process_group() as (rank, size):
        yield Torchrun(rank, size)


class Torchrun(Ranks):
    def counterpart(self, kind: Any) -> Any:
        return partial(_COUNTERPARTS[kind], ranks=self)

    def share(self, source: Any) -> Any:
        return source.share(self.rank, self.size)

    def pooled(self, blocks: Iterator[Any], folder: str | None, parser: Any) -> Iterator[Any]:
        with scratch_file(folder) as file:
            spool = Spool(file, self)
            for rows in blocks:
                spool.add(rows.state())
            codes = self._merge_vocabularies(parser) if parser else {}

            def recode(state: Any) -> Any:
                rows = Rows.from_state(state)
                return Rows(rows.columns | {k: recoded(rows[k], codes[k]) for k in codes}).state()

            yield from map(Rows.from_state, spool.in_turn(recode))

    def in_order(self, batches: Iterator[Any]) -> Iterator[Any]:
        with scratch_file(None) as file:
            spool, is_empty = Spool(file, self), True
            for batch in batches:
                if len(batch):
                    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                        writer.write_batch(batch)
                    spool.add(np.frombuffer(sink.getvalue(), np.uint8))
            for message in spool.in_turn():
                is_empty = False
                yield from pa.ipc.open_stream(pa.py_buffer(message))
            if is_empty:
                yield batch

    def _merge_vocabularies(self, parser: Parser) -> dict[Key, np.ndarray]:
        """Number the values as one process would have, and return the new code of each old one."""
        codes = {}
        for name, local in parser.coders.items():
            if isinstance(local, Vocabulary):
                parser.coders[name] = merged = Vocabulary()
                for sender in range(self.size):
                    found = merged.absorb(self.broadcast(local.state(), sender))
                    if sender == self.rank:
                        codes[name] = found
        inputs = parser.schema.inputs
        return {(c.name, ""): codes[c.vocabulary] for c in inputs if c.vocabulary in codes}
