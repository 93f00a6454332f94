"""An export opened in ONNX Runtime, to be fed from the middle."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from ctrkit.errors import ModelFileError
from ctrkit.features.schema import Schema
from ctrkit.scoring import files
from ctrkit.scoring.layout import CODES, Layout


class Session:
    def __init__(self, path: Path, threads: int) -> None:
        model, described = files.read(path)
        self.schema = Schema.from_dict(described["schema"])
        self.layout = Layout.of(self.schema)
        tensors, graph = self.layout.tensors(), model.graph
        self._outputs, self._targets = self.schema.outputs, len(self.schema.targets)
        nodes, used = files.needed(graph.node, self._outputs, tensors)
        del graph.node[:], graph.input[:]
        graph.node.extend(nodes)
        graph.input.extend(files.declared(name, *form) for name, form in tensors.items())
        for place in reversed(range(len(graph.initializer))):
            if graph.initializer[place].name not in used:
                del graph.initializer[place]
        if self.layout.coded:
            graph.output.append(files.declared(CODES, np.int32, [None]))
            self._outputs.append(CODES)
        self._session = _open(model, path, threads)

    def run(self, fed: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The probabilities, and the cells' codes if there are any."""
        found = self._session.run(self._outputs, fed)
        return [stacked(found[: self._targets]), *found[self._targets :]]


def stacked(outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[0] if len(outputs) == 1 else np.column_stack(outputs)


def _open(model: onnx.ModelProto, path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # It keeps a plan for each shape that it meets, and the shapes of lists never end.
    options.enable_mem_pattern = False
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, str(path.resolve().parent))
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:  # its errors have no base class of their own
        raise ModelFileError(f"{path} is damaged, or its .data file is missing: {error}") from None
