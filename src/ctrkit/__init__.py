"""Click-through-rate prediction: a raw click log in, a calibrated model out."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctrkit.errors import (
    CtrkitError,
    DataError,
    ModelFileError,
    OutOfMemoryError,
    SettingsError,
    StorageError,
)

if TYPE_CHECKING:
    from ctrkit.api import compare, train, tune
    from ctrkit.embedding.table import Embedded, Needs
    from ctrkit.model import Model, load
    from ctrkit.models.base import Network, Spec
    from ctrkit.models.registry import register
    from ctrkit.scorer import Scorer

__all__ = [
    "CtrkitError",
    "DataError",
    "Embedded",
    "Model",
    "ModelFileError",
    "Needs",
    "Network",
    "OutOfMemoryError",
    "Scorer",
    "SettingsError",
    "Spec",
    "StorageError",
    "compare",
    "load",
    "register",
    "train",
    "tune",
]

# An idle OpenMP thread spins for milliseconds by default, which can stall training
# when another process wants the same cores. This counts only if torch is not yet loaded.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# ONNX Runtime reports its use to Microsoft, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, since they load torch.
_HOMES = {
    "train": "api",
    "compare": "api",
    "tune": "api",
    "Scorer": "scorer",
    "Model": "model",
    "load": "model",
    "register": "models.registry",
    "Network": "models.base",
    "Spec": "models.base",
    "Embedded": "embedding.table",
    "Needs": "embedding.table",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("ctrkit.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'ctrkit' has no attribute {name!r}")
    return getattr(import_module(f"ctrkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
