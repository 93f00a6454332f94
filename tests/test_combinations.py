"""Every model meets every feature kind and preset, and then every later step."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import Scorer
from ctrkit.models.registry import MODELS
from tests.conftest import RICH_KINDS, rich_log, train

FORMATS = Path(__file__).with_name("formats")


def log(rows, seed):
    rich = rich_log(rows, seed)
    seen = np.roll(rich["tags"], 1)
    return rich.assign(buy=rich["click"] * (rich["count"] > 1), slot=rich.index % 3, seen=seen)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_a_model_goes_all_the_way(name, tmp_path):
    settings = RICH_KINDS | {"model": name, "position": "slot", "epochs": 1, "members": 2}
    settings |= {"label": "click,buy"} if MODELS[name].predicts_several else {"ignore": "buy"}
    settings |= {"histories": "seen:site"} if name not in ("lr", "ffm") else {}
    rows = log(20, 2).to_dict("records")
    for preset, extra in (
        ("plain", {}),
        ("auto", {}),
        ("best", {"statistics": True, "batch_norm": True, "damping": 0.5}),
    ):
        model = train(log(300, 0), preset=preset, sample_negatives=0.8, **settings | extra)
        model = model.update(
            log(200, 1), max_table_rows=model._ensemble.encoder.table_rows - 3, quiet=True
        )
        model.calibrate(log(300, 3)).save(tmp_path / "m.ctr")
        model = ctrkit.load(tmp_path / "m.ctr")
        scores, explained = model.predict(rows), model.contributions(rows, references=1)
        np.testing.assert_allclose(explained["probability"], np.atleast_2d(scores.T)[0], atol=1e-5)
    np.testing.assert_allclose(Scorer(tmp_path / "m.ctr").predict(rows), scores, atol=1e-5)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.ctr")), ids=lambda path: path.stem)
def test_a_model_file_of_each_format_keeps_its_scores_and_can_be_updated(path):
    """Never write these files again: they stand for the models that users have saved."""
    model, scores = ctrkit.load(path), path.with_suffix(".csv")
    expected = pd.read_csv(scores).filter(like="probability").squeeze(axis=1)
    np.testing.assert_allclose(model.predict(scores), expected, atol=1e-5)
    assert model.update(scores, quiet=True).evaluate(scores)["auc"] > 0.7
    assert model.contributions(scores, references=1).num_rows == len(expected)


def test_the_current_format_has_such_a_file():
    assert list(FORMATS.glob(f"{ctrkit.ensemble.artifact.FORMAT_VERSION}-*.ctr"))
