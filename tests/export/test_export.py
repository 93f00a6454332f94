"""An export, and a Scorer on it, score as the model does."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

import ctrkit
from ctrkit import DataError, ModelFileError, Scorer, SettingsError
from ctrkit.export import checking, pooling
from ctrkit.export.agreement import check_agreement
from ctrkit.inference import exports
from tests.conftest import RICH_KINDS, VARIANTS, click_log, rich_log, train

LOG = rich_log(800, 0)
AUTO = {"preset": "auto", "members": 2, "combinations": "site*price,tags*at.hour*count,item*topics"}
# Cells that both the graph's inputs and a Scorer take.
ODD = {
    "site": ["", "new", " s1 ", "NA", "null", "é", "s1.0"],
    "user_id": ["7", "7.0", "7.00", "07", "-0.0"],
    "price": [np.nan, np.inf, -1e38, 1e38, 0.0, -0.0],
    "count": [np.nan, 0.0, -0.0, 2.0, 2.5],
    "tags": ["", "|", "a||b", " a | new |b", "n/a|c", "a|" * 40],
    "mobile": ["TRUE", "False", "", "maybe"],
    "at": ["", "2024-02-29", "2024-05-31T23:30:00+02:00", "2024-05-31 23:30-0330"],
    "topics": ["", "x", "x:0|y:z:1e30", "new:1|newer:2|x:-1", "x:na|:3", "x:1e300"],
    "look": [[np.nan] * 3, [np.nan, 1.0, 2.0], [np.inf, -1e38, 0.0]],
}
ODD["at"] += ["2100-03-01T00:59:59.123Z", "1969-12-31 23:00:00"]
USUAL = rich_log(40, 1).drop(columns="click").astype({"user_id": str, "mobile": str})
USUAL = [row | {"look": row["look"] or [np.nan] * 3} for row in USUAL.to_dict("records")]
ROWS = USUAL + [USUAL[0] | {name: cell} for name, cells in ODD.items() for cell in cells]


def through_inputs(path, rows):
    session = onnxruntime.InferenceSession(path)
    kinds = {i.name: object if "string" in i.type else np.float32 for i in session.get_inputs()}
    inputs = {name: np.array([row[name] for row in rows], kind) for name, kind in kinds.items()}
    return session.run(["probability"], inputs)[0]


def assert_scores_alike(model, path, rows=ROWS):
    model.export(path)
    expected, scorer = model.predict(rows), Scorer(path)
    # An item of weight 1e30 counts a hundred times, and so does its rounding.
    alike = partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-5)
    alike(through_inputs(path, rows), expected)
    alike(scorer.predict(rows), expected)
    for some in (rows[-20:], rows[:1] * 20):
        alike(scorer.predict(some), model.predict(some))
    alike([scorer.predict([row])[0] for row in rows], expected)
    ranked = scorer.rank(rows[1], [{}] * 20)
    np.testing.assert_allclose([r["probability"] for r in ranked], [expected[1]] * 20, atol=1e-5)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("rich") / "m.onnx", train(LOG, **RICH_KINDS | AUTO)
    model.export(path)
    return model, path, Scorer(path)


# Each way of pooling, and each option. test_combinations exports every model as it comes.
@pytest.mark.parametrize("name", ["lr", "fm", "ffm", "deepfm", *(v for v in VARIANTS if "-" in v)])
@pytest.mark.slow
def test_every_model(name, tmp_path):
    model = train(LOG, **RICH_KINDS | AUTO | VARIANTS[name], batch_norm=True, epochs=1)
    assert_scores_alike(model, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hash_buckets": 16, "crosses": "site*price,tags*item", "statistics": True},
        {"preset": "best", "epochs": 1},
        {"hidden": 1024},  # wide enough to share what rows have in common
        {"hidden": 1024, "batch_norm": True, "model": "ipnn"},
        {"ignore": [name for name in LOG if name not in ("click", "price")]},
        {"ignore": [name for name in LOG if name not in ("click", "tags")], "model": "ffm"},
        {"ignore": [name for name in LOG if name not in ("click", "at")], "preset": "auto"},
    ],
)
def test_presets_and_mixes_of_columns(settings, tmp_path):
    model = train(LOG, **settings if "ignore" in settings else RICH_KINDS | settings)
    assert_scores_alike(model, tmp_path / "m.onnx")
    alone = [through_inputs(tmp_path / "m.onnx", [row])[0] for row in ROWS[40::5]]
    np.testing.assert_allclose(alone, model.predict(ROWS[40::5]), atol=1e-5)


@pytest.mark.parametrize("layout", ["%y%m%d%H", "%d/%m/%Y %H:%M", "%d %b %Y %H:%M"])
def test_times_in_a_stated_layout(layout, tmp_path):
    log = LOG[["click"]].assign(at=pd.to_datetime(LOG["at"]).dt.strftime(layout))
    model = train(log, timestamps="at", time_format=layout)
    model.export(path := tmp_path / "m.onnx")
    rows, expected = log[:99].to_dict("records"), model.predict(log[:99])
    np.testing.assert_allclose(Scorer(path).predict(rows), expected, atol=1e-5)
    # The graph reads no month's name, and takes ISO 8601 instead.
    rows = LOG[:99].to_dict("records") if "%b" in layout else rows
    np.testing.assert_allclose(through_inputs(path, rows), expected, atol=1e-5)


def test_a_feature_may_be_named_probability(tmp_path):
    model = train(LOG[["click", "price"]].rename(columns={"price": "probability"}))
    model.export(path := tmp_path / "m.onnx")
    expected = pytest.approx(model.predict([{"probability": 0.5}]), abs=1e-5)
    assert Scorer(path).predict([{"probability": 0.5}]) == expected
    assert through_inputs(path, [{"probability_input": 0.5}]) == expected


def test_close_ids_stay_distinct(tmp_path):
    ids = np.tile([16777216, 16777217], 200)
    train({"click": ids % 2, "id": ids}, epochs=10).export(path := tmp_path / "m.onnx")
    low, high = through_inputs(path, [{"id": "16777216"}, {"id": "16777217"}])
    assert low < 0.1 < 0.9 < high


def test_a_scorer_reads_any_python_value_as_the_model_does(rich):
    model, _, scorer = rich
    others = {
        "site": [None, np.nan, np.str_("s1"), b"s1", 3, "s1\u00a0", -0.0],
        "user_id": [7, 7.0, np.int64(7), 2**70, 1e10],
        "price": [None, "1.5", " 2 ", "1,5", "NA", 3, True, np.float32(2), 1e300, 10**30],
        "tags": [None, [], ["a", "b"], ("a", None), np.array(["c"]), "['a', 'b']", ["a|b"], [1.0]],
        "mobile": [True, np.False_],
        "at": [None, datetime(2024, 5, 31, 7), pd.Timestamp("2024-05-31 07:00-05:00"), 1717198200],
        "topics": [None, {}, {"x": 1, "y:z": -2.5}, {"x": None}, {"x": "3"}, ["x:2", "new"]],
        "look": [None, np.ones(3), "1|2|3", [1, None, 2], []],
    }
    for name, cells in others.items():
        for cell in cells:
            row = USUAL[0] | {name: cell}
            assert scorer.predict([row]) == pytest.approx(model.predict([row]), abs=1e-5), cell


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"price": "cheap"}, "'price': 'cheap' is not a number"),
        ({"at": "2024-13-45 10:00:00"}, "'at': .* is not an ISO 8601 time"),
        ({"look": [1, 2]}, "'look': .* is not a vector of 3"),
        ({"site": ["a"]}, "'site': .* is not text"),
        ({"site": "\ud800"}, "'site': .* cannot be read"),
        ({"tags": ["a"] * 100_001}, "'tags': .* more than 100,000 items"),
    ],
)
def test_a_bad_value_is_named_with_its_row(rich, cells, message):
    with pytest.raises(DataError, match=rf"row 1 \(from 0\), column {message}"):
        rich[2].predict([USUAL[0], USUAL[0] | cells])
    with pytest.raises(DataError, match=f"the context, column {message}"):
        rich[2].rank(USUAL[0] | cells, [{"item": "a"}])


def test_columns_in_another_case_and_absent_ones(rich):
    scorer = rich[2]
    upper = [{name.upper(): cell for name, cell in row.items()} for row in USUAL]
    np.testing.assert_array_equal(scorer.predict(upper), scorer.predict(USUAL))
    lacking = {name: cell for name, cell in USUAL[0].items() if name != "site"}
    assert scorer.predict([lacking, USUAL[1]])[0] == pytest.approx(
        scorer.predict([lacking | {"site": None}])[0], abs=1e-6
    )
    with pytest.raises(DataError, match="no row has the column 'site'"):
        scorer.predict([lacking])
    assert len(scorer.predict([])) == 0


def test_rank_equals_predict_on_the_merged_rows(rich):
    model, _, scorer = rich
    candidates = [
        {n: row[n] for n in ("site", "price", "tags")} | {"bid": at % 5}
        for at, row in enumerate(ROWS)
    ]
    candidates[3] = {"bid": 9.5}
    expected = model.predict([USUAL[5] | candidate for candidate in candidates])
    for bid, scores in ((None, expected), ("bid", expected * [c["bid"] for c in candidates])):
        ranked = pd.DataFrame(scorer.rank(USUAL[5], candidates, 10, bid=bid))
        np.testing.assert_allclose(ranked["score"], -np.sort(-scores)[:10], atol=1e-4)
        np.testing.assert_allclose(ranked["probability"], expected[ranked["index"]], atol=1e-5)
    with pytest.raises(DataError, match=r"row 0 .*'cost': a bid must be"):
        scorer.rank(USUAL[0], candidates, bid="cost")
    with pytest.raises(SettingsError, match="top_k"):
        scorer.rank(USUAL[0], candidates, -1)


def test_many_rows_one_long_list_and_many_threads(rich):
    model, _, scorer = rich
    rows = [*ROWS * 20, USUAL[0] | {"tags": ["a"] * 5000}]
    np.testing.assert_allclose(scorer.predict(rows), model.predict(rows), atol=1e-5)
    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(lambda row: scorer.predict([row])[0], ROWS * 5))
    np.testing.assert_allclose(scores, model.predict(ROWS * 5), atol=1e-5)


def test_a_scorer_takes_a_model_file_and_on_an_export_needs_no_torch(model, rich, tmp_path):
    model.save(tmp_path / "m.ctr")
    np.testing.assert_allclose(
        Scorer(tmp_path / "m.ctr").predict(ROWS), model.predict(ROWS), atol=1e-5
    )
    code = f"""import sys, ctrkit; sys.modules["torch"] = None
scorer = ctrkit.Scorer({str(rich[1])!r})
print(scorer.predict([dict.fromkeys(column.name for column in scorer.columns)])[0])"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(rich[0].predict([dict.fromkeys(LOG)])[0], abs=1e-5)


def test_the_runtimes_telemetry_is_off_before_it_loads():
    code = """import ctrkit, os, sys
print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)"""
    unset = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=unset).split() == [
        b"1",
        b"False",
    ]


@pytest.fixture(scope="module")
def large():
    log = click_log(20_000).assign(user_id=np.arange(20_000) // 2)
    return train(log, embedding_dim=64, epochs=1, early_stopping=False), log


def test_a_quantised_table_is_a_third_the_size_and_its_cost_is_reported(large, tmp_path, cli):
    model, log = large
    model.save(tmp_path / "m.ctr")
    log[:3000].to_csv(valid := tmp_path / "valid.csv", index=False)
    whole = model.export(tmp_path / "whole.onnx")
    flags = "--out", tmp_path / "small.onnx", "--quantise", "--valid", valid, "--json"
    small = cli("export", tmp_path / "m.ctr", *flags)
    assert small["bytes"] < 0.4 * whole["bytes"]  # the vocabulary does not shrink
    assert small["model_auc"] == pytest.approx(model.evaluate(valid)["auc"])
    assert 0 < abs(small["auc"] - small["model_auc"]) < 0.0005


def test_large_tables_go_to_a_mapped_file_that_is_never_rewritten(large, tmp_path, monkeypatch):
    (model, log), path = large, tmp_path / "m.onnx"
    monkeypatch.setattr(exports, "_MOST_INLINE_BYTES", 1 << 20)
    first, rows = model.export(path)["files"], log[:50].to_dict("records")
    scorer, second = Scorer(path), model.export(path)["files"]
    assert first != second
    assert sorted(map(str, tmp_path.iterdir())) == second
    assert path.stat().st_size < 200_000
    np.testing.assert_allclose(scorer.predict(rows), model.predict(rows), atol=1e-5)
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            assert first[1] in maps.read()


def test_an_export_that_scores_wrongly_is_not_saved(large, tmp_path, monkeypatch):
    (tmp_path / "m.onnx").write_text("the old one")
    monkeypatch.setattr(
        type(large[0]._ensemble), "probabilities", lambda _, rows: np.zeros(len(rows))
    )
    with pytest.raises(ModelFileError, match="off, so it was not saved"):
        large[0].export(tmp_path / "m.onnx", external_data=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the old one"]
    with pytest.raises(ModelFileError, match="not a ctrkit model"):
        Scorer(tmp_path / "m.onnx")


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """A model whose scores are all below 1e-5, with its quantised export."""
    model = train(LOG, **RICH_KINDS | AUTO)
    model = ctrkit.Model(replace(model._ensemble, calibrators=()))
    for member in model._ensemble.members:
        member.offset -= 25
    path = tmp_path_factory.mktemp("rare") / "m.onnx"
    assert model.export(path, quantise=True)["largest_difference"] < 1e-5
    return model, path


@pytest.mark.parametrize(
    "fault", [np.zeros_like, lambda p: np.full_like(p, p.mean()), lambda p: p * 1.02, np.flip]
)
def test_the_check_sees_faults_in_tiny_quantised_scores(rare, fault, monkeypatch):
    run = checking.run
    monkeypatch.setattr(checking, "run", lambda *given: fault(run(*given)))
    with pytest.raises(ModelFileError, match="logits are up to"):
        check_agreement(rare[0]._ensemble, rare[1], quantise=True)


def test_the_check_sees_quantising_that_loses_the_model(model, tmp_path, monkeypatch):
    scales = pooling._scales
    monkeypatch.setattr(pooling, "_scales", lambda weights: 1000 * scales(weights))
    with pytest.raises(ModelFileError, match="without --quantise"):
        model.export(tmp_path / "m.onnx", quantise=True)


def test_any_damage_is_refused(rich, tmp_path):
    whole, path = rich[1].read_bytes(), tmp_path / "bad.onnx"
    onnx.checker.check_model(rich[1])
    version = whole.index(b'"format": 2') + 10
    places = [*range(0, len(whole), len(whole) // 50), *range(len(whole) - 100, len(whole))]
    changes = [(at, whole[at] ^ 1) for at in places] + [(version, ord("1"))]
    damaged = [whole[:at] + bytes([byte]) + whole[at + 1 :] for at, byte in changes]
    for content in [*damaged, *(whole[:-cut] for cut in range(1, 100)), whole + b"\x08\x09", b""]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="damaged"):
            Scorer(path)


def test_an_export_without_checksums_opens_and_a_bad_index_in_it_is_named(rich, tmp_path):
    graph, path = onnx.load(rich[1]), tmp_path / "old.onnx"
    described = json.loads(graph.metadata_props[0].value)
    older = {"format": 1, "model": described["model"], "schema": described["schema"]}
    onnx.helper.set_model_props(graph, {"ctrkit": json.dumps(older)})
    onnx.save(graph, path)
    np.testing.assert_array_equal(Scorer(path).predict(ROWS), rich[2].predict(ROWS))
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT32 and tensor.dims:
            tensor.raw_data = np.full(tensor.dims, 10**8, np.int32).tobytes()
    onnx.save(graph, path)
    with pytest.raises(ModelFileError, match=r"old\.onnx is damaged"):
        Scorer(path).predict(ROWS)


def test_a_data_file_is_checked_and_a_pickle_outlives_it(large, tmp_path):
    (model, log), path = large, tmp_path / "m.onnx"
    data, rows = (
        Path(model.export(path, external_data=True)["files"][1]),
        log[:9].to_dict("records"),
    )
    scorer, content = Scorer(path), bytearray(data.read_bytes())
    data.unlink()
    with pytest.raises(ModelFileError, match="data file is missing"):
        Scorer(path)
    content[len(content) // 2] ^= 1
    data.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"data is damaged"):
        Scorer(path)
    path.unlink()
    copied = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(scorer))))
    np.testing.assert_array_equal(copied.predict(rows), scorer.predict(rows))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("scores", [True, False])
def test_a_forked_child_may_use_or_drop_a_scorer_with_threads(rich, scores):
    held = [Scorer(rich[1], threads=3)]
    expected = held[0].predict(ROWS * 10)

    def work():
        if scores:
            np.testing.assert_allclose(held[0].predict(ROWS * 10), expected, atol=1e-6)
        held.clear()

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_candidates_may_override_any_column_of_the_context(rich):
    candidates = [{}, *({name: cell} for name, cell in USUAL[2].items()), USUAL[3], {}]
    ranked = pd.DataFrame(rich[2].rank(USUAL[1], candidates)).sort_values("index")
    expected = rich[0].predict([USUAL[1] | candidate for candidate in candidates])
    np.testing.assert_allclose(ranked["probability"], expected, atol=1e-5)
    with pytest.raises(DataError, match=r"row 2 \(from 0\), column 'price'"):
        rich[2].rank(USUAL[1], [{}, {"price": 1}, {"price": "x"}])


def test_learned_vectors_explain_fms_scores(tmp_path):
    model = train(LOG[["click", "site", "item"]], model="fm")
    assert model.export(tmp_path / "v.parquet") == {"vectors": 11}
    found = pd.read_parquet(tmp_path / "v.parquet").set_index("value")
    logits = torch.tensor(model.predict({"site": ["s1", "s4"], "item": ["a", "a"]})).logit()
    gap = found.loc["s1", ["vector", "first_order"]] - found.loc["s4", ["vector", "first_order"]]
    expected = gap["first_order"] + gap["vector"] @ found.loc["a", "vector"]
    assert float(logits[0] - logits[1]) == pytest.approx(expected, abs=1e-4)


def test_a_users_module_is_exported(tmp_path, monkeypatch):
    monkeypatch.setitem(ctrkit.models.registry.MODELS, "widest", None)

    @ctrkit.register("widest")
    class Widest(torch.nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.deep = spec.mlp_logit(spec.dim)

        def forward(self, batch):
            return self.deep(batch.vectors.amax(1))

    assert_scores_alike(train(LOG, model="widest", **RICH_KINDS | AUTO), tmp_path / "m.onnx")
