import numpy as np
import pandas as pd
import pytest
import torch

import ctrkit
from ctrkit import DataError, Embedded, Scorer, SettingsError, Spec
from ctrkit.features.targets import sigmoid
from ctrkit.models.esmm import ESMM
from ctrkit.models.mmoe import MMoE
from ctrkit.training import trainer
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import train


def funnel(rows, seed):
    """`site` drives clicks, and `price` purchases after a click."""
    rng = np.random.default_rng(seed)
    site, price = rng.integers(6, size=rows), rng.normal(size=rows)
    click = rng.random(rows) < sigmoid(site - 3.0)
    buy = click & (rng.random(rows) < sigmoid(-2 * price - 1))
    return pd.DataFrame({"buy": buy * 1, "click": click * 1, "site_id": site, "price": price})


LOG, TEST = funnel(6000, 0), funnel(6000, 1)
BOTH = {"label": "click,buy"}
SPEC = Spec(columns=("a", "b"), is_number=(False,) * 2, dim=3, hidden=(5,), log_odds=(-1, -2, -4.0))
BATCH = Embedded(
    torch.zeros(7),
    3 * torch.randn(7, 2, 3, generator=torch.Generator().manual_seed(0)),
    torch.zeros(7, 0),
)


@pytest.fixture(scope="module", params=["mmoe", "esmm"])
def both(request):
    return train(LOG, model=request.param, preset="auto", members=2, dropout=0, **BOTH)


def test_mmoe_equals_its_equation():
    network = MMoE(SPEC, experts=2)

    def logit(x0, task):
        gate = (network.gates.weight[2 * task : 2 * task + 2] @ x0).softmax(0)
        mixed = sum(a * expert(x0[None]) for a, expert in zip(gate, network.experts, strict=True))
        return network.towers[task](mixed)[0] + network.biases[task]

    expected = [[logit(x0, task).item() for task in range(3)] for x0 in BATCH.flat]
    torch.testing.assert_close(network(BATCH), torch.tensor(expected))


def test_esmm_is_a_running_product_that_starts_at_the_rates():
    network = ESMM(SPEC)
    towers = torch.stack([tower(BATCH.flat) for tower in network.towers], 1) + network.biases
    torch.testing.assert_close(network(BATCH).sigmoid(), towers.sigmoid().cumprod(1))
    nothing = BATCH._replace(vectors=0 * BATCH.vectors)
    torch.testing.assert_close(network(nothing)[0], torch.tensor(SPEC.log_odds))
    assert network(BATCH._replace(vectors=1e4 * BATCH.vectors)).isfinite().all()


def test_each_target_has_its_own_metrics_and_scores(both):
    result, scores = (
        both.evaluate(TEST, by="site_id", group="site_id", against=both),
        both.predict(TEST),
    )
    assert (both.targets, scores.shape) == (("click", "buy"), (len(TEST), 2))
    for name, own in zip(both.targets, scores.T, strict=True):
        metrics = result["targets"][name]
        assert metrics["auc"] > 0.83
        assert metrics["calibration"] == pytest.approx(own.mean() / TEST[name].mean())
        assert metrics["calibration"] == pytest.approx(1, abs=0.1)
        assert len(metrics["slices"]["site_id"]) == 6
    assert result["targets"]["buy"]["grouped_auc"] > result["targets"]["click"]["grouped_auc"] + 0.2
    assert result["against"]["verdict"] == "no different"
    assert both.predict([]).shape == both.predict(TEST[:0]).shape == (0, 2)


def test_the_model_follows_from_the_labels():
    assert train(LOG, epochs=1, label=["click", "buy"]).settings["model"] == "esmm"
    assert train(LOG, epochs=1, label="buy,click").settings["model"] == "mmoe"
    named = train(LOG.rename(columns={"buy": "buy,now"}), epochs=1, label="buy,now")
    assert (named.settings["model"], named.targets) == ("deepfm", ("buy,now",))
    ranking = ctrkit.compare(LOG, epochs=1, members=1, quiet=True, **BOTH)
    assert {own["model"] for own in ranking} == {"mmoe", "esmm"}


def test_a_missing_label_counts_for_nothing():
    def gaps(log):
        return log.assign(
            buy=log["buy"].where(log["click"] == 1), click=log["click"].mask(log.index % 3 == 0)
        )

    model = train(gaps(LOG), statistics=True, early_stopping=False, **BOTH)
    result = model.evaluate(gaps(TEST))["targets"]
    assert (result["click"]["rows"], result["buy"]["rows"]) == (4000, TEST["click"].sum())
    assert [own["calibration"] for own in result.values()] == pytest.approx([1, 1], abs=0.1)
    assert model.evaluate(TEST.assign(buy=None))["targets"]["buy"] is None
    assert model.update(TEST.assign(buy=None), quiet=True).evaluate(gaps(TEST))["auc"] > 0.8
    # In a funnel, no click means no purchase.
    joint = train(LOG.assign(buy=gaps(LOG)["buy"]), model="esmm", early_stopping=False, **BOTH)
    assert joint.evaluate(TEST)["targets"]["buy"]["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("model", ["mmoe", "esmm"])
def test_sampled_non_clicks_are_corrected_for_every_target(model):
    trained = train(funnel(30_000, 2), model=model, sample_negatives=0.2, **BOTH)
    for own in trained.evaluate(funnel(30_000, 3))["targets"].values():
        assert own["calibration"] == pytest.approx(1, abs=0.06)


def test_the_file_the_export_and_rank_keep_the_targets_apart(both, tmp_path):
    both.update(TEST, quiet=True).calibrate(funnel(3000, 2)).save(tmp_path / "m.ctr")
    model, rows = ctrkit.load(tmp_path / "m.ctr"), TEST[:40].to_dict("records")
    assert model.export(tmp_path / "m.onnx", valid=TEST)["auc"] == pytest.approx(
        model.evaluate(TEST)["auc"], abs=1e-4
    )
    scorer, (click, buy) = Scorer(tmp_path / "m.onnx"), model.predict(rows).T
    np.testing.assert_allclose(scorer.predict(rows).T, [click, buy], atol=1e-5)
    for target, expected in (
        (None, click),
        ("buy", buy),
        ({"click": 2, "buy": 0.5}, click**2 * buy**0.5),
    ):
        ranking = scorer.rank({}, rows, target=target)
        np.testing.assert_allclose(
            [own["score"] for own in ranking], np.sort(expected)[::-1], atol=1e-4
        )
    best = ranking[0]
    assert best["probabilities"]["buy"] == pytest.approx(buy[best["index"]], abs=1e-5)
    for wrong in ("sell", {"buy": -1}, {}, 3):
        with pytest.raises(SettingsError, match="target"):
            scorer.rank({}, rows, target=wrong)


def test_the_commands(cli, both, tmp_path):
    both.save(saved := tmp_path / "m.ctr")
    TEST.to_csv(test := tmp_path / "test.csv", index=False)
    cli("predict", saved, test, "--keep", "buy", "--out", tmp_path / "scores.csv")
    assert list(pd.read_csv(tmp_path / "scores.csv")) == [
        "buy",
        "probability_click",
        "probability_buy",
    ]
    assert cli("evaluate", saved, test, "--by", "site_id").count("calibration error") == 2
    assert cli("inspect", saved).count("calibration error") == 2
    of_clicks, of_buys = (
        {own["column"]: own["share"] for own in cli(*words, saved, test, "--json")["importance"]}
        for words in (["explain"], ["report", "--target", "buy", "--out", tmp_path / "r.html"])
    )
    assert of_buys["price"] > of_clicks["price"] + 0.2


def test_the_device_path_trains_alike(monkeypatch):
    settings = {"epochs": 1, "batch_size": 700, "learning_rate": 0.003, **BOTH}
    expected = train(LOG, **settings).predict(TEST)
    monkeypatch.setattr(trainer, "CpuLearner", DeviceLearner)
    np.testing.assert_allclose(train(LOG, **settings).predict(TEST), expected, atol=5e-4)


def test_a_column_that_gives_a_later_target_away_is_left_out():
    model = train(LOG.assign(paid=LOG["price"].where(LOG["buy"] == 1)), epochs=1, **BOTH)
    assert model.columns[-1].kind == "ignored"


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"model": "deepfm"}, "deepfm predicts one label"),
        ({}, {"positive": "1"}, "take no --positive"),
        ({"buy": 0}, {}, "no row of the table, for 'buy', is a click"),
        ({"click": 0}, {"model": "esmm"}, "column 'buy': 1 is an event without the one before"),
    ],
)
def test_refusals(changes, settings, message):
    with pytest.raises((SettingsError, DataError), match=message):
        train(LOG.assign(**changes), **BOTH, **settings)


def test_a_calibrated_purchase_is_never_likelier_than_its_click(tmp_path):
    model = train(LOG, **BOTH).calibrate(TEST.assign(buy=TEST["click"]))
    click, buy = model.predict(TEST).T
    assert (buy <= click).all()
    assert (buy == click).any()
    assert model.export(tmp_path / "m.onnx")["largest_difference"] < 1e-5


def test_models_that_read_a_gap_differently_are_not_compared():
    esmm, mmoe = (train(LOG, epochs=1, model=name, **BOTH) for name in ("esmm", "mmoe"))
    assert "verdict" in esmm.evaluate(TEST, against=mmoe)["against"]
    with pytest.raises(SettingsError, match="predict different things"):
        mmoe.evaluate(TEST.assign(buy=TEST["buy"].where(TEST["click"] == 1)), against=esmm)
