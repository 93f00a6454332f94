"""An answer other than 200."""

from starlette.responses import JSONResponse
from starlette.types import Scope

_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    503: {"retry-after": "1"},
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self, scope: Scope) -> JSONResponse:
        body = {"error": str(self), "model_version": scope["served"].version}
        return JSONResponse(body, self.status, _HEADERS.get(self.status))
