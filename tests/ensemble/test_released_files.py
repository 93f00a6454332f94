"""Files that the first release wrote, with its scores. Never write them again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import Scorer

FOLDER = Path(__file__).parents[1] / "formats" / "released"
ROWS = pd.read_csv(FOLDER / "rows.csv")


def each(pattern):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(pattern)), ids=lambda p: p.stem)


def assert_released(scores, path):
    expected = pd.read_csv(FOLDER / "scores.csv").filter(like=path.name).squeeze(axis=1)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@each("*.ctr")
def test_a_model_keeps_its_scores_when_saved_again_or_exported(path, tmp_path):
    model = ctrkit.load(path)
    assert_released(model.predict(ROWS), path)
    model.save(tmp_path / "m.ctr")
    assert_released(ctrkit.load(tmp_path / "m.ctr").predict(ROWS), path)
    assert_released(Scorer(tmp_path / "m.ctr").predict(ROWS.to_dict("records")), path)


@each("*.ctr")
def test_a_model_can_be_inspected_explained_and_updated(path, tmp_path, cli):
    model = ctrkit.load(path)
    assert model.settings["model"] in cli("inspect", path)
    assert model.contributions(ROWS, references=1).num_rows == len(ROWS)
    model.update(ROWS, quiet=True).save(tmp_path / "m.ctr")
    updated = ctrkit.load(tmp_path / "m.ctr")
    assert updated.summary["training_rows"] == model.summary["training_rows"] + len(ROWS)
    assert 0 < np.abs(updated.predict(ROWS) - model.predict(ROWS)).mean() < 0.1


@each("*.onnx")
def test_an_export_keeps_its_scores(path):
    assert_released(Scorer(path).predict(ROWS.to_dict("records")), path)
