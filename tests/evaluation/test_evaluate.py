import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ctrkit import DataError, SettingsError
from ctrkit.evaluation.metrics import Scored, grouped_auc, measure
from ctrkit.evaluation.uncertainty import paired
from tests.conftest import click_log, train

TEST = click_log(3000, seed=1)


@pytest.mark.parametrize("seed", range(5))
def test_pr_auc_and_grouped_auc_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    scores, weights, groups = rng.random(500).round(1), rng.random(500), rng.integers(90, size=500)
    rows = Scored((rng.random(500) < scores / 2).astype("f"), scores, weights)
    expected = average_precision_score(rows.labels, scores, sample_weight=weights)
    assert measure(*rows)["pr_auc"] == pytest.approx(expected)
    mixed = [own for g in range(90) if len(set((own := rows.take(groups == g)).labels)) == 2]
    aucs = [roc_auc_score(own.labels, own.scores, sample_weight=own.weights) for own in mixed]
    expected = np.average(aucs, weights=[own.weights.sum() for own in mixed])
    assert grouped_auc(rows, groups) == pytest.approx((expected, len(mixed)))


def test_calibration_error_sees_gaps_that_cancel():
    metrics = measure(np.array([0, 1] * 50), np.repeat([0.3, 0.7], 50))
    assert (metrics["calibration"], metrics["calibration_error"]) == pytest.approx((1, 0.2))


def test_groups_may_span_files_in_any_order(model, tmp_path):
    TEST[:1500].to_csv(tmp_path / "a.csv", index=False)
    TEST[:1499:-1].to_parquet(tmp_path / "b.parquet")
    split, whole = (model.evaluate(data, group="user_id") for data in (tmp_path, TEST))
    assert split == pytest.approx(whole)
    assert whole["groups"] == 50
    assert model.evaluate(TEST.assign(visit=None), group="visit")["grouped_auc"] is None


def test_slices_of_text_numbers_and_times():
    log = TEST.assign(at=pd.date_range("2025-01-01", periods=3000, freq="2min"), note=TEST.index)
    log.loc[:99, ["site", "price"]] = None
    model = train(log, ignore="note")
    slices = model.evaluate(log, by="site,price,at,note")["slices"]
    sites = {own["value"]: own for own in slices["site"]}
    assert sites["(missing)"]["rows"] == 100
    assert sites["s2"]["auc"] == pytest.approx(model.evaluate(log[log["site"] == "s2"])["auc"])
    assert [len(own) for own in slices.values()] == [7, 11, 5, 51]
    assert (slices["at"][0]["value"], slices["at"][0]["rows"]) == ("2025-01-01", 720)
    assert {sum(own["rows"] for own in found) for found in slices.values()} == {3000}
    with pytest.raises(DataError, match="no column 'sight'"):
        model.evaluate(log, by="sight")


@pytest.mark.parametrize("repeats", [1, 5])
def test_the_paired_interval_is_as_wide_as_the_real_spread(repeats):
    """With repeats, the rows of a group are one draw."""
    rng, results = np.random.default_rng(0), []
    for _ in range(300):
        truth, groups = rng.uniform(0.2, 0.8, 400), np.arange(400).repeat(repeats)
        labels = (rng.random(400) < truth).astype("f")
        ours, theirs = (
            Scored(labels, truth + rng.uniform(-0.15, 0.15, 400), np.ones(400)).take(groups)
            for _ in range(2)
        )
        results.append(paired(ours, theirs, groups, 0))
    for name in ("auc", "logloss"):
        spread = np.std([result[name]["difference"] for result in results])
        widths = [np.ptp(result[name]["interval"]) for result in results]
        assert np.mean(widths) == pytest.approx(2 * 1.96 * spread, rel=0.12)


def test_the_exit_status_gates_a_deployment(cli, model, tmp_path):
    good, bad, test = tmp_path / "good.ctr", tmp_path / "bad.ctr", tmp_path / "test.csv"
    model.save(good)
    train(click_log(), ignore="site", out=bad)
    TEST.to_csv(test, index=False)
    against = cli("evaluate", good, test, "--against", bad, "--json")["against"]
    assert against["verdict"] == "better"
    assert against["auc"]["other"] == pytest.approx(cli("evaluate", bad, test, "--json")["auc"])
    assert "is no different" in cli("evaluate", good, test, "--against", good, "--by", "site")
    assert "is no different" in cli("evaluate", bad, test, "--against", good, "--tolerance", 0.5)
    with pytest.raises(SystemExit) as ended:
        cli("evaluate", bad, test, "--against", good, "--group", "user_id")
    assert ended.value.code == 3
    with pytest.raises(SettingsError, match="one model predicts 'click', and the other 'buy'"):
        model.evaluate(TEST, against=train(TEST.rename(columns={"click": "buy"}), label="buy"))


def test_keys_in_another_letter_case_and_native_lists(model):
    log = TEST.assign(tags=TEST["tags"].str.split("|"))
    ours = model.evaluate(log, by="PRICE,tags", group="USER_ID")
    theirs = model.evaluate(TEST, by="price,tags", group="user_id")
    assert ours == theirs
    with pytest.raises(SettingsError, match="group"):
        model.evaluate(TEST, group=["site", "price"])


def test_the_gate_judges_the_ranking_within_groups(cli, tmp_path):
    """The hour explains most clicks, and is the same for all the rows of a visit."""

    def visits(seed):
        rng, visit = np.random.default_rng(seed), np.arange(4000) // 8
        item, is_night = rng.integers(4, size=4000), rng.random(500)[visit] < 0.5
        click = rng.random(4000) < 0.05 + 0.6 * is_night + 0.06 * item
        return pd.DataFrame({"visit": visit, "night": is_night, "item_id": item, "click": click})

    blind, ranker = (train(visits(0)[[name, "click"]]) for name in ("night", "item_id"))
    assert blind.evaluate(visits(1), against=ranker)["against"]["verdict"] == "better"
    against = blind.evaluate(visits(1), against=ranker, group="visit")["against"]
    expected = ranker.evaluate(visits(1), group="visit")["grouped_auc"]
    assert against["verdict"] == "worse"
    assert against["grouped_auc"]["baseline"] == pytest.approx(expected)
    assert against["grouped_auc"]["candidate"] == pytest.approx(0.5)
    ranker.save(path := tmp_path / "m.ctr")
    visits(1).to_csv(log := tmp_path / "log.csv", index=False)
    shown = " ".join(cli("evaluate", path, log, "--against", path, "--group", "visit").split())
    assert "baseline candidate difference 95% interval" in shown
    assert f"GAUC {expected:.5f} {expected:.5f} +0.00000" in shown


def test_the_interval_of_grouped_auc_is_as_wide_as_the_real_spread():
    rng, groups, results = np.random.default_rng(0), np.arange(600) // 6, []
    for _ in range(300):
        labels = (rng.random(600) < 0.3).astype("f")
        scores = (labels + 2 * rng.random((2, 600))) / 3
        ours, theirs = (Scored(labels, each, np.ones(600)) for each in scores)
        results.append(paired(ours, theirs, groups, 0)["grouped_auc"])
    spread = np.std([result["difference"] for result in results])
    widths = [np.ptp(result["interval"]) for result in results]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * spread, rel=0.12)


@pytest.mark.parametrize("click", [0, 1])
def test_the_gate_refuses_a_log_with_one_class(model, click):
    with pytest.raises(DataError, match="needs both classes"):
        model.evaluate(TEST.assign(click=click), against=model)
