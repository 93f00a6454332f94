"""Settings from keywords and a TOML file, wherever that is."""

from collections.abc import Mapping
from typing import Any

from ctrkit._runtime.files import fetched
from ctrkit._runtime.locations import Where, locate
from ctrkit.settings import Settings, make_settings


def configured(given: Mapping[str, Any], config: Where | None) -> Settings:
    if not config:
        return make_settings(given)
    with fetched(locate(config)) as file:
        return make_settings(given, file)
