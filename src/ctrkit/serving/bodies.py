"""Receiving request bodies, in bounded time and memory."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from ctrkit.serving.refusal import Refusal

_SECONDS = 30
_CONNECTIONS = 512  # half of the usual limit on open files


class Bodies:
    """A body takes no place in the queue until it is whole.

    When those still arriving take too much memory or too many connections, the one that has been
    silent for longest is dropped. So a stalled body is never the reason to refuse another.
    """

    def __init__(self, max_body: int, max_queue: int) -> None:
        self._max_body, self._max_bytes = max_body, max_body * max_queue
        self._max_count = max(max_queue, _CONNECTIONS)
        # The size of each body so far, in the order in which they were last heard from.
        self._arriving: dict[asyncio.Timeout, int] = {}
        self._bytes = 0

    def check_size(self, size: int) -> None:
        if size > self._max_body:
            raise Refusal(413, f"the body is larger than the limit of {self._max_body:,} bytes")

    async def read(self, request: Request) -> bytes:
        body, deadline = bytearray(), asyncio.timeout(_SECONDS)
        try:
            async with deadline:
                self._heard_from(deadline, 0)
                async for chunk in request.stream():
                    body += chunk
                    self.check_size(len(body))  # one sent in chunks does not state its length
                    if chunk and deadline in self._arriving:
                        self._heard_from(deadline, len(body))
        except TimeoutError:
            problem = f"the body stalled; it has {_SECONDS} s to arrive, or less on a full server"
            raise Refusal(408, problem) from None
        except ClientDisconnect:
            raise Refusal(400, "the body ended early") from None
        finally:
            self._forget(deadline)
        return bytes(body)

    def _heard_from(self, deadline: asyncio.Timeout, size: int) -> None:
        self._forget(deadline)
        self._arriving[deadline] = size
        self._bytes += size
        while self._bytes > self._max_bytes or len(self._arriving) > self._max_count:
            self._forget(stalled := next(iter(self._arriving)))
            if not stalled.expired():
                stalled.reschedule(0)

    def _forget(self, deadline: asyncio.Timeout) -> None:
        self._bytes -= self._arriving.pop(deadline, 0)
