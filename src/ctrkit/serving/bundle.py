"""Turn a model file or an export into a checked export whose tables workers can map.

This runs as a process of its own, so that torch and a broken file both stay out of the server.
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from ctrkit._runtime.locations import locate
from ctrkit.ensemble import artifact
from ctrkit.errors import CtrkitError, ModelFileError
from ctrkit.inference import exports
from ctrkit.scorer import Scorer

EXPORT = "model.onnx"


def prepare(source: Path, folder: Path) -> str:
    """Returns the model's version."""
    if not source.is_file():
        raise ModelFileError(f"there is no model file at {source}")
    version, target = _version(source), folder / EXPORT
    if artifact.is_model_file(source):
        from ctrkit.model import load

        load(source).export(target, external_data=True)
    else:
        model = exports.read(source).model
        tensors, beside = model.graph.initializer, str(source.resolve().parent)
        try:
            constants = {tensor.name: numpy_helper.to_array(tensor, beside) for tensor in tensors}
        except Exception as error:  # of many kinds
            raise ModelFileError(f"{source} is damaged, or lacks its .data file: {error}") from None
        del tensors[:]
        exports.write(model, constants, target, EXPORT, external=True)
    try:
        scorer = Scorer(target)
        scores = scorer.predict([dict.fromkeys(column.name for column in scorer.columns)])
    except ModelFileError as error:
        raise ModelFileError(str(error).replace(str(target), str(source))) from None
    if not np.isfinite(scores).all():
        raise ModelFileError(f"{source} gives scores that are not numbers")
    if _version(source) != version:
        raise ModelFileError(f"{source} changed while it was being read")
    return version


def _version(path: Path) -> str:
    return exports.digest(path)[:12]


if __name__ == "__main__":
    try:
        with exports.fetched(locate(json.load(sys.stdin))) as file:
            print(prepare(file, Path(sys.argv[1])))
    except (CtrkitError, OSError) as error:
        sys.exit(str(error))
