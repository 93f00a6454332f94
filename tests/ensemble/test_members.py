"""What every kind of ensemble member must do, shown also on a kind that is registered here."""

from dataclasses import dataclass

import numpy as np
import pytest

import ctrkit
from ctrkit._runtime.checks import check_array
from ctrkit.ensemble import artifact
from ctrkit.ensemble.member import Member
from ctrkit.ensemble.registry import MEMBERS
from ctrkit.features.kinds.number import NumberKind
from ctrkit.features.rows import Rows
from tests.conftest import click_log, train

PRICE = "price", ""


@dataclass
class Stump(Member):
    """The click rates below and above a price of 1."""

    counts: np.ndarray  # [side, target, class]
    weight_count = 2

    @classmethod
    def fit(cls, trainer):
        return [cls(np.ones((2, len(trainer.encoder.schema.targets), 2))).update(trainer)]

    def update(self, trainer):
        rows = Rows.concatenate(list(trainer.rows.unsampled()))
        classes = np.stack([1 - rows.labels, rows.labels], -1) * rows.weights[:, None, None]
        return Stump(self.counts + [classes[(rows[PRICE] > 1) == side].sum(0) for side in (0, 1)])

    @property
    def log_odds(self):
        return np.log(self.counts[..., 1] / self.counts[..., 0])

    def logits(self, batch):
        return self.log_odds[(batch.rows[PRICE] > 1).astype(int)]

    def state(self):
        return {"counts": self.counts}

    @classmethod
    def from_state(cls, state, encoder, plan):
        shape = 2, len(encoder.schema.targets), 2
        return cls(check_array(state["counts"], "a stump", np.float64, shape, 1))

    @classmethod
    def to_onnx(cls, members, shares, assembly):
        graph, (stump,) = assembly.graph, members
        low, high = (shares[0] * stump.log_odds).astype(np.float32)
        return graph.Where(graph.Greater(NumberKind.tensor, 1.0), high, low)


def log(seed):
    rows = click_log(seed=seed)
    return rows.assign(bought=rows["click"] * (rows.index % 2))


KINDS = MEMBERS | {"stump": Stump}
LOG, NEW, TEST = log(0), log(1), log(2)[:300]


@pytest.fixture(scope="module", params=[*([tag] for tag in KINDS), list(KINDS)], ids="+".join)
def tags(request):
    with pytest.MonkeyPatch.context() as patch:
        for tag in list(MEMBERS):
            patch.delitem(MEMBERS, tag)
        for tag in request.param:
            patch.setitem(MEMBERS, tag, KINDS[tag])
        yield request.param


@pytest.fixture(scope="module", params=["click", "click,bought"])
def model(tags, request):
    ignored = "bought" if request.param == "click" else ""
    return train(LOG, label=request.param, ignore=ignored, sample_negatives=0.5)


def test_it_learns_calibrated_probabilities(model, tags):
    assert {type(member) for member in model._ensemble.members} == {KINDS[tag] for tag in tags}
    metrics = model.evaluate(NEW)
    assert metrics["auc"] > 0.55
    assert metrics["calibration"] == pytest.approx(1, abs=0.1)


def test_it_is_saved_under_its_tag(model, tags, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    np.testing.assert_array_equal(ctrkit.load(path).predict(TEST), model.predict(TEST))
    state = artifact.read(path)
    assert [member["kind"] for member in state["members"]] == tags
    for member in state["members"]:
        for name in [name for name, value in member.items() if isinstance(value, np.ndarray)]:
            artifact.write(state | {"members": [member | {name: member[name][1:]}]}, path)
            with pytest.raises(ctrkit.ModelFileError):
                ctrkit.load(path)


def test_it_is_exported_and_served(model, tmp_path):
    model.export(tmp_path / "m.onnx")
    scores = ctrkit.Scorer(tmp_path / "m.onnx").predict(TEST.to_dict("records"))
    np.testing.assert_allclose(scores, model.predict(TEST), atol=1e-5)


def test_an_update_teaches_it_and_leaves_the_old_model_alone(model):
    before, cheap = model.predict(TEST), (TEST["price"] <= 1).to_numpy()
    unclicked = NEW.assign(**dict.fromkeys(model.targets, NEW["click"] * (NEW["price"] > 1)))
    after = model.update(unclicked, force=True, quiet=True).predict(TEST)
    assert after[cheap].mean() < before[cheap].mean() - 0.02
    np.testing.assert_array_equal(model.predict(TEST), before)


def test_it_is_explained(model):
    importance = {found["column"]: found["share"] for found in model.explain(TEST)["importance"]}
    assert importance["price"] > 0.1


def test_renaming_a_networks_layers_breaks_no_file(tmp_path):
    model = train(click_log())
    model.save(path := tmp_path / "m.ctr")
    state = artifact.read(path)
    saved = state["members"][0]["network"]
    for weights in ({f"old.{name}": saved[name] for name in saved}, dict(reversed(saved.items()))):
        state["members"][0]["network"] = weights
        artifact.write(state, path)
        np.testing.assert_array_equal(ctrkit.load(path).predict(TEST), model.predict(TEST))
