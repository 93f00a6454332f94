"""What `inspect` and `train` find before a run is spent."""

import numpy as np
import pytest

from tests.conftest import click_log, train

LOG, VALID = click_log(), click_log(seed=1)


def test_inspect_leaves_out_what_train_would(cli, tmp_path):
    log = LOG.assign(row=LOG.index, same="x", paid=np.where(LOG["click"], "2024-01-01", None))
    log.to_csv(path := tmp_path / "log.csv", index=False)
    found = cli("inspect", path, "--label=click", "--json")
    left_out = {c["name"]: c["reason"] for c in found["columns"] if c["kind"] == "ignored"}
    assert left_out == {c.name: c.reason for c in train(path).columns if c.kind == "ignored"}
    assert left_out.keys() == {"row", "same", "paid"}
    assert (found["rows"], found["click_rate"]) == (len(log), pytest.approx(log["click"].mean()))
    assert "ignored" not in cli("inspect", path, "--label=click", "--categorical=row,same,paid")
    log.assign(click=0).to_csv(path, index=False)
    with pytest.raises(SystemExit, match="needs both classes"):
        cli("inspect", path, "--label=click")


def test_sound_data_draws_no_warning():
    assert not train(LOG).summary["warnings"]
    assert not train(LOG, valid=VALID).summary["warnings"]


@pytest.mark.parametrize(
    "leak", [LOG["click"].map({0: "left", 1: "stayed"}), LOG.index / 1e4 - LOG["click"]]
)
def test_a_perfect_predictor_is_pointed_out(leak, cli, tmp_path, capsys):
    LOG.assign(leak=leak).to_csv(tmp_path / "log.csv", index=False)
    assert "'leak' alone all but predicts" in cli("inspect", tmp_path / "log.csv", "--label=click")
    train(tmp_path / "log.csv", quiet=False)
    assert "Warning: 'leak' alone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"site": VALID["site"] + "x"}, "100% of its values were never seen"),
        (
            {"price": VALID["price"] * 100},
            "'price' differs between training and validation: its median",
        ),
        ({"user_id": None}, "100% is missing, against 0%"),
        ({"click": VALID["click"] * (VALID.index % 4 == 0)}, "the click rate is"),
    ],
)
def test_validation_rows_unlike_the_training_rows_are_pointed_out(changed, message):
    (warning,) = train(LOG, valid=VALID.assign(**changed)).summary["warnings"]
    assert message in warning
