import numpy as np
import optuna
import pytest
from sklearn.metrics import roc_auc_score

import ctrkit
from ctrkit import SettingsError
from ctrkit.evaluation.uncertainty import auc_interval
from ctrkit.models.registry import MODELS
from tests.conftest import QUICK, click_log, train

LOG, TEST = click_log(), click_log(seed=1)


def assert_compare_equals_train(log, models, **settings):
    results = ctrkit.compare(log, models=models, **QUICK | settings)
    assert {result["model"] for result in results} == set(models)
    assert results == sorted(results, key=lambda result: -result["auc"])
    for result in results:
        summary = train(log, model=result["model"], **settings).summary
        assert (result["auc"], result["logloss"]) == (summary["auc"], summary["logloss"])


def test_compare_gives_what_training_each_model_would():
    log = LOG[:600].assign(item=LOG["tags"].str[:1])
    assert_compare_equals_train(log, list(MODELS), shared="item+tags", epochs=1)
    assert_compare_equals_train(log, ["lr", "din"], shared="item+tags", preset="auto", members=2)


def test_compare_reads_several_labels_as_each_model_would():
    log = LOG.assign(bought=(LOG["price"] < 1).astype(float).where(LOG["click"] == 1))
    assert_compare_equals_train(log, ["mmoe", "esmm"], label="click,bought", epochs=1)


def test_compare_gives_a_model_its_settings():
    results = ctrkit.compare(LOG, valid=TEST, models="lr,dcn", cross_layers=1, **QUICK)
    dcn = next(result for result in results if result["model"] == "dcn")
    assert dcn["auc"] == train(LOG, valid=TEST, model="dcn", cross_layers=1).summary["auc"]
    assert dcn["auc_interval"][0] < dcn["auc"] < dcn["auc_interval"][1]
    with pytest.raises(SettingsError, match="'rank' is not a setting of any"):
        ctrkit.compare(LOG, models="lr,dcn", rank=2, **QUICK)


def test_compare_prints_a_table(cli, log_file):
    lines = cli("compare", log_file, "--label", "click", "--models", "lr,fm", "--epochs", 1).split(
        "\n"
    )
    assert lines[0].split()[:2] == ["model", "AUC"]
    assert {line.split()[0] for line in lines[1:3]} == {"lr", "fm"}


def test_the_auc_interval_agrees_with_a_bootstrap():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(2, size=1500), rng.integers(1, 4, 1500)
    scores = (labels + rng.normal(size=1500)).round(1)
    draws = rng.integers(1500, size=(300, 1500))
    aucs = [roc_auc_score(labels[d], scores[d], sample_weight=weights[d]) for d in draws]
    np.testing.assert_allclose(
        auc_interval(labels, scores, weights), np.quantile(aucs, [0.025, 0.975]), atol=0.005
    )


SMALL = {
    "label": "click",
    "valid": TEST,
    "quiet": True,
    "members": 1,
    "embedding_dim": 4,
    "epochs": 2,
}


def test_with_no_time_tuning_is_the_preset():
    tuned = ctrkit.tune(LOG, budget=0, **SMALL)
    assert tuned.summary["trials"] == 1
    assert tuned.predict(TEST).tolist() == ctrkit.train(LOG, **SMALL).predict(TEST).tolist()


def test_tuning_improves_on_the_preset_resumes_and_keeps_what_was_given(tmp_path, monkeypatch):
    out, preset = tmp_path / "m.ctr", ctrkit.train(LOG, **SMALL)
    with monkeypatch.context() as patch:  # so that no trial depends on the machine's speed
        optimize = optuna.Study.optimize
        patch.setattr(
            optuna.Study,
            "optimize",
            lambda study, objective, n_trials=5, timeout=None: optimize(study, objective, n_trials),
        )
        first = ctrkit.tune(LOG, budget="1h", out=out, **SMALL)
    assert first.summary["trials"] == 6
    assert first.summary["logloss"] < preset.summary["logloss"]
    assert first.settings["learning_rate"] != preset.settings["learning_rate"]
    assert first.settings["epochs"] == 2
    resumed = ctrkit.tune(LOG, budget=0, out=out, **SMALL)
    assert resumed.summary["trials"] == first.summary["trials"]
    assert resumed.predict(TEST).tolist() == first.predict(TEST).tolist()
    assert ctrkit.tune(LOG[:1000], budget=0, out=out, **SMALL).summary["trials"] == 1


def test_tune_on_the_command_line(cli, log_file, tmp_path):
    words = "tune", log_file, "--label", "click", "--epochs", 1, "--out", tmp_path / "m.ctr"
    assert cli(*words, "--budget", "0s", "--json")["trials"] == 1
    assert (tmp_path / "m.ctr.trials").exists()
    with pytest.raises(SystemExit, match="give a time such as"):
        cli(*words, "--budget", "soon")
