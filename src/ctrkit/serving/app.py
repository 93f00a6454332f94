"""The routes."""

from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version as installed
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.types import ASGIApp

from ctrkit.errors import CtrkitError, DataError, ModelFileError
from ctrkit.scorer import Scorer
from ctrkit.serving import protocol
from ctrkit.serving.guard import Endpoint, Guard
from ctrkit.serving.openapi import describe_bodies
from ctrkit.serving.refusal import Refusal
from ctrkit.serving.worker import Worker

Body = dict[str, Any]


def create_app(worker: Worker) -> ASGIApp:
    app = FastAPI(title="ctrkit", version=installed("ctrkit"), redoc_url=None)
    direct = _add_scoring(app, worker)
    _add_protocol(app, worker)

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return refusal.response(request.scope)

    @app.get("/health")
    @app.get("/ready")
    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def health(request: Request) -> Response:
        """The server listens only once it has a model, so it is ready whenever it is live."""
        return _respond(request, {"live": True, "ready": True})

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        page = worker.metrics.page(worker.served, worker.subscriber.problem)
        return Response(page, media_type=CONTENT_TYPE_LATEST)

    @lru_cache(1)
    def document(version: str) -> Body:
        made = get_openapi(title=app.title, version=app.version, routes=app.routes)
        describe_bodies(made["paths"], worker.served.scorer.columns, worker.served.scorer.targets)
        if worker.options.token:
            made["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            made["security"] = [{"token": []}]
        return made

    app.openapi = lambda: document(worker.served.version)  # type: ignore[method-assign]
    return Guard(app, worker, direct)


def _add_scoring(app: FastAPI, worker: Worker) -> dict[str, Endpoint]:
    @app.post("/predict")
    async def predict(request: Request) -> Response:
        """A click probability for each row."""

        def score(scorer: Scorer, body: Body) -> Body:
            scores = scorer.score(_rows(body, "rows", worker))
            return {"probabilities": scorer.targets.by_name(scores.T.tolist())}

        return await _answer(request, worker, score)

    @app.post("/rank")
    async def rank(request: Request) -> Response:
        """The best candidates first, by probability, or by that times the key that `bid` names."""

        def score(scorer: Scorer, body: Body) -> Body:
            candidates, bid = _rows(body, "candidates", worker), body.get("bid")
            if not isinstance(bid, str | None):
                raise DataError("'bid' must name a key of the candidates")
            context, top_k = body.get("context", {}), body.get("top_k")
            return {
                "ranking": scorer.rank(
                    context, candidates, top_k, bid=bid, target=body.get("target")
                )
            }

        return await _answer(request, worker, score)

    return {"/predict": predict, "/rank": rank}


def _add_protocol(app: FastAPI, worker: Worker) -> None:
    """The Open Inference Protocol."""

    def check(request: Request, name: str) -> None:
        version = request.scope["served"].version
        if (name, request.path_params.get("version", version)) != (worker.options.name, version):
            raise Refusal(404, f"the model here is {worker.options.name!r}, version {version}")

    def versioned(route: Callable[..., Any], suffix: str) -> Callable[[Any], Any]:
        version = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
        plain = route(f"/v2/models/{{name}}{suffix}")
        named = route(
            f"/v2/models/{{name}}/versions/{{version}}{suffix}",
            openapi_extra={"parameters": [version]},
        )
        return lambda endpoint: named(plain(endpoint))

    @app.get("/v2")
    async def server_metadata(request: Request) -> Response:
        return _respond(request, {"name": "ctrkit", "version": app.version, "extensions": []})

    @versioned(app.get, "")
    async def model_metadata(request: Request, name: str) -> Response:
        check(request, name)
        return _respond(request, protocol.metadata(name, request.scope["served"]))

    @versioned(app.get, "/ready")
    async def model_ready(request: Request, name: str) -> Response:
        check(request, name)
        return _respond(request, {"name": name, "ready": True})

    @versioned(app.post, "/infer")
    async def infer(request: Request, name: str) -> Response:
        check(request, name)
        if "inference-header-content-length" in request.headers:
            raise Refusal(400, "send tensors as JSON (binary_data=False), not as binary data")

        def score(scorer: Scorer, body: Body) -> Body:
            columns = protocol.columns_of(body, {c.name for c in scorer.columns if c.length})
            outputs = protocol.outputs_of(body, scorer.schema.targets.outputs)
            _limit(max(map(len, columns.values())), worker)
            rows = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            return protocol.answer(name, body, outputs, scorer.score(rows))

        return await _answer(request, worker, score)


async def _answer(
    request: Request, worker: Worker, score: Callable[[Scorer, Body], Body]
) -> Response:
    served = request.scope["served"]

    def respond(body: Any) -> Response:
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        try:
            return _respond(request, score(served.scorer, body))
        except ModelFileError as error:
            raise Refusal(500, str(error)) from None
        except CtrkitError as error:
            raise Refusal(422, str(error)) from None

    return await worker.lanes.run(await worker.bodies.read(request), served.costs, respond)


def _rows(body: Body, key: str, worker: Worker) -> list[Body]:
    if not isinstance(rows := body.get(key), list):
        raise DataError(f"{key!r} must be a list of objects")
    _limit(len(rows), worker)
    return rows


def _limit(rows: int, worker: Worker) -> None:
    if rows > worker.options.max_rows:
        raise Refusal(413, f"{rows:,} rows are more than the limit of {worker.options.max_rows:,}")


def _respond(request: Request, body: Body) -> Response:
    body["model_version"] = request.scope["served"].version
    return Response(to_json(body), media_type="application/json")
