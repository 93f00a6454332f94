"""Lists, weighted lists, vectors, shared vocabularies, calendars and aggregated rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ctrkit
from ctrkit import DataError, SettingsError
from ctrkit.training import trainer
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import click_log, train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3)).round(3)
CLICKS = (X[:, 0] > X[:, 1]).astype(int)


def kinds(model):
    return {column.name: column.kind for column in model.columns}


def pairs(scale=1):
    return [{"a": float(a * scale), "b": float(b)} for a, b, _ in X]


WEIGHTED = {
    "dicts": pairs(),
    "text": [f"a:{a}|b:{b}" for a, b, _ in X],
    "spaced text": [f"a:{a} b:{b} c:0" for a, b, _ in X],
    "map": pa.array([list(row.items()) for row in pairs()], pa.map_(pa.string(), pa.float64())),
    "structs": pa.array([[{"k": k, "v": v} for k, v in row.items()] for row in pairs()]),
}
VECTORS = {
    "matrix": X,
    "lists": X.tolist(),
    "arrays": pd.Series(list(X)),
    "polars": pl.Series(X).to_arrow(),
    "spaces": [" ".join(map(str, row)) for row in X],
    "commas": [", ".join(map(str, row)) for row in X],
    "json": [str(row) for row in X.tolist()],
    "numpy's text": [str(row) for row in X],
}


@pytest.mark.parametrize(("kind", "forms"), [("weighted list", WEIGHTED), ("vector", VECTORS)])
def test_every_form_is_inferred_and_gives_one_model(kind, forms, tmp_path):
    first = {"click": CLICKS, "x": next(iter(forms.values()))}
    train(first).save(tmp_path / "m.ctr")
    expected = ctrkit.load(tmp_path / "m.ctr")
    assert expected.evaluate(first)["auc"] > 0.97
    for name, form in forms.items():
        trained = train({"click": CLICKS, "x": form})
        assert kinds(trained)["x"] == kind, name
        np.testing.assert_allclose(trained.predict({"x": form}), expected.predict(first), atol=0.02)
        np.testing.assert_allclose(trained.predict({"x": form}), trained.predict(first), atol=1e-6)


def test_the_unit_of_an_items_weights_does_not_matter():
    small, large = ({"click": CLICKS, "x": pairs(scale)} for scale in (1, 1e12))
    np.testing.assert_allclose(train(small).predict(small), train(large).predict(large), atol=1e-3)


def test_every_model_takes_every_kind(variant, tmp_path):
    ids = RNG.integers(20, size=(2, len(X)))
    data = {"click": CLICKS, "w": pairs(), "v": X, "item": ids[0], "seen": [[i] for i in ids[1]]}
    trained = train(data, shared="item+seen", preset="auto", members=1, **variant)
    trained.save(tmp_path / "m.ctr")
    assert ctrkit.load(tmp_path / "m.ctr").evaluate(data)["auc"] > 0.9
    odd = [
        {"w": None, "v": None, "item": None, "seen": None},
        {"w": {"new": 1e300}, "v": [1e300] * 3},
    ]
    assert np.isfinite(trained.predict(odd)).all()


def test_a_missing_vector_is_a_value_of_its_own_and_a_short_one_an_error():
    vectors = [None if click else row for click, row in zip(X[:, 2] > 0, X.tolist(), strict=True)]
    trained = train({"click": X[:, 2] > 0, "v": vectors}, vectors="v")
    assert trained.predict({"v": [None, "[]", "NA"]}).min() > 0.9
    assert trained.predict({"v": [[np.nan, 0, -1]]})[0] < 0.1
    with pytest.raises(DataError, match=r"row 1 .*'v': \[1.0, 2.0\] is not a vector of 3 numbers"):
        trained.predict({"v": [[1.0, 2, 3], [1, 2]]})
    with pytest.raises(DataError, match=r"row 1 .*'v': 'x' is not a number"):
        trained.predict({"v": ["1|2|3", "1|x|3"]})


def test_whole_numbers_after_colons_are_weights_only_if_declared():
    data = {"click": CLICKS, "x": [f"a:{click + 1}|b:7" for click in CLICKS]}
    assert kinds(train(data))["x"] == "list"
    assert train(data, weighted_lists="x").evaluate(data)["auc"] == 1


def test_list_items_stay_whole_and_a_rows_score_ignores_its_neighbours():
    genres = ["Action", "Adventure|Drama|War", "Adventure", "Action|Drama", "", None] * 200
    trained = train({"click": ["Action" in (g or "") for g in genres], "genres": genres})
    together = trained.predict({"genres": genres[:6]})
    assert (together > 0.5).tolist() == [True, False, False, True, False, False]
    alone = [trained.predict([{"genres": cell}])[0] for cell in genres[:6]]
    np.testing.assert_allclose(together, alone, atol=1e-6)


def matches(rows):
    item, other = RNG.integers(30, size=(2, rows))
    seen = np.where(RNG.random(rows) < 0.5, item, other)
    return {"click": item == seen, "item": item, "seen": [f"{s}|extra" for s in seen]}


def test_shared_columns_use_one_row_for_a_value_and_a_new_one_gets_its_own(tmp_path):
    data, settings = matches(2000), {"lists": "seen", "categorical": "item", "model": "fm"}
    apart, shared = train(data, **settings), train(data, shared="item+seen", **settings)
    assert "63 embeddings" in repr(apart)
    assert "32 embeddings" in repr(shared)  # 30 items, `extra`, and the unknown row
    shared.save(tmp_path / "m.ctr")
    rows = [{"item": a, "seen": b} for a, b in [("extra", "3"), (3, "extra"), (3, "new")]]
    swapped, straight, unknown = ctrkit.load(tmp_path / "m.ctr").predict(rows)
    assert swapped == pytest.approx(straight) != unknown


@pytest.mark.parametrize("name", ["deepfm", "ffm"])
def test_shared_rows_get_the_sum_of_their_gradients(name, monkeypatch):
    data = matches(600) | {"other": RNG.integers(5, size=600).astype(str)}
    settings = {"shared": "item+seen", "lists": "seen", "model": name, "epochs": 1, "threads": 2}
    expected = train(data, precision="fp32", **settings).predict(data)
    monkeypatch.setattr(trainer, "CpuLearner", DeviceLearner)  # which leaves that to autograd
    np.testing.assert_allclose(
        train(data, precision="fp32", **settings).predict(data), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("shared", "message"),
    [("site", "must join"), ("site+tags,tags+user_id", "no other group"), ("site+click", "label")],
)
def test_bad_sharing(shared, message):
    with pytest.raises(SettingsError, match=message):
        train(click_log(), shared=shared)


def test_hours_written_as_digits_by_a_stated_format():
    hours = RNG.integers(24, size=1500)
    data = {"click": hours > 11, "hour": 14102100 + 100 * RNG.integers(9, size=1500) + hours}
    trained = train(data, timestamps="hour", time_format="%y%m%d%H")
    assert (trained.predict({"hour": [15010103, "15010120"]}) > 0.5).tolist() == [False, True]


def test_a_column_named_like_a_part_of_a_timestamp_keeps_its_field():
    times = pd.to_datetime(RNG.integers(10**9, 2 * 10**9, 1500), unit="s")
    trained = train({"click": times.hour > 11, "t": times, "t.hour": X[:, 0]})
    assert "3 fields" in repr(trained)
    assert trained.summary["auc"] > 0.99


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_aggregated_rows_count_as_their_impressions(preset, cli, tmp_path):
    rng = np.random.default_rng(0)
    site, shown = rng.integers(4, size=2000), rng.integers(0, 30, size=2000)
    rates = np.array([0.02, 0.1, 0.3, 0.6])
    data = pd.DataFrame({"site": site, "shown": shown, "click": rng.binomial(shown, rates[site])})
    data.assign(noise=X[site, 0]).to_csv(tmp_path / "log.csv", index=False)
    flags = "--label=click", "--impressions=shown", "--categorical=site", "--ignore=noise"
    cli("train", tmp_path / "log.csv", *flags, f"--preset={preset}", "--out", tmp_path / "m.ctr")
    trained = ctrkit.load(tmp_path / "m.ctr")
    np.testing.assert_allclose(trained.predict({"site": range(4)}), rates, atol=0.025)
    single = data.loc[data.index.repeat(shown)].assign(shown=1)
    single["click"] = single.groupby(level=0).cumcount() < single["click"]
    expected, actual = trained.evaluate(single), trained.evaluate(data)
    assert actual | {"rows": 0} == pytest.approx(expected | {"rows": 0}, abs=1e-3)
    with pytest.raises(DataError, match=r"row 0 .*'click': 5 is more clicks than"):
        trained.evaluate([{"site": 1, "shown": 4, "click": 5}])
    with pytest.raises(DataError, match="counts of clicks need --impressions"):
        train(data)


def test_a_test_file_may_spell_a_click_in_its_own_way(model):
    log = click_log()
    dotted = log.assign(click=log["click"].map({0: "no.", 1: "yes."}))
    assert model.evaluate(dotted, positive="yes.") == model.evaluate(log)
