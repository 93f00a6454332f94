"""Rows of one request, and copies of a row, never see each other's labels."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit._runtime.reporter import Reporter
from ctrkit.data import cache
from ctrkit.data.dataset import prepare
from ctrkit.data.infer import open_training_data
from ctrkit.features.rows import LOT, ORDER, Rows
from ctrkit.settings import make_settings
from tests.conftest import click_log, train

SIZE, START = 6, pd.Timestamp("2025-05-01")


def requests(count=600, seed=0, labels="compete"):
    """No column predicts a new request's clicks. One row is clicked, or all agree, or neither."""
    rng = np.random.default_rng(seed)
    number, slot = np.divmod(np.arange(count * SIZE), SIZE)
    clicks = {
        "compete": slot == rng.integers(SIZE, size=count)[number],
        "agree": (rng.random(count) < 0.3)[number],
        "free": rng.random(len(slot)) < 0.3,
    }
    columns = {"c7": number + seed * 10**5, "user_id": rng.zipf(1.2, count)[number] % 5000}
    return pd.DataFrame(
        columns | {"ad_id": rng.integers(80, size=len(slot)), "click": clicks[labels]}
    )


def timed(log, seconds_apart=0):
    seconds = log["c7"] % 10**5 * 300 + np.arange(len(log)) % SIZE * seconds_apart
    return log.assign(ts=START + pd.to_timedelta(seconds, "s"))


def shuffled(log):
    return log.sample(frac=1, random_state=0, ignore_index=True)


def prepared(log, valid=None, **given):
    """The schema, each row's lot, and the numbers of the held-out rows."""
    settings = make_settings({"label": "click"} | given)
    with ExitStack() as cleanup:
        source = open_training_data(log, settings)
        dataset = prepare(source, valid, settings, cleanup, Reporter(quiet=True))
        rows = Rows.concatenate(list(dataset.everything.windows()))
        held = [rows[ORDER] for rows in dataset.held_out.windows()] if dataset.held_out else [[]]
    return dataset.schema, rows[LOT][np.argsort(rows[ORDER])], np.concatenate(held)


GROUPED = {
    "by name": shuffled(requests(labels="free")).rename(columns={"c7": "auctionId"}),
    "competing": shuffled(requests()),
    "competing text": shuffled(requests())
    .astype({"c7": str})
    .replace({"c7": {"^": "r"}}, regex=True),
    "beyond float32": shuffled(requests()).eval("c7 = c7 + 10**17"),
    "adjacent": requests(labels="agree"),
    "interleaved": requests(labels="free").sort_index(key=lambda at: at // 18 * 18 + at % SIZE),
    "brief": shuffled(timed(requests(labels="agree"), seconds_apart=200)),
}


@pytest.mark.parametrize("case", GROUPED)
def test_a_group_is_found_and_stays_whole(case, monkeypatch):
    monkeypatch.setattr(cache, "WINDOW_CELLS", 5000)
    log = GROUPED[case].reset_index(drop=True)
    name, (schema, lots, held) = log.columns[0], prepared(log)
    assert schema.groups == (name,)
    assert name not in [column.name for column in schema.features]
    assert pd.Series(lots).groupby(log[name]).nunique().max() == 1
    assert set(log[name][held].value_counts()) == {SIZE}
    assert len(held) == pytest.approx(len(log) / 10, rel=0.35)


def test_a_group_may_be_declared_or_ignored():
    log = shuffled(requests(labels="free"))
    assert not prepared(log)[0].groups
    assert prepared(log, group="C7")[0].groups == ("c7",)
    named = log.rename(columns={"c7": "request_id"})
    assert prepared(named, ignore="request_id")[0].groups == ("request_id",)
    assert prepared(log, requests(seed=1, labels="free"))[0].groups == ("c7",)


def test_requests_are_measured_and_their_sessions_stay_whole():
    log = shuffled(requests().eval("session_id = c7 // 3"))
    schema, lots, _ = prepared(log, group="c7")
    assert schema.groups == ("c7", "session_id")
    assert pd.Series(lots).groupby(log["session_id"]).nunique().max() == 1


def test_copies_hide_no_competition_and_rows_alike_by_chance_feign_none():
    assert prepared(shuffled(pd.concat([requests()] * 2)))[0].groups == ("c7",)
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"distance": rng.integers(300, size=2000), "x": rng.integers(2, size=2000)})
    assert not prepared(log.assign(click=rng.random(2000) < 0.1 + 0.7 * log["x"]))[0].groups


def test_columns_that_recur_stay_features():
    rng, log = np.random.default_rng(0), click_log(6000)
    log["user_id"] = log["c1"] = rng.integers(600, size=len(log))
    by_user = log.sort_values("user_id")
    assert not prepared(by_user.drop(columns="c1"))[0].groups
    assert not prepared(by_user, log)[0].groups
    assert not prepared(timed(log.assign(c7=log.index)).sort_values("c1"))[0].groups
    assert not prepared(click_log(15_000).assign(c1=np.arange(15_000) // 100))[0].groups
    cents = log.assign(price=(100 * log["price"]).astype(int)).sort_values("price")
    assert prepared(cents)[0].column("price").kind == "number"
    # As in a recommender's data, where each click brings two sampled non-clicks.
    assert not prepared(log.assign(c1=log.index // 60, click=log.index % 3 == 0).pipe(shuffled))[
        0
    ].groups


@pytest.mark.parametrize("labels", ["compete", "agree"])
def test_validation_on_noise_is_honest_and_scoring_needs_no_group(labels):
    model = ctrkit.train(requests(1500, labels=labels), label="click", members=1, quiet=True)
    later = model.evaluate(requests(3000, 1, labels).drop(columns="c7"))
    assert model.summary["auc"] == pytest.approx(0.5, abs=0.1)
    assert later["normalized_entropy"] < 1.01
    assert later["calibration"] == pytest.approx(1, abs=0.12)


def test_validation_reports_grouped_auc(cli, tmp_path):
    log, valid = requests(), requests(200, 1)
    model = train(log, valid=valid)
    expected = model.evaluate(valid, group="c7")
    assert model.summary["grouped_auc"] == pytest.approx(expected["grouped_auc"])
    assert model.summary["groups"] == 200
    assert "grouped_auc" not in train(log, valid=valid.drop(columns="c7")).summary
    log.to_csv(path := tmp_path / "log.csv", index=False)
    words = path, "--label=click", "--group=c7", "--epochs=1", "--members=1"
    assert "grouped_auc" in cli("compare", *words, "--models=lr", "--json")["models"][0]


@pytest.mark.parametrize("labels", ["compete", "agree"])
def test_an_update_keeps_groups_whole_and_can_do_without_them(labels):
    model = ctrkit.train(requests(1500, labels=labels), label="click", members=1, quiet=True)
    model = model.update(requests(4000, 1, labels), epochs=3, quiet=True)
    assert model.evaluate(requests(3000, 2, labels))["normalized_entropy"] < 1.03
    model.update(requests(100, 3, labels).drop(columns="c7"), quiet=True)


@pytest.mark.parametrize("name", ["user_id", "c3"])
def test_a_fixed_share_of_clicks_for_each_value_gives_no_label_away(name):
    rng, number = np.random.default_rng(0), np.arange(8000)
    log = {name: number // 16, "ad_id": rng.integers(9, size=8000), "click": number % 4 == 0}
    model = ctrkit.train(shuffled(pd.DataFrame(log)), label="click", members=1, quiet=True)
    assert model.summary["auc"] < 0.57
    assert model.columns[0].kind == ("id" if name == "user_id" else "group")


def with_many_values(rows=4000):
    return click_log(rows).assign(ad_id=np.random.default_rng(1).integers(900, size=rows))


@pytest.mark.parametrize(
    "copy",
    [
        lambda log: pd.concat([log, log[:800]]),
        lambda log: log.loc[log.index.repeat(6)],
        lambda log: pd.concat([log, *[log[:300].query("click == 1")] * 9]),
    ],
)
def test_copies_of_a_row_share_a_lot_whatever_their_row_ids(copy):
    log = copy(with_many_values())
    schema, lots, _ = prepared(log.assign(row=np.arange(len(log))))
    assert pd.Series(lots).groupby(log.index).nunique().max() == 1
    assert not schema.groups


@pytest.mark.parametrize("is_certain", [False, True])
@pytest.mark.parametrize("values", [5, 1500])
def test_rows_that_are_equal_by_nature_do_not(values, is_certain):
    rng = np.random.default_rng(0)
    ads = rng.integers(values, size=4000)
    clicks = ads % 2 if is_certain else rng.integers(2, size=len(ads))
    assert len(np.unique(prepared({"ad_id": ads, "click": clicks})[1])) > 3990


def test_a_very_common_row_among_copies_is_spread_over_the_folds():
    log = with_many_values()
    blank = log[:1000].assign(site="", price=1.0, user_id=0, tags="", ad_id=0)
    lots = prepared(pd.concat([log, log[:500], blank]))[1]
    assert (lots[:500] == lots[4000:4500]).all()
    assert len(np.unique(lots[-1000:])) > 990
