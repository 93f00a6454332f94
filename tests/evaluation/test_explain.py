import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import DataError
from ctrkit.features.targets import sigmoid
from tests.conftest import click_log, train

LOG, TEST = click_log(600), click_log(40, seed=1)


def assert_adds_up(model, rows):
    table = model.contributions(rows, references=3).to_pandas()
    np.testing.assert_allclose(
        sigmoid(table.iloc[:, 2:].sum(axis=1).to_numpy()), model.predict(rows), atol=1e-5
    )
    np.testing.assert_allclose(table["probability"], model.predict(rows), atol=1e-5)
    return table


def test_contributions_add_up_to_every_models_logit(variant):
    table = assert_adds_up(train(LOG, epochs=1, **variant), TEST)
    assert list(table)[3:] == [f"{name}_contribution" for name in LOG.columns[1:]]


def test_derived_features_members_and_a_calibrator_are_all_credited_to_columns():
    def rich(log):
        vectors = list(np.random.default_rng(0).random((len(log), 3)))
        times = pd.date_range("2025-01-01", periods=len(log), freq="h")
        return log.assign(at=times, vector=vectors, words="a:0.5|b:2.5")

    model = train(rich(LOG), preset="auto", members=2, combinations="site*at.hour")
    table = assert_adds_up(model.calibrate(rich(click_log(seed=2))), rich(TEST))
    assert table.shape[1] == 3 + 7
    assert len(assert_adds_up(train(LOG[["click", "site"]]), TEST)) == len(TEST)


def test_a_row_is_explained_the_same_alone(model):
    alone, among = (model.contributions(rows).to_pylist()[0] for rows in (TEST[:1], TEST))
    assert alone == pytest.approx(among, abs=1e-5)
    assert model.contributions(TEST[:0]).num_rows == 0
    with pytest.raises(DataError, match="no rows"):
        model.explain(TEST[:0])


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_planted_effects_are_found(preset):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({f"{name}_id": rng.integers(4, size=20_000) for name in "abcde"})
    log["price"] = rng.normal(size=len(log))
    pair = np.where(log["b_id"] % 2 == log["d_id"] % 2, 0.7, -0.7)
    logit = 1.5 * log["price"] + 0.3 * (log["a_id"] - 1.5) + pair - 1
    log["click"] = rng.random(len(log)) < sigmoid(logit.to_numpy())
    model = ctrkit.train(log, label="click", preset=preset, members=1, quiet=True)
    found = model.explain(log)
    sizes = {own["column"]: own["importance"] for own in found["importance"]}
    assert sizes["price"] == pytest.approx(1.5 * 0.8, rel=0.15)
    assert sizes["a_id"] == pytest.approx(0.3, rel=0.3)
    assert set(list(sizes)[-2:]) == {"c_id", "e_id"}
    assert found["pairs"][0]["columns"] == ["b_id", "d_id"]
    assert found["pairs"][0]["strength"] == pytest.approx(0.7, rel=0.2)
    assert found["pairs"][1]["strength"] < 0.2


def test_the_command(cli, model, log_file, tmp_path):
    model.save(saved := tmp_path / "m.ctr")
    assert cli("explain", saved, log_file).splitlines()[1].endswith("site")
    cli("explain", saved, log_file, "--keep", "site", "--out", tmp_path / "why.csv")
    table = pd.read_csv(tmp_path / "why.csv")
    assert table.groupby("site")["site_contribution"].mean().is_monotonic_increasing
