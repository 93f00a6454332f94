"""Every model by name. Once listed here, the command line and the contract tests know it."""

import inspect
from collections.abc import Mapping
from typing import Any

from ctrkit.errors import SettingsError, suggestion
from ctrkit.models.base import Network
from ctrkit.models.deepfm import DeepFM
from ctrkit.settings import DECLARED, checked

MODELS: dict[str, type[Network]] = {
    "deepfm": DeepFM,
}


def network_type(name: str) -> type[Network]:
    if name not in MODELS:
        raise SettingsError(f"there is no model {name!r}; {suggestion(name, MODELS)}")
    return MODELS[name]


def declared_options(name: str) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(network_type(name).__init__).parameters
    return {key: value for key, value in parameters.items() if value.kind is value.KEYWORD_ONLY}


def checked_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of the model's own settings: those given, checked, and defaults for the rest."""
    declared = declared_options(name)
    options = {key: parameter.default for key, parameter in declared.items()}
    for key, value in given.items():
        if key not in declared:
            known = [*declared, *(setting.name for setting in DECLARED)]
            raise SettingsError(f"{key!r} is not a setting of {name}; {suggestion(key, known)}")
        options[key] = checked(key, value, declared[key].annotation)
    return options
