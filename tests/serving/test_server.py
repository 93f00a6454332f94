"""`ctrkit serve`, as a real process on loopback."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ctrkit._runtime.budget import Costs, current_budget
from ctrkit.features.schema import Column, Schema
from ctrkit.features.targets import Targets
from ctrkit.inference import exports as export_files
from ctrkit.serving.compatibility import breaking_changes
from ctrkit.serving.lanes import Lanes
from ctrkit.serving.options import Options
from ctrkit.serving.refusal import Refusal
from tests.conftest import click_log, train

LOG = click_log(600).assign(
    at="2024-05-31 18:30:00", topics="a:0.5", look=np.arange(1200).reshape(-1, 2).tolist()
)
KINDS = {"timestamps": "at", "weighted_lists": "topics", "vectors": "look"}
ROWS = LOG.drop(columns="click")[:5].to_dict("records")
TOKEN = {"authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Two models, by version: each with its export and its scores."""
    folder, made = tmp_path_factory.mktemp("exports"), {}
    for seed in (0, 1):
        model, path = train(LOG, seed=seed, **KINDS), folder / f"{seed}.onnx"
        model.export(path)
        made[version_of(path)] = path, model.predict(ROWS)
    return made


def version_of(path):
    return sha256(path.read_bytes()).hexdigest()[:12]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def metrics_of(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


@contextmanager
def serving(path, *flags, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "ctrkit", "serve", path, f"--port={port}", *flags]
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=TOKEN, trust_env=False, timeout=60
    )
    with open(path.parent / "log", "w") as log, client:
        client.process = subprocess.Popen(command, stderr=log, env=os.environ | environment)

        def is_ready():
            assert client.process.poll() is None, Path(log.name).read_text()
            try:
                return client.get("/ready").is_success
            except httpx.TransportError:
                return False

        try:
            until(is_ready)
            yield client
        finally:
            client.process.terminate()
            client.process.wait(60)


@pytest.fixture(scope="module")
def server(exports, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "ads.onnx"
    shutil.copy(next(iter(exports.values()))[0], path)
    limits = "--max-body=100000", "--max-rows=50", "--max-queue=8"
    with serving(path, *limits, CTRKIT_TOKEN="secret") as client:
        client.version, client.expected = version_of(path), exports[version_of(path)][1]
        yield client


def test_predict_and_rank(server):
    body = server.post("/predict", json={"rows": ROWS}).json()
    np.testing.assert_allclose(body["probabilities"], server.expected, atol=1e-5)
    assert body["model_version"] == server.version
    candidates = [row | {"cpc": 1 / at} for at, row in enumerate(ROWS, 1)]
    asked = {"context": {"site": "x"}, "candidates": candidates, "top_k": 3, "bid": "cpc"}
    ranking = server.post("/rank", json=asked).json()["ranking"]
    assert [r["index"] for r in ranking] == np.argsort(-server.expected / [1, 2, 3, 4, 5])[
        :3
    ].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_server_has_no_torch(server):
    mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "onnxruntime" in mapped
    assert "libtorch" not in mapped


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        (
            "/predict",
            {"rows": [ROWS[0], ROWS[0] | {"price": "x"}]},
            422,
            "row 1 (from 0), column 'price'",
        ),
        ("/predict", {"rows": [ROWS[0], 3]}, 422, "row 1 (from 0) is"),
        ("/predict", {"rows": [{"site": "a"}]}, 422, "no row has the column"),
        ("/predict", {}, 422, "'rows' must be a list"),
        ("/predict", {"rows": ROWS * 11}, 413, "limit of 50"),
        ("/predict", b"{", 400, "not JSON"),
        ("/predict", b"[" * 50_000, 400, "not JSON"),
        ("/predict", b" " * 100_001, 413, "100,000 bytes"),
        ("/predict", iter([b" " * 60_000] * 2), 413, "100,000 bytes"),
        ("/rank", {"candidates": ROWS, "top_k": "3"}, 422, "top_k"),
        ("/v2/models/other/infer", {}, 404, "'ads'"),
        (
            "/v2/models/ads/infer",
            {"inputs": [{"name": "a", "shape": [2], "data": [1]}]},
            422,
            "shape",
        ),
    ],
    ids=lambda value: str(value)[:20].split(" at ")[0],
)
def test_bad_requests(server, path, body, status, message):
    response = server.post(path, **{"json" if isinstance(body, dict) else "content": body})
    assert (response.status_code, response.headers["x-model-version"]) == (status, server.version)
    assert message in response.json()["error"]


def test_no_value_in_any_column_is_a_server_error(server):
    cells = [None, True, -1, 10**400, 1e308, "", "\0", "é", ":", "[", "[[1]]", [], {}, [None], [[]]]
    cells += [
        [1, "a"],
        [[1], 2],
        [{"a": 1}],
        [{"a": 1, "b": "x"}],
        {"a": {}},
        {"a": [1]},
        [10**400, 1],
    ]
    for name in ROWS[0]:
        for cell in cells:
            response = server.post("/predict", json={"rows": [ROWS[0] | {name: cell}]})
            if response.status_code == 200:
                assert 0 <= response.json()["probabilities"][0] <= 1, (name, cell)
            else:
                assert response.status_code == 422, (name, cell)
                assert f"row 0 (from 0), column {name!r}" in response.json()["error"]


def test_the_token_guards_all_but_probes_and_docs(server):
    for wrong in ("", "Bearer other", "Basic secret"):
        headers = {"authorization": wrong}
        assert server.post("/predict", json={"rows": ROWS}, headers=headers).status_code == 401
        assert server.get("/metrics", headers=headers).status_code == 401
        assert all(server.get(p, headers=headers).is_success for p in ("/health", "/docs"))


def test_an_open_address_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("CTRKIT_TOKEN", raising=False)
    with pytest.raises(SystemExit, match="set CTRKIT_TOKEN"):
        cli("serve", "absent.onnx", "--host", "0.0.0.0")


@contextmanager
def half_sent(client, body=b'{"rows": []}'):
    """A request that lacks its last byte."""
    head = "POST /predict HTTP/1.1\r\nhost: x\r\nauthorization: Bearer secret\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body[:-1])
        yield connection


def test_stalled_bodies_crowd_out_only_each_other(server):
    body = b'{"rows": []}'.ljust(99_000)
    with ExitStack() as stack:
        stalled = [stack.enter_context(half_sent(server, body)) for _ in range(20)]
        assert stalled[0].recv(1000).startswith(b"HTTP/1.1 408")
        assert server.post("/predict", json={"rows": ROWS}).status_code == 200
        stalled[-1].sendall(b" ")
        assert stalled[-1].recv(1000).startswith(b"HTTP/1.1 200")


def test_long_requests_hold_up_no_short_one_and_a_full_queue_answers_503():
    lanes, release = Lanes(Options(max_queue=4)), threading.Event()

    def answer(rows):
        current_budget().expect(rows, 0)
        assert rows < 1000 or release.wait(30)
        return threading.current_thread() is threading.main_thread()

    def ask(rows):
        return asyncio.ensure_future(lanes.run(b"%d" % rows, Costs(0.001, 0), answer))

    async def scenario():
        long = [ask(1000) for _ in range(3)]
        assert (await ask(1), await ask(50)) == (True, False)
        with pytest.raises(Refusal, match="limit of work is 5 s"):
            await ask(6000)
        with pytest.raises(Refusal, match="lists and objects than the limit of 524,288"):
            await lanes.run(b"[" + b"[]," * 600_000, Costs(0, 0), answer)
        long.append(ask(1000))
        with pytest.raises(Refusal, match="4 requests are waiting"):
            await ask(1)
        release.set()
        assert await asyncio.gather(*long) == [False] * 4
        assert await ask(1)

    asyncio.run(scenario())


def test_a_request_is_limited_by_its_work(exports, tmp_path):
    shutil.copy(next(iter(exports.values()))[0], path := tmp_path / "m.onnx")
    context = ROWS[0] | {"tags": "a|" * 20_000}
    slow = ROWS[0] | {"tags": "['a']", "topics": "[a]", "look": "1|2", "at": "2024-05-31"}
    with serving(path, "--max-work=0.3") as client:
        # A list that all candidates share is pooled once.
        asked = {"context": context, "candidates": [{}] * 2000, "top_k": 1}
        assert client.post("/rank", json=asked).status_code == 200
        inputs = [{"name": n, "shape": [9000], "data": [cell] * 9000} for n, cell in slow.items()]
        for route, body in [
            ("/rank", asked | {"candidates": [{"tags": "b"}, *asked["candidates"]]}),
            ("/predict", {"rows": [slow] * 9000}),
            ("/v2/models/m/infer", {"inputs": inputs}),
        ]:
            response = client.post(route, json=body)
            assert response.status_code == 413
            assert "limit of work is 0.3 s" in response.json()["error"]


def test_the_documented_examples_work(server):
    for path, methods in server.get("/openapi.json").json()["paths"].items():
        if "post" in methods:
            example = methods["post"]["requestBody"]["content"]["application/json"]["example"]
            assert "price" in str(example)
            assert server.post(
                path.format(name="ads", version=server.version), json=example
            ).is_success


def test_a_real_client_of_the_open_inference_protocol(server):
    import tritonclient.http as triton

    client = triton.InferenceServerClient(f"127.0.0.1:{server.base_url.port}")
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("ads", server.version, headers=TOKEN)
    assert not client.is_model_ready("ads", "1", headers=TOKEN)
    assert client.get_server_metadata(headers=TOKEN)["name"] == "ctrkit"
    inputs = []
    for described in client.get_model_metadata("ads", headers=TOKEN)["inputs"]:
        name, kind = described["name"], described["datatype"]
        cells = np.array([row[name] for row in ROWS], np.float32 if kind == "FP32" else object)
        inputs.append(triton.InferInput(name, list(cells.shape), kind))
        inputs[-1].set_data_from_numpy(cells, binary_data=False)
    result = client.infer("ads", inputs, request_id="7", headers=TOKEN)
    client.close()
    np.testing.assert_allclose(result.as_numpy("probability"), server.expected, atol=1e-5)
    assert result.get_response()["id"] == "7"


@pytest.mark.slow
def test_schemathesis_finds_no_fault(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "ads"\n')
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.base_url}/openapi.json",
    ]
    command += ["-H", "authorization: Bearer secret", "-c", checks, "-n", "30", "--seed", "0"]
    command += ["--phases", "examples,coverage,fuzzing"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-3000:]


@pytest.mark.slow
def test_workers_swap_models_under_load_and_share_their_metrics(exports, tmp_path):
    (first, (old, _)), (second, (new, _)) = exports.items()
    shutil.copy(old, path := tmp_path / "m.onnx")
    rows, versions, is_running = [*ROWS, ROWS[0] | {"site": "new"}], [], True

    def load():
        while is_running:
            body = client.post(
                "/predict", json={"rows": rows}, headers={"connection": "close"}
            ).json()
            expected = exports[body["model_version"]][1]
            np.testing.assert_allclose(body["probabilities"][:-1], expected, atol=1e-5)
            versions.append(body["model_version"])
            time.sleep(0.005)

    (scratch := tmp_path / "scratch").mkdir()

    def metrics():
        return metrics_of(client)

    with serving(path, "--workers=2", TMPDIR=str(scratch)) as client, ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load) for _ in range(2)]
        try:
            path.write_bytes(new.read_bytes()[:-9000])
            until(lambda: "Keeping the old model" in (tmp_path / "log").read_text())
            assert set(versions) == {first}
            (folder,) = scratch.glob("ctrkit-*")
            folder.rename(tmp_path / "cleaned")
            until(lambda: list(folder.glob("*/model.onnx")))  # for a worker that starts later
            shutil.copy(new, path)
            until(lambda: versions[-50:] == [second] * 50)
        finally:
            is_running = False
        for running in loads:
            running.result()
        until(lambda: metrics()["ctrkit_requests_total", "/predict", "200"] == len(versions), 10)
        until(lambda: metrics()["ctrkit_values_total", "site"] == 6 * len(versions), 10)
        assert metrics()["ctrkit_unseen_share", "site"] == pytest.approx(1 / 6, abs=0.01)


@pytest.mark.slow
def test_a_reload_is_retried_and_one_that_would_break_callers_is_refused(
    model, exports, tmp_path, monkeypatch
):
    monkeypatch.setattr(export_files, "_LEAST_EXTERNAL_BYTES", 256)
    (made := tmp_path / "made").mkdir()
    narrow, data = map(Path, model.export(made / "m.onnx", external_data=True)["files"])
    wide = next(iter(exports.values()))[0]
    shutil.copy(wide, path := tmp_path / "m.onnx")
    with serving(path) as client:
        shutil.copy(narrow, path)
        until(lambda: "data file is missing" in (tmp_path / "log").read_text())
        until(lambda: metrics_of(client)["ctrkit_reload_blocked", "failed"])
        shutil.copy(data, tmp_path)
        until(lambda: client.get("/health").json()["model_version"] == version_of(narrow))
        assert not metrics_of(client)["ctrkit_reload_blocked", "failed"]
        shutil.copy(wide, path)
        until(lambda: metrics_of(client)["ctrkit_reload_blocked", "incompatible"])
        assert "did not: 'at', 'topics', 'look'" in (tmp_path / "log").read_text()
        assert client.get("/health").json()["model_version"] == version_of(narrow)


@pytest.mark.parametrize(
    ("kinds", "targets", "breaks"),
    [
        ({"AD": "id"}, ("click", "buy", "like"), False),
        ({"ad": "list", "price": "category"}, ("click", "buy"), False),
        ({"ad": "number"}, ("click", "buy"), True),
        ({"ad": "id"}, ("click",), True),
        ({"ad": "id"}, ("buy", "click"), True),
    ],
)
def test_which_changes_break_callers(kinds, targets, breaks):
    def schema(kinds, targets):
        return Schema(tuple(Column(*pair, "") for pair in kinds.items()), targets=Targets(targets))

    old = schema({"ad": "category", "price": "number"}, ("click", "buy"))
    assert any(breaking_changes(old, schema(kinds, targets))) == breaks


@pytest.mark.slow
def test_a_model_file_is_served_and_sigterm_drains(model, tmp_path):
    model.save(tmp_path / "m.ctr")
    (scratch := tmp_path / "scratch").mkdir()
    with serving(tmp_path / "m.ctr", TMPDIR=str(scratch)) as client, half_sent(client) as waiting:
        scores = client.post("/predict", json={"rows": ROWS}).json()["probabilities"]
        np.testing.assert_allclose(scores, model.predict(ROWS), atol=1e-5)
        client.process.send_signal(signal.SIGTERM)
        until(lambda: "Shutting down" in (tmp_path / "log").read_text())
        waiting.sendall(b"}")
        assert waiting.recv(1000).startswith(b"HTTP/1.1 200")
        assert client.process.wait(60) == 0
    assert not list(scratch.glob("ctrkit-*"))


def test_several_targets_and_a_history(tmp_path):
    log = click_log(600).assign(buy=lambda rows: rows["click"] * (rows["price"] < 0.5))
    model, rows = train(log, label="click,buy", histories="tags:site"), log[:5].to_dict("records")
    model.export(tmp_path / "m.onnx")
    expected = model.predict(rows)
    with serving(tmp_path / "m.onnx") as client:
        scores = client.post("/predict", json={"rows": rows}).json()["probabilities"]
        np.testing.assert_allclose([scores["click"], scores["buy"]], expected.T, atol=1e-5)
        asked = {"candidates": rows, "target": {"click": 1, "buy": 2}}
        best = client.post("/rank", json=asked).json()["ranking"][0]
        assert best["index"] == (expected[:, 0] * expected[:, 1] ** 2).argmax()
        assert client.post("/rank", json=asked | {"target": ["buy"]}).status_code == 422
        inputs = [{"name": name, "shape": [1], "data": [cell]} for name, cell in rows[0].items()]
        asked = {"inputs": inputs, "outputs": [{"name": "probability_buy"}]}
        (output,) = client.post("/v2/models/m/infer", json=asked).json()["outputs"]
        assert output["data"] == pytest.approx([expected[0, 1]], abs=1e-5)
        assert len(client.get("/v2/models/m").json()["outputs"]) == 2
        assert '"buy"' in client.get("/openapi.json").text
