"""A value without an embedding is saved only as a digest, and acts as it did with its text."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import ctrkit
from ctrkit import Scorer
from ctrkit.features.encoder import Encoder
from tests.conftest import click_log, train

RELEASED = Path(__file__).parents[1] / "formats" / "released"


def log(seed, rows=600):
    """Every third row has values that no other row has, in this log or another."""

    def values(column):
        common = np.random.default_rng([seed, len(column)]).integers(8, size=rows)
        rare = f"secret-é-{column}-{seed}"
        return [f"usual-{v}" if row % 3 else f"{rare}-{row}" for row, v in enumerate(common)]

    return click_log(rows, seed)[["click", "site"]].assign(
        user=values("user"),
        item=values("i"),
        seen=[f"usual-1|{value}" for value in values("se")],
        topics=[f"{value}:0.5|all:2" for value in values("topics")],
    )


def saved(model, folder):
    model.save(folder / "m.ctr")
    return (folder / "m.ctr").read_bytes()


def with_user(rows, user, times):
    return rows.assign(user=rows["user"].mask(rows.index < times, user))


SETTINGS = [
    {},
    {"preset": "auto", "members": 1, "crosses": "site*user", "combinations": "user*item"},
    {"shared": "user+item+seen", "statistics": True},
    {"histories": "seen:item", "position": "user"},
]


@pytest.mark.parametrize("settings", SETTINGS)
def test_no_rare_text_is_saved_and_no_score_changes(settings, tmp_path, monkeypatch):
    def trained_and_updated():
        first = train(log(0), epochs=1, weighted_lists="topics", **settings)
        return first, first.update(pd.concat([log(1), log(2)]), quiet=True)

    rows = pd.concat([log(0)[:60], log(1)[:60], log(3)[:60]])
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "without_rare_text", lambda encoder: encoder)
        with_text = trained_and_updated()
        assert b"secret" in saved(with_text[0], tmp_path)
    for model, expected in zip(trained_and_updated(), with_text, strict=True):
        content = saved(model, tmp_path)
        assert b"usual-1" in content
        assert b"secret" not in content
        loaded = ctrkit.load(tmp_path / "m.ctr")
        np.testing.assert_array_equal(loaded.predict(rows), expected.predict(rows))
    loaded.export(tmp_path / "m.onnx")
    assert b"secret" not in (tmp_path / "m.onnx").read_bytes()
    exported = Scorer(tmp_path / "m.onnx").predict(rows.to_dict("records"))
    np.testing.assert_allclose(exported, expected.predict(rows), atol=1e-5)


@pytest.mark.parametrize("statistics", [False, True])
def test_a_value_has_text_for_as_long_as_it_has_an_embedding(statistics, tmp_path):
    def after(model, rows, **settings):
        saved(model, tmp_path)
        return ctrkit.load(tmp_path / "m.ctr").update(rows, quiet=True, **settings)

    def with_vectors(model):
        model.export(tmp_path / "vectors.parquet")
        return pq.read_table(tmp_path / "vectors.parquet")["value"].to_pylist()

    model = train(with_user(log(0), "newcomer", 1), min_count=3, statistics=statistics, epochs=1)
    model = after(model, with_user(log(1), "newcomer", 1))
    assert b"newcomer" not in saved(model, tmp_path)
    model = after(model, with_user(log(2), " newcomer ", 1))
    assert "newcomer" in with_vectors(model)
    assert b"newcomer" in saved(model, tmp_path)
    size = model.summary["updates"][-1]["table_rows"]
    model = after(model, log(3), max_table_rows=size - 1)
    assert b"newcomer" not in saved(model, tmp_path)
    # These values get embeddings although no log has spelled them again.
    assert all(with_vectors(after(model, log(4), min_count=1)))


def test_saving_a_released_model_again_removes_its_rare_text(tmp_path):
    path = RELEASED / "1-ensemble.ctr"
    model = ctrkit.load(path)
    model.export(tmp_path / "vectors.parquet")
    vectors = pq.read_table(tmp_path / "vectors.parquet").to_pandas()
    embedded = vectors[vectors["column"] == "user"]["value"].nunique()
    assert path.read_bytes().count(b"@mail") > saved(model, tmp_path).count(b"@mail") == embedded


def test_a_checkpoint_holds_no_value(tmp_path, monkeypatch):
    monkeypatch.setattr("ctrkit.training.checkpoint.Checkpoint.discard", lambda checkpoint: None)
    train(log(0, 90), epochs=1, statistics=True, out=tmp_path / "m.ctr", checkpoint_every=0)
    assert b"secret" not in (tmp_path / "m.ctr.checkpoint").read_bytes()
