"""Data, models and outputs on an S3 server on loopback, behind a proxy that can fail."""

import gzip
import logging
import os
import secrets
import signal
import socket
import socketserver
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import ctrkit
from ctrkit._runtime.files import replacing
from ctrkit._runtime.locations import locate
from ctrkit.errors import CtrkitError, DataError, ModelFileError, SettingsError
from ctrkit.io.part import Expected
from ctrkit.io.paths import data_paths
from ctrkit.io.source import Source
from ctrkit.serving.folder import read_note
from ctrkit.serving.versions import Publisher
from ctrkit.training.checkpoint import Checkpoint
from tests.conftest import click_log, train

pytestmark = pytest.mark.slow
KEY, SECRET, REGION = "made-up", "hush/hush", "us-east-1"


class Proxy(socketserver.ThreadingTCPServer):
    """Passes each chunk, in either direction, to `drops`, which says whether to hang up."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.drops = target, lambda chunk: False

    def finish_request(self, client, _):
        with socket.create_connection(self.target) as server:
            answers = threading.Thread(target=self._pass, args=(server, client), daemon=True)
            answers.start()
            self._pass(client, server)
            answers.join()

    def _pass(self, source, sink):
        with suppress(OSError):
            while (chunk := source.recv(1 << 16)) and not self.drops(chunk):
                sink.sendall(chunk)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def proxy():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with Proxy(server.get_host_and_port()) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
    server.stop()


@pytest.fixture
def s3(proxy, monkeypatch, tmp_path):
    """A new bucket. `put`, `get` and `names` go round the proxy, with another client."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    endpoint = "http://{}:{}".format(*proxy.server_address)
    settings = {"ENDPOINT_URL": endpoint, "REGION": REGION, "DEFAULT_REGION": REGION}
    settings |= {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.chdir(tmp_path)
    proxy.drops = lambda chunk: False
    client = boto3.client("s3", endpoint_url="http://{}:{}".format(*proxy.target))
    client.create_bucket(Bucket=(name := f"b{secrets.token_hex(4)}"))
    return SimpleNamespace(
        url=f"s3://{name}",
        signed=lambda key: f"s3://{KEY}:{SECRET}@{name}/{key}?region={REGION}",
        put=lambda key, content: client.put_object(Bucket=name, Key=key, Body=content),
        get=lambda key: client.get_object(Bucket=name, Key=key)["Body"].read(),
        names=lambda: [o["Key"] for o in client.list_objects_v2(Bucket=name).get("Contents", [])],
    )


def column(data, name, ranks=1):
    source = Source(data, Expected([name]))
    blocks = (b for rank in range(ranks) for b in source.share(rank, ranks).blocks([name]))
    return [str(cell) for block in blocks for cell in block.batch[name].to_pylist()]


def test_every_format_whole_and_in_shares(s3):
    ids = [secrets.token_hex(200) for _ in range(8000)]  # too much to be fetched at once
    table, text = pa.table({"id": ids, "n": range(8000)}), "".join(f"{i},1\n" for i in ids)
    stored = {"a.csv": f"id,n\n{text}", "a.jsonl": "".join(f'{{"id":"{i}"}}\n' for i in ids)}
    stored["a.csv.gz"] = gzip.compress(stored["a.csv"].encode(), 1)
    parquet.write_table(table, sink := pa.BufferOutputStream(), row_group_size=2000)
    stored["a.parquet"] = sink.getvalue().to_pybytes()
    feather.write_feather(table, sink := pa.BufferOutputStream())
    stored["a.arrow"] = sink.getvalue().to_pybytes()
    for name, content in stored.items():
        s3.put(f"log/day=a b/{name}", content)
        assert column(f"{s3.url}/log/day=a b/{name}", "id", ranks=2) == ids, name
    assert set(column(f"{s3.url}/log/*/*.parquet", "day")) == {"a b"}
    s3.put("bad.csv", "id,n\n" + "1,2\n" * 50 + "1,2,3\n")
    with pytest.raises(DataError, match=f"{s3.url}/bad.csv, line 52"):
        column(s3.signed("bad.csv"), "id")


def test_a_listing_of_several_pages(s3):
    keys = [f"log/h={n // 100:02}/{n:04}.csv" for n in range(1050)]
    for key in [*keys, "log/", "log/_temporary/0/1.csv", "log/h=00/.1.crc", "log2/1.csv"]:
        s3.put(key, "" if key.endswith("/") else f"id,n\n{key},1\n")
    for data in ("log", "log/", "log/**/*.csv", "log/*/????.csv"):
        assert list(map(str, data_paths(f"{s3.url}/{data}"))) == [f"{s3.url}/{k}" for k in keys]
    assert column(f"{s3.url}/log/h=10/104?.csv", "id") == keys[-10:]
    with pytest.raises(DataError, match=f"no data at {s3.url}/lo$"):
        data_paths(s3.signed("lo"))


def test_tables(s3):
    from deltalake import write_deltalake

    for n in (1, 2):
        table, options = pa.table({"n": [n], "day": ["a b"]}), {"allow_http": "true"}
        write_deltalake(
            f"{s3.url}/t", table, mode="overwrite", partition_by="day", storage_options=options
        )
    assert column(s3.signed("t"), "n") + column(s3.url, "day") == ["2", "a b"]
    s3.put("ice/metadata/v1.metadata.json", "{}")
    s3.put("ice/data/a.csv", "n\n1\n")
    for data, kind in [("t/**/*.parquet", "Delta"), ("ice", "Iceberg"), ("ice/data", "Iceberg")]:
        with pytest.raises(DataError, match=kind):
            data_paths(f"{s3.url}/{data}")


def test_a_dropped_read_is_repeated_or_reported(s3, proxy):
    ids = [f"{n:0400}" for n in range(12_000)]
    s3.put("log.csv", "id,n\n" + "".join(f"{i},1\n" for i in ids))
    chances, late = iter([True]), ids[9000][-9:].encode()
    proxy.drops = lambda chunk: late in chunk and next(chances, False)
    assert column(f"{s3.url}/log.csv", "id") == ids
    assert next(chances, None) is None
    proxy.drops = lambda chunk: late in chunk
    with pytest.raises(CtrkitError, match=f"^cannot read {s3.url}/log.csv: AWS") as caught:
        column(s3.signed("log.csv"), "id")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("megabytes", [1, 22])  # Arrow sends parts of 10
def test_an_upload_cut_short_commits_nothing(s3, proxy, megabytes):
    s3.put("out", "old")
    proxy.drops = lambda chunk: b"the end" in chunk
    content = bytes(megabytes << 19) + b"the end" * 9 + bytes(megabytes << 19)
    failure = pytest.raises(CtrkitError, match=f"cannot write {s3.url}/out")
    with failure, replacing(locate(s3.signed("out"))) as scratch:
        scratch.write_bytes(content)
    assert s3.get("out") == b"old"


def test_neither_an_interrupt_nor_bad_data_leaves_part_of_an_output(s3, proxy, model):
    s3.put("out.csv", "old")
    s3.put("log.csv", click_log().to_csv(index=False) + "1,2\n")
    with pytest.raises(DataError):
        model.predict_to(f"{s3.url}/log.csv", f"{s3.url}/out.csv")
    assert s3.get("out.csv") == b"old"
    main = threading.main_thread().ident
    proxy.drops = lambda chunk: b"?uploads" in chunk and signal.pthread_kill(main, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), replacing(locate(f"{s3.url}/out.csv")) as scratch:
        scratch.write_text("new")
    assert s3.get("out.csv") in (b"old", b"new")


def test_the_commands(s3, cli):
    for seed, name in enumerate(["log.csv", "valid.csv", "next.csv", "last.csv"]):
        s3.put(name, click_log(600, seed).to_csv(index=False))
    s3.put("in.toml", 'label = "click"\nmodel = "lr"\npreset = "plain"\nepochs = 1')
    said = ""
    for command in [
        "train @log.csv --valid @valid.csv --config @in.toml --out @m --save-settings @s.toml",
        "inspect @m",
        "inspect @log.csv",
        "update @m @next.csv --out @m",
        "calibrate @m @valid.csv --out @c.ctr",
        "evaluate @c.ctr @last.csv --against @m --tolerance 1",
        "predict @m @last.csv --out @p.csv.gz",
        "explain @m @last.csv --out @e.parquet",
        "report @m @last.csv --out @r.html",
        "export @m --out @v.parquet",
        "tune @log.csv --config @in.toml --budget 1s --out @t.ctr",
    ]:
        said += cli(*(s3.signed(w[1:]) if w[0] == "@" else w for w in command.split()))
    written = {"m", "s.toml", "c.ctr", "p.csv.gz", "e.parquet", "r.html", "v.parquet"}
    assert written | {"t.ctr", "t.ctr.trials"} <= set(s3.names())
    assert gzip.decompress(s3.get("p.csv.gz")).count(b"\n") == 601
    assert f"Saved {s3.url}/m" in said
    assert "hush" not in said + str([s3.get(key) for key in s3.names()])
    assert not os.listdir()


def test_mistakes_name_the_address(s3, model):
    s3.put("log.csv", click_log(50).to_csv(index=False))
    for opening in (ctrkit.load, ctrkit.Scorer):
        with pytest.raises(ModelFileError, match=f"no model file at {s3.url}/m.ctr"):
            opening(s3.signed("m.ctr"))
        with pytest.raises(ModelFileError, match=f"^{s3.url}/log.csv is"):
            opening(s3.signed("log.csv"))
    with pytest.raises(SettingsError, match="there is no bucket s3://absent"):
        model.save("s3://absent/m.ctr")
    with pytest.raises(SettingsError, match="also an input"):
        model.predict_to(s3.url, s3.signed("log.csv"))
    with pytest.raises(CtrkitError, match="colour") as caught:
        model.save(s3.signed("m.ctr") + "&colour=hush")
    assert "hush" not in str(caught.value)


def test_an_update_does_not_replace_another(s3, model):
    model.save(path := f"{s3.url}/m.ctr")
    first, second = (ctrkit.load(path).update(click_log(seed=n), quiet=True) for n in (1, 2))
    first.save(path)
    with pytest.raises(ModelFileError, match="has changed"):
        second.save(s3.signed("m.ctr"))
    assert np.array_equal(ctrkit.load(path).predict(click_log()), first.predict(click_log()))


def test_a_save_waits_for_one_on_another_machine(s3, model, monkeypatch):
    model.save(path := f"{s3.url}/m.ctr")
    updated = ctrkit.load(path).update(click_log(seed=1), quiet=True)
    s3.put(claim := ".m.ctr.0123abcd.claim", "")

    def the_other_save_ends(seconds):
        s3.put("m.ctr", "another update")
        locate(f"{s3.url}/{claim}").unlink(missing_ok=True)

    monkeypatch.setattr("ctrkit._runtime.files.time", SimpleNamespace(sleep=the_other_save_ends))
    with pytest.raises(ModelFileError, match="has changed"):
        updated.save(path)
    assert s3.names() == ["m.ctr"]
    model.save(path)
    s3.put(claim, "")
    monkeypatch.setattr("ctrkit._runtime.files._CLAIM_SECONDS", -60)  # its process was killed
    updated.save(path)
    assert len(ctrkit.load(path).summary["updates"]) == 1


def test_an_object_that_is_replaced_while_it_is_read(s3):
    s3.put("log.csv", "a" * (3 << 20))
    with pytest.raises(CtrkitError, match="replaced"), locate(f"{s3.url}/log.csv").open("rb"):
        s3.put("log.csv", "b" * (3 << 20))


def test_a_run_resumes_from_a_checkpoint_in_the_store(s3, monkeypatch):
    settings = {"out": f"{s3.url}/m.ctr", "checkpoint_every": 0, "epochs": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "discard", lambda self: None)
        whole = train(click_log(), **settings)
    assert s3.names() == ["m.ctr", "m.ctr.checkpoint"]
    with pytest.raises(SettingsError, match=f"cannot resume from {s3.url}/m.ctr.checkpoint"):
        train(click_log(), **settings, resume=True, seed=5)
    resumed = train(click_log(), **settings, resume=True)
    assert np.array_equal(resumed.predict(click_log()), whole.predict(click_log()))
    assert s3.names() == ["m.ctr"]


def test_an_export_with_its_data_is_scored_and_reloaded(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("ctrkit.inference.exports._LEAST_EXTERNAL_BYTES", 200)
    monkeypatch.setattr("ctrkit.serving.versions._STORE_POLL_SECONDS", 0)
    path, log, pointer = s3.signed("m.onnx"), click_log(), tmp_path / "current.json"
    train(log, epochs=1).export(path, external_data=True)
    publisher = Publisher(locate(path), tmp_path)
    first = read_note(pointer)
    publisher.poll()
    assert read_note(pointer) == first
    newer = train(log, epochs=2)
    files = newer.export(path, external_data=True)["files"]
    assert files == [f"{s3.url}/{key}" for key in s3.names()]
    assert len(files) == 2
    scores = ctrkit.Scorer(path).predict(log[:5].to_dict("records"))
    assert scores == pytest.approx(newer.predict(log[:5]), abs=1e-5)
    publisher.poll()
    _, version, problem = read_note(pointer)
    assert (version != first[1], problem) == (True, "")
