import numpy as np
import pandas as pd
import pytest

import ctrkit


def rare_clicks(rows, seed, level=-7.0):
    rng = np.random.default_rng(seed)
    bid, ad = rng.normal(size=rows), rng.integers(300, size=rows)
    clicks = rng.logistic(size=rows) < level + 1.8 * bid
    return pd.DataFrame({"bid": bid, "ad_id": ad, "click": clicks})


NEW = rare_clicks(30_000, 99)


def auto(log, **settings):
    return ctrkit.train(log, **{"label": "click", "members": 1, "quiet": True} | settings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("settings", [{}, {"sample_negatives": 0.2}])
def test_the_saved_model_predicts_the_click_rate(seed, settings, tmp_path):
    log = rare_clicks(5000, seed)
    auto(log, **settings).save(tmp_path / "m.ctr")
    scores = ctrkit.load(tmp_path / "m.ctr").predict(NEW)
    assert scores.mean() == pytest.approx(log["click"].mean(), rel=0.2)


def test_uneven_weights_leave_it_calibrated():
    log = rare_clicks(6000, 0, level=-2.5)
    log["w"] = np.random.default_rng(0).lognormal(0, 2.5, len(log))
    scores = auto(log, weight="w").predict(log)
    weighted = (np.average(values, weights=log["w"]) for values in (scores, log["click"]))
    assert next(weighted) == pytest.approx(next(weighted), rel=0.1)


def test_each_of_several_targets_is_calibrated():
    log = rare_clicks(5000, 0, level=-2).assign(bought=rare_clicks(5000, 0)["click"])
    scores = auto(log, label="click,bought").predict(NEW)
    np.testing.assert_allclose(scores.mean(0), log[["click", "bought"]].mean(), rtol=0.2)


def test_a_few_validation_clicks_barely_move_the_stopping_point():
    log = rare_clicks(4000, 0)
    stops = [auto(log, valid=rare_clicks(1000, seed)).summary["epochs"] for seed in range(1, 6)]
    assert 1.5 <= min(stops) <= max(stops) <= 7  # of 20 epochs


def test_small_updates_keep_it_calibrated():
    logs = [rare_clicks(rows, seed) for seed, rows in enumerate([5000, 600, 600, 600])]
    model = auto(logs[0])
    for log in logs[1:]:
        model = model.update(log, quiet=True)
    assert model.predict(NEW).mean() == pytest.approx(pd.concat(logs)["click"].mean(), rel=0.2)
