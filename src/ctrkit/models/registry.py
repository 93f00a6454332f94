"""Every model by name. Once listed here, the command line and the contract tests know it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch import nn

from ctrkit.errors import SettingsError, suggestion
from ctrkit.models.afm import AFM
from ctrkit.models.autoint import AutoInt
from ctrkit.models.base import Network
from ctrkit.models.dcn import DCN
from ctrkit.models.dcnv2 import DCNV2
from ctrkit.models.deepfm import DeepFM
from ctrkit.models.din import DIN
from ctrkit.models.dlrm import DLRM
from ctrkit.models.dnn import DNN
from ctrkit.models.esmm import ESMM
from ctrkit.models.fcn import FCN
from ctrkit.models.ffm import FFM
from ctrkit.models.fibinet import FiBiNET
from ctrkit.models.finalmlp import FinalMLP
from ctrkit.models.fm import FM
from ctrkit.models.fwfm import FwFM
from ctrkit.models.lr import LR
from ctrkit.models.masknet import MaskNet
from ctrkit.models.mmoe import MMoE
from ctrkit.models.nfm import NFM
from ctrkit.models.pnn import IPNN, OPNN
from ctrkit.models.widedeep import WideDeep
from ctrkit.models.xdeepfm import XDeepFM
from ctrkit.settings import DECLARED, checked

MODELS: dict[str, type[Network]] = {
    "lr": LR,
    "fm": FM,
    "ffm": FFM,
    "fwfm": FwFM,
    "afm": AFM,
    "nfm": NFM,
    "dnn": DNN,
    "widedeep": WideDeep,
    "deepfm": DeepFM,
    "dcn": DCN,
    "dcnv2": DCNV2,
    "xdeepfm": XDeepFM,
    "ipnn": IPNN,
    "opnn": OPNN,
    "autoint": AutoInt,
    "fibinet": FiBiNET,
    "masknet": MaskNet,
    "dlrm": DLRM,
    "finalmlp": FinalMLP,
    "fcn": FCN,
    "din": DIN,
    "mmoe": MMoE,
    "esmm": ESMM,
}
_BUILT_IN = frozenset(MODELS)
DEFAULT_MODEL = "deepfm"
COMPARED_MODELS = ("lr", "fm", "dnn", DEFAULT_MODEL, "dcnv2")  # unless others are named
Module = TypeVar("Module", bound=type[nn.Module])


def register(name: str) -> Callable[[Module], Module]:
    """A class decorator that makes a module trainable, and loadable, as `model=name`."""

    def add(module: Module) -> Module:
        if name in _BUILT_IN:
            raise SettingsError(f"{name!r} is a built-in model; choose another name")
        # A replay would silently skip whatever Python the module runs, so it must ask for one.
        attributes = {
            "__doc__": module.__doc__,
            "replayable": vars(module).get("replayable", False),
        }
        MODELS[name] = type(module.__name__, (module, Network), attributes)
        return module

    return add


def network_type(name: str) -> type[Network]:
    if name not in MODELS:
        raise SettingsError(f"there is no model {name!r}; {suggestion(name, MODELS)}")
    return MODELS[name]


def multi_task_models() -> list[str]:
    return [name for name in MODELS if name in _BUILT_IN and MODELS[name].predicts_several]


def multi_task_model(*, is_funnel: bool) -> str:
    return next(name for name in multi_task_models() if MODELS[name].is_funnel == is_funnel)


def reading_of(name: str | None) -> dict[str, bool]:
    """How a model wants the data read, as keywords of `data.infer`."""
    network = network_type(name) if name else Network
    return {"is_funnel": network.is_funnel, "finds_histories": network.finds_histories}


def declared_options(name: str) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(network_type(name).__init__, eval_str=True).parameters
    return {key: value for key, value in parameters.items() if value.kind is value.KEYWORD_ONLY}


def checked_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of the model's own settings: those given, checked, and defaults for the rest."""
    declared = declared_options(name)
    options = {key: parameter.default for key, parameter in declared.items()}
    for key, value in given.items():
        if key not in declared:
            known = [*declared, *(setting.name for setting in DECLARED)]
            raise SettingsError(f"{key!r} is not a setting of {name}; {suggestion(key, known)}")
        kind = declared[key].annotation
        is_annotated = kind is not inspect.Parameter.empty
        options[key] = checked(key, value, kind if is_annotated else type(options[key]))
    for key, value in options.items():
        if value is inspect.Parameter.empty:
            raise SettingsError(f"{name} needs the setting {key!r}")
    return options
