import numpy as np
import pandas as pd
import pytest
import torch

import ctrkit
from ctrkit import Embedded, Scorer, SettingsError, Spec
from ctrkit.models.din import Attended, Attending, Attention
from ctrkit.models.fm import FM
from ctrkit.models.layers.dense import Dice
from ctrkit.training import trainer
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import train


def matches(rows, seed, items=40, longest=12):
    """A row is clicked if its item is in its history, as half of them are."""
    rng = np.random.default_rng(seed)
    seen = [list(rng.choice(items, rng.integers(longest + 1))) for _ in range(rows)]
    item = [rng.choice(own) if own and rng.random() < 0.4 else rng.integers(items) for own in seen]
    click = [int(one in own) for one, own in zip(item, seen, strict=True)]
    seen = ["|".join(map(str, own)) for own in seen]
    return pd.DataFrame({"click": click, "item": item, "seen": seen, "price": rng.random(rows)})


LOG, TEST = matches(600, 0), matches(60, 1)
ATTENDED = {"histories": "seen:item"}


def test_attention_equals_its_equation():
    torch.manual_seed(0)
    attention, query, items = Attention(4), torch.randn(5, 4), torch.randn(5, 3, 4)
    torch.nn.init.normal_(attention.hidden.bias)
    items[0], items[1, 1:] = 0, 0

    def weight(q, s):
        q, s = (2 * x / x.norm() for x in (q, s))
        return attention.out(attention.hidden(torch.cat([q, s, q - s, q * s])).relu())

    expected = [
        sum((weight(q, s) * s for s in own if s.any()), torch.zeros(4))
        for q, own in zip(query, items, strict=True)
    ]
    torch.testing.assert_close(attention(query, items), torch.stack(expected))


def test_an_attended_history_is_one_more_field_in_the_pair_term():
    spec = Spec(columns=("a", "b", "h"), is_number=(False,) * 3, dim=4)
    network, e = Attending(FM(spec), spec, [Attended(3, 1)]), torch.randn(5, 5, 4)
    u = network.attentions[0](e[:, 1], 3 * e[:, 2:])
    expected = (e[:, 0] * e[:, 1] + e[:, 0] * u + e[:, 1] * u).sum(1)
    torch.testing.assert_close(network(Embedded(torch.zeros(5), e, e[:, 0] * e[:, 1])), expected)


def test_dice_equals_its_equation():
    dice, x = Dice(3), torch.randn(50, 3)
    torch.nn.init.normal_(dice.alpha)
    p = ((x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt()).sigmoid()
    torch.testing.assert_close(dice(x), p * x + (1 - p) * dice.alpha * x)


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_attention_clearly_beats_mean_pooling(preset):
    log, test = matches(20_000, 0, 300, 30), matches(2000, 1, 300, 30)
    settings = {"label": "click", "preset": preset, "members": 1, "quiet": True}
    din = ctrkit.train(log, model="din", **ATTENDED, **settings).evaluate(test)["auc"]
    mean = ctrkit.train(log, model="dnn", shared="item+seen", **settings).evaluate(test)["auc"]
    assert din > max(0.95, mean + 0.1)


def test_every_model_attends_or_says_why_not(variant):
    if variant["model"] in ("lr", "ffm"):
        with pytest.raises(SettingsError, match="attention needs one vector for each value"):
            train(LOG, **ATTENDED, **variant)
        return
    model = train(LOG, epochs=1, learning_rate=0.002, **ATTENDED, **variant).update(
        TEST, quiet=True
    )
    row = {"item": 3, "price": 0.5}
    empty, null, other = model.predict([row | {"seen": seen} for seen in ([], None, [3, 4])])
    assert empty == pytest.approx(null, abs=1e-7)
    assert abs(empty - other) > 1e-7


@pytest.mark.parametrize("model", ["din", "deepfm", "nfm"])
def test_the_latest_items_count_in_the_model_and_its_export(model, tmp_path):
    def two(log):
        return log.assign(skipped=log["seen"].to_numpy()[::-1])

    settings = {"histories": "seen:item,skipped:item", "history_length": 3, "members": 2}
    trained = train(two(LOG), model=model, preset="auto", **settings)
    trained.save(tmp_path / "m.ctr")
    histories = ["1|2|3", "9|8|1||2|NA|3", "1|2|4", "", "new", "1|" * 500]
    rows = [{"item": 3, "price": 0.5, "seen": seen, "skipped": "5"} for seen in histories]
    scores, scorer = ctrkit.load(tmp_path / "m.ctr").predict(rows), Scorer(tmp_path / "m.ctr")
    assert scores[0] == pytest.approx(scores[1], abs=1e-7) != scores[2]
    np.testing.assert_allclose(scorer.predict(rows), scores, atol=1e-5)
    np.testing.assert_allclose([scorer.predict([row])[0] for row in rows], scores, atol=1e-5)
    assert trained.contributions(rows)["probability"].to_numpy() == pytest.approx(scores, abs=1e-5)

    looked_up, candidates = [], [{"item": item} for item in range(30)]
    scorer.observer = lambda owners, codes: looked_up.append(len(codes))
    ranking = scorer.rank(rows[0], candidates)
    assert looked_up == [1 + 30 + 3 + 1]  # the empty cell, the candidates and the two histories
    expected = trained.predict([rows[0] | candidates[own["index"]] for own in ranking])
    np.testing.assert_allclose([own["probability"] for own in ranking], expected, atol=1e-5)


def test_the_device_path_attends_alike(monkeypatch):
    settings = {"epochs": 1, "batch_size": 70, "learning_rate": 0.003, **ATTENDED}
    expected = train(LOG, **settings).predict(TEST)
    monkeypatch.setattr(trainer, "CpuLearner", DeviceLearner)
    np.testing.assert_allclose(train(LOG, **settings).predict(TEST), expected, atol=5e-4)


def test_din_finds_its_history_in_a_shared_vocabulary_or_warns():
    assert train(LOG, model="din", shared="seen+item").columns[2].candidate == "item"
    assert "no history to attend to" in train(LOG, model="din").summary["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"histories": "seen"}, "as LIST:CANDIDATE"),
        ({"histories": "seen:price", "numeric": "price"}, "'price' has no vocabulary"),
        ({"histories": "seen:item", "lists": "item"}, "'item' must be a category"),
    ],
)
def test_bad_histories(settings, message):
    with pytest.raises(SettingsError, match=message):
        train(LOG, **settings)
