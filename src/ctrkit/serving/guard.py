"""What every request passes through: the token, the limits, and the model's version."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ctrkit.serving.worker import Worker

Endpoint = Callable[[Request], Awaitable[Response]]
# These say nothing of the data, and probes and browsers send no token.
_OPEN = {"/health", "/ready", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
_BODY_SECONDS = 30


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self, scope: Scope) -> JSONResponse:
        headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
        body = {"error": str(self), "model_version": scope["served"].version}
        return JSONResponse(body, self.status, headers.get(self.status))


class Guard:
    def __init__(self, app: ASGIApp, worker: Worker, direct: Mapping[str, Endpoint]) -> None:
        """Posts to the `direct` paths skip the app's routing, which costs as much as scoring."""
        self._app, self._worker, self._direct, self._waiting = app, worker, direct, 0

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

        self._waiting += 1
        try:
            self._admit(scope)
            if scope["method"] == "POST":
                # Let every request that has arrived be counted, and refused if need be, first.
                await asyncio.sleep(0)
                route = scope["path"] if scope["path"] in self._direct else None
            respond = await self._direct[route](Request(scope, receive)) if route else self._app
            await respond(scope, receive, stamped)
        except Refusal as refusal:
            await refusal.response(scope)(scope, receive, stamped)
        finally:
            self._waiting -= 1
            route = route or getattr(scope.get("route"), "path", "other")
            self._worker.metrics.requests.append((route, status, time.perf_counter() - started))

    def _admit(self, scope: Scope) -> None:
        options, headers = self._worker.options, dict(scope["headers"])
        if options.token and scope["path"] not in _OPEN:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            is_right = secrets.compare_digest(token, options.token.encode())
            if not is_right or scheme.lower() != b"bearer":
                raise Refusal(401, "send the server's token as 'Authorization: Bearer TOKEN'")
        if int(headers.get(b"content-length", 0)) > options.max_body:
            raise _too_large(options.max_body)
        if scope["method"] == "POST" and self._waiting > options.max_queue:
            raise Refusal(503, f"{options.max_queue} requests are waiting already; try again")


async def read_body(request: Request, most: int) -> bytes:
    """A body sent in chunks does not state its length, and a stalled one holds a place in line."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise _too_large(most)
    except TimeoutError:
        raise Refusal(408, f"the body took more than {_BODY_SECONDS} s to arrive") from None
    except ClientDisconnect:
        raise Refusal(400, "the body ended early") from None
    return bytes(body)


def _too_large(most: int) -> Refusal:
    return Refusal(413, f"the body is larger than the limit of {most:,} bytes")
