"""An unknown value in another letter case or Unicode form is the one known value that it spells."""

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

import ctrkit
from ctrkit.features.aliases import Aliases
from ctrkit.features.vocabulary import Vocabulary
from tests.conftest import train

KNOWN = ["Bern", "oslo", "Köln", "Nice", "nice", "Straße"]
MEANT = {"BERN": "Bern", "bern": "Bern", "OSLO": "oslo", "Ko\u0308ln": "Köln", "STRASSE": "Straße"}


def log_of(cities, seed=0):
    rng = np.random.default_rng(seed)
    drawn = rng.integers(len(cities), size=1500)
    clicks = rng.random(1500) < (drawn + 0.5) / len(cities)
    return {
        "city": [cities[at] for at in drawn],
        "site": rng.choice(list("abc"), 1500),
        "click": clicks,
    }


def rows_of(cities):
    return [{"city": city, "site": "a"} for city in cities]


@pytest.mark.parametrize("statistics", [False, True])
def test_the_model_the_scorer_and_the_graph_agree(statistics, tmp_path):
    log = log_of(KNOWN)
    log["city"][:3] = "BERN", "rare", "Once"
    model = train(log, model="lr", min_count=5, statistics=statistics)
    model.export(tmp_path / "m.onnx")
    np.testing.assert_array_equal(
        model.predict(rows_of(MEANT)), model.predict(rows_of(MEANT.values()))
    )
    assert np.ptp(model.predict(rows_of(["NICE", "RARE", "once", "never"]))) == 0
    cities = [*KNOWN, *MEANT, "NICE", "rare", "RARE", "Once", "once", "never", "bErN"]
    expected = model.predict(rows_of(cities))
    scorer = ctrkit.Scorer(tmp_path / "m.onnx")
    np.testing.assert_allclose(scorer.predict(rows_of(cities)), expected, atol=1e-5)
    inputs = {"city": np.array(cities[:-1], object), "site": np.full(len(cities) - 1, "a", object)}
    [scores] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    np.testing.assert_allclose(scores, expected[:-1], atol=1e-5)


def test_an_update_learns_another_spelling_as_the_known_value():
    model = train(log_of(KNOWN), model="lr")
    updated = model.update(log_of(["Rome", "Köln", "BERN"], 1), quiet=True, force=True)
    before, after = (m.predict(rows_of(["Bern", "BERN", "Rome", "ROME"])) for m in (model, updated))
    assert after[0] == after[1] > before[0]
    assert after[2] == after[3]
    assert updated.summary["updates"][0]["admitted"] == 1


@pytest.mark.parametrize("known", [["m", "f"], ["no", "se", "dk"], list("abfgnty")])
def test_a_code_that_looks_like_a_flag_is_not_one(known):
    vocabulary, text = Vocabulary(pa.array(known)), pa.array(["0", "false", "1"])
    assert not Aliases(vocabulary).apply(text, vocabulary.encode(text, grow=False)).any()
