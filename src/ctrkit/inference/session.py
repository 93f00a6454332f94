"""An export opened in ONNX Runtime, to be fed from the middle."""

import ctypes
import json
import mmap
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import onnx
import onnxruntime

from ctrkit.errors import ModelFileError
from ctrkit.features.aliases import checksum, folded, may_fold
from ctrkit.features.tensors import CELLS, CODES, FOUND, OWNERS, padded_scores
from ctrkit.features.vocabulary import UNKNOWN_CODE
from ctrkit.inference import exports
from ctrkit.inference.layout import METADATA, Layout


class Session:
    """It keeps the export's content, so it can be pickled or forked after the file is gone."""

    _runtime: Any = None  # a pickle or a forked child opens it on first use

    def __init__(self, path: Path, threads: int) -> None:
        model, self.schema, self.broadcast = exports.read(path)
        self._path, self._threads = path.resolve(), threads
        try:
            self.layout = Layout.of(self.schema)
            self._targets = len(self.schema.targets)
            described = {entry.key: entry.value for entry in model.metadata_props}[METADATA]
            ambiguous = json.loads(described).get("ambiguous", {})
            # It has an entry for each vocabulary, unless the export has no aliases.
            self._ambiguous = {name: set(checksums) for name, checksums in ambiguous.items()}
            self._outputs = _outputs(model.graph, self.schema.targets.outputs, self.layout)
            _cut(model.graph, self.layout, self._outputs)
            self._graph = model.SerializeToString()
            self._data = {data.name: _mapped(data) for data in exports.beside(model, path)}
            self._runtime = self._open(self._path.parent)
        except MemoryError:
            raise
        except Exception as error:  # the runtime's errors have no base class of their own
            raise ModelFileError(f"{path} is damaged: {error}") from None

    def run(self, fed: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Returns the probabilities, and the cells' codes if there are any."""
        found = self._run(fed)
        if self._ambiguous and self.layout.coded and found[1].min() <= UNKNOWN_CODE:
            found = self._with_aliases(fed, *found)
        return found

    def _with_aliases(
        self, fed: dict[str, np.ndarray], scores: np.ndarray, codes: np.ndarray
    ) -> list[np.ndarray]:
        """The graph cannot fold text, so it runs again if an unknown value has another fold."""
        places = np.flatnonzero(codes <= UNKNOWN_CODE)
        texts = fed[CELLS][places].tolist()
        if not may_fold("".join(texts)):
            return [scores, np.abs(codes)]
        cells = fed[CELLS].copy()
        for place, text in zip(places.tolist(), texts, strict=True):
            vocabulary = self.layout.coded[fed[OWNERS][place]].vocabulary
            if (fold := folded(text)) and checksum(fold) not in self._ambiguous.get(vocabulary, ()):
                cells[place] = fold
        # One row is enough to look up all the cells, and mostly none is found.
        one_row = {name: tensor[:1] if tensor.ndim > 1 else tensor for name, tensor in fed.items()}
        is_alias = (self._run(one_row | {CELLS: cells})[1] > UNKNOWN_CODE) & (codes <= UNKNOWN_CODE)
        if is_alias.any():
            scores, codes = self._run(fed | {CELLS: np.where(is_alias, cells, fed[CELLS])})
        return [scores, np.abs(codes)]

    def _run(self, fed: dict[str, np.ndarray]) -> list[np.ndarray]:
        runtime = self._runtime or self._reopen()
        try:
            found = runtime.run(self._outputs, fed)
        except Exception as error:  # such as an index out of range, which the runtime checks
            if isinstance(error, MemoryError) or "alloc" in str(error):
                raise MemoryError(f"scoring ran out of memory: {error}") from None
            raise ModelFileError(f"{self._path} is damaged: {error}") from None
        return [stacked(found[: self._targets]), *found[self._targets :]]

    def __getstate__(self) -> dict[str, Any]:
        data = {name: bytes(content) for name, content in self._data.items()}
        return vars(self) | {"_runtime": None, "_data": data}

    def abandon_runtime(self) -> None:
        """A forked child lacks the runtime's threads, so it must neither use nor destroy it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._runtime))
        self._runtime = None

    def _reopen(self) -> Any:
        # A forked child goes on sharing the data file. A pickle has its own copy of the content.
        if not any(isinstance(content, bytes) for content in self._data.values()):
            with suppress(Exception):  # the file may be gone
                self._runtime = self._open(self._path.parent)
                return self._runtime
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self._data.items():
                Path(folder, name).write_bytes(content)
            self._runtime = self._open(Path(folder))
        return self._runtime

    def _open(self, folder: Path) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        # It keeps a plan for each shape that it meets, and the shapes of lists never end.
        options.enable_mem_pattern = False
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
        if self._threads != 1:
            _threaded().add(self)
        return onnxruntime.InferenceSession(self._graph, options, enable_fallback=False)


def stacked(outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[0][:, None] if len(outputs) == 1 else np.column_stack(outputs)


def _outputs(graph: onnx.GraphProto, scores: list[str], layout: Layout) -> list[str]:
    """An older export has neither padding nor aliases."""
    computed = {name for node in graph.node for name in node.output}
    scores = [padded_scores(name) if padded_scores(name) in computed else name for name in scores]
    return [*scores, FOUND if FOUND in computed else CODES] if layout.coded else scores


def _cut(graph: onnx.GraphProto, layout: Layout, outputs: list[str]) -> None:
    """Make the layout's tensors the inputs, and drop all that comes before them."""
    tensors = layout.tensors()
    nodes, used = exports.needed(graph.node, outputs, tensors)
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.extend(nodes)
    graph.input.extend(exports.declared(name, *form) for name, form in tensors.items())
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in used:
            del graph.initializer[place]
    for name in outputs:
        kind = np.int32 if name in (CODES, FOUND) else np.float32
        graph.output.append(exports.declared(name, kind, [None]))


def _mapped(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@cache
def _threaded() -> WeakSet[Session]:
    """Returns the sessions that have threads, which each forked child opens afresh."""
    sessions = WeakSet[Session]()

    def abandon() -> None:
        for session in sessions:
            session.abandon_runtime()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=abandon)
    return sessions
