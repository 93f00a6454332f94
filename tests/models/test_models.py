"""The contract that every model in the registry keeps."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ctrkit
from ctrkit import SettingsError
from ctrkit.models.registry import MODELS
from tests.conftest import VARIANTS, click_log, train

ROOT = Path(__file__).parents[2]
LOG, TEST = click_log(600), click_log(600, seed=1)


def planted(rows, seed):
    """Only the match of two columns tells; neither does alone."""
    a, b, noise = np.random.default_rng(seed).integers(4, size=(3, rows)).astype(str)
    return pd.DataFrame({"click": a == b, "a": a, "b": b, "c": noise}).astype({"click": int})


def test_learns_a_planted_effect(variant):
    data, test = planted(2000, 0), planted(500, 1)
    if variant["model"] == "lr":
        data, test = (rows.assign(click=rows["a"] == "1") for rows in (data, test))
    trained = train(data, categorical="a,b,c", epochs=5, early_stopping=False, **variant)
    assert trained.evaluate(test)["auc"] > 0.97


def test_numbers_of_any_scale_beside_a_category(variant):
    rng = np.random.default_rng(0)
    log = LOG.assign(**{f"x{n}": s * rng.random(len(LOG)) for n, s in enumerate((0.01, 5e3, 1e18))})
    log.loc[::50, "x0"], log.loc[1::50, "x1"] = np.nan, np.inf
    assert train(log, **variant).evaluate(log)["auc"] > 0.75


@pytest.mark.parametrize("columns", [["price", "twice"], ["site", "user_id"], ["site"], ["price"]])
def test_any_mix_of_columns_trains_or_asks_for_two_fields(variant, columns):
    log = LOG.assign(twice=LOG["price"] * 2)[["click", *columns]]
    try:
        outcome = train(log, epochs=1, learning_rate=0.002, **variant).predict(log).std() > 0
    except SettingsError as error:
        outcome = len(columns) == 1 and "needs two fields" in str(error)
    assert outcome


def test_a_row_scores_the_same_alone_after_batch_norm(variant):
    trained = train(LOG[:33], batch_size=32, batch_norm=True, min_count=1, **variant)
    alone = [trained.predict(TEST[row : row + 1])[0] for row in range(3)]
    np.testing.assert_allclose(alone, trained.predict(TEST)[:3], atol=1e-5)


def test_learns_from_fewer_rows_than_a_batch(variant):
    trained = train(LOG[:100], batch_size=1024, epochs=40, early_stopping=False, **variant)
    assert trained.evaluate(LOG[:100])["auc"] > 0.8


def test_unseen_values_and_empty_lists(variant):
    sparse = LOG.assign(tags=[["a", "b"]] * 3 + [[], None] * 298 + [["b"]])
    trained = train(sparse, lists="tags", epochs=1, batch_size=16, **variant)
    row = {"site": "new", "price": None, "user_id": -5}
    scores = trained.predict([row | {"tags": tags} for tags in ([], None, ["a", "new"])])
    assert ((scores > 0) & (scores < 1)).all()
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_one_seed_gives_one_model_with_or_without_validation(variant):
    settings = {"epochs": 1, "early_stopping": False, "dropout": 0.1} | variant
    validated, plain = train(LOG, valid=TEST, **settings), train(LOG, **settings)
    np.testing.assert_array_equal(validated.predict(TEST), plain.predict(TEST))


def test_a_large_penalty_shrinks_the_table(variant):
    models = (train(LOG, penalty=p, early_stopping=False, **variant) for p in (0, 100))
    free, penalised = (np.abs(model._ensemble.members[0].table.weights).mean() for model in models)
    assert penalised < free / 4


def test_trains_in_bf16(variant):
    assert train(LOG, precision="bf16", **variant).evaluate(TEST)["auc"] > 0.7


@pytest.mark.slow
def test_every_model_scores_the_same_in_a_new_process(tmp_path):
    TEST.to_csv(tmp_path / "test.csv", index=False)
    expected = {}
    for name, variant in VARIANTS.items():
        trained = train(LOG, epochs=1, batch_norm=True, **variant)
        trained.save(tmp_path / f"{name}.ctr")
        expected[name] = trained.predict(TEST).tolist()
    script = """import ctrkit, json, pathlib
models = pathlib.Path().glob("*.ctr")
print(json.dumps({m.stem: ctrkit.load(m).predict("test.csv").tolist() for m in models}))"""
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
        == expected
    )


def test_tiles_give_the_gradient_of_the_whole_batch(monkeypatch):
    settings = {"batch_size": 200, "epochs": 1, "early_stopping": False, "precision": "fp32"}
    whole = train(LOG, **settings).predict(TEST)
    monkeypatch.setattr(MODELS["deepfm"], "tile_rows", 30)
    np.testing.assert_allclose(train(LOG, **settings).predict(TEST), whole, atol=1e-4)


@pytest.mark.parametrize(("model", "learns"), [("fm", False), ("dnn", True)])
def test_only_hidden_layers_fit_three_way_parity(model, learns):
    bits = np.array([[n >> place & 1 for n in range(8)] * 500 for place in range(3)])
    data = {"click": bits.sum(0) % 2, "a": bits[0], "b": bits[1], "c": bits[2]}
    trained = train(data, categorical="a,b,c", model=model, hidden="32,16", epochs=10, patience=20)
    assert (trained.evaluate(data)["logloss"] < 0.1) == learns


@pytest.mark.parametrize("model", ["lr", "widedeep", "ffm"])
def test_crosses_give_the_linear_term_an_interaction(model, tmp_path):
    data, test = planted(2000, 0), planted(500, 1)
    data["b"], test["b"] = data["b"].astype(float), test["b"].astype(float)
    train(data, model=model, hidden=(), categorical="a,c", crosses="a*b").save(tmp_path / "m.ctr")
    assert ctrkit.load(tmp_path / "m.ctr").evaluate(test)["auc"] > 0.99


def test_l1_zeroes_the_weights_of_noise():
    trained = train(click_log(), model="lr", first_order_optimizer="ftrl", l1=12, epochs=1)
    assert (trained._ensemble.members[0].table.weights == 0).mean() > 0.7
    assert trained.evaluate(TEST)["auc"] > 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "dcn", "cross_layers": 0}, "cross_layers: Input should be greater"),
        ({"model": "dcnv2", "rank": -1}, "rank: Input should be greater"),
        ({"model": "dcn", "cross_layer": 2}, "did you mean 'cross_layers'"),
        ({"model": "ipnn", "form": "other"}, "'libraries' or 'paper'"),
        ({"model": "dnn", "crosses": "site*price"}, "dnn has none"),
        ({"crosses": "site*prize"}, "did you mean 'price'"),
        ({"model": "finalmlp", "first_context": "sight"}, "no feature 'sight'"),
        ({"l1": 1}, "needs --first-order-optimizer ftrl"),
    ],
)
def test_bad_options(settings, message):
    with pytest.raises(SettingsError, match=message):
        train(LOG, **settings)


def test_a_users_plain_module(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "mine", None)

    @ctrkit.register("mine")
    class Mine(torch.nn.Module):
        def __init__(self, spec, *, scale=1.0):
            super().__init__()
            self.head, self.scale = torch.nn.Linear(spec.width, 1), scale

        def forward(self, batch):
            return self.head(batch.flat)[:, 0] * self.scale

    trained = train(LOG, model="mine", scale="2")
    trained.save(tmp_path / "m.ctr")
    assert ctrkit.load(tmp_path / "m.ctr").evaluate(TEST) == trained.evaluate(TEST)
    assert trained.evaluate(TEST)["auc"] > 0.8
    del MODELS["mine"]
    with pytest.raises(ctrkit.ModelFileError, match=r"call ctrkit\.register"):
        ctrkit.load(tmp_path / "m.ctr")


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/settings/*/*.toml")), ids=str)
def test_committed_settings_train(path):
    shrunk = {"epochs": 1, "batch_size": 300, "hidden": (20, 20), "embedding_dim": 4}
    assert train(LOG, config=path, **shrunk).settings["model"] == path.stem


def test_the_manual_and_the_command_line_list_every_model(cli):
    manual = (ROOT / "docs" / "models.md").read_text()
    for name, options in cli("models", "--json").items():
        assert all(f"`{word}`" in manual for word in (name, *options)), name
