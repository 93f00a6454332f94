"""What every request passes through: the token, the limits, and the model's version."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ctrkit.serving.refusal import Refusal
from ctrkit.serving.worker import Worker

Endpoint = Callable[[Request], Awaitable[Response]]
# These say nothing of the data, and probes and browsers send no token.
_OPEN = {"/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}


class Guard:
    def __init__(self, app: ASGIApp, worker: Worker, direct: Mapping[str, Endpoint]) -> None:
        """Posts to the `direct` paths skip the app's routing, which costs as much as scoring."""
        self._app, self._worker, self._direct = app, worker, direct

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # One version answers the whole request, whatever replaces it meanwhile.
        scope["served"] = served = self._worker.served
        started, status, route = time.perf_counter(), 0, None

        async def stamped(message: MutableMapping[str, Any]) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"].append((b"x-model-version", served.version.encode()))
            await send(message)

        try:
            self._admit(scope)
            if scope["method"] == "POST" and scope["path"] in self._direct:
                route = scope["path"]
            respond = await self._direct[route](Request(scope, receive)) if route else self._app
            await respond(scope, receive, stamped)
        except Refusal as refusal:
            await refusal.response(scope)(scope, receive, stamped)
        finally:
            route = route or getattr(scope.get("route"), "path", "other")
            self._worker.metrics.requests.append((route, status, time.perf_counter() - started))

    def _admit(self, scope: Scope) -> None:
        options, headers = self._worker.options, dict(scope["headers"])
        if options.token and scope["path"] not in _OPEN:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            is_right = secrets.compare_digest(token, options.token.encode())
            if not is_right or scheme.lower() != b"bearer":
                raise Refusal(401, "send the server's token as 'Authorization: Bearer TOKEN'")
        self._worker.bodies.check_size(int(headers.get(b"content-length", 0)))
        if scope["method"] == "POST":
            self._worker.lanes.check_room()
