"""The server's settings. `ctrkit --help` imports this, so it loads only the standard library."""

import ipaddress
from dataclasses import dataclass

from ctrkit.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    name: str = "model"
    token: str | None = None
    no_token: bool = False
    max_body: int = 4 << 20
    max_rows: int = 10_000
    max_work: float = 5.0
    max_queue: int = 256

    def __post_init__(self) -> None:
        if not (self.token or self.no_token or _is_loopback(self.host)):
            raise SettingsError(
                f"other machines can reach {self.host}; set CTRKIT_TOKEN to a secret that callers "
                "send as a bearer token, or serve without one by --no-token"
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
