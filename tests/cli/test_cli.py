import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from ctrkit.cli.app import app
from ctrkit.errors import SettingsError
from tests.conftest import click_log

QUICK = ["--label", "click", "--embedding-dim", "4", "--hidden", "16", "--epochs", "2"]


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "m.ctr")
    return tmp_path / "m.ctr"


def test_train_then_evaluate(cli, log_file, tmp_path):
    out = tmp_path / "new.ctr"
    trained = cli("train", log_file, "--valid", log_file, *QUICK, "--out", out, "--json")
    evaluated = cli("evaluate", out, log_file, "--json")
    assert set(evaluated) > {"rows", "auc", "logloss", "normalized_entropy", "calibration"}
    assert {name: trained[name] for name in evaluated} == pytest.approx(evaluated)
    assert set(trained["seconds"]) == {"prepare", "fit", "total"}


def test_flags_override_the_config_and_reach_the_model(cli, log_file, tmp_path):
    config, out = tmp_path / "settings.toml", tmp_path / "new.ctr"
    config.write_text('epochs = 9\nmin-count = 3\ncategorical = ["price"]\n')
    cli("train", log_file, *QUICK, "--config", config, "--no-numbers-in-pairs", "--out", out)
    held = cli("inspect", out, "--json")
    settings = held["settings"]
    assert (settings["epochs"], settings["min_count"], settings["numbers_in_pairs"]) == (
        2,
        3,
        False,
    )
    assert held["columns"][2]["kind"] == "category"


def test_inspect_gives_kinds_and_reasons(cli, log_file, saved):
    assert "user_id  (integers, named like an id)" in cli("inspect", log_file)
    assert "deepfm, trained on 2,000 rows" in cli("inspect", saved)


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.gz", "scores.parquet"])
def test_predict_keeps_order_and_needs_no_label(name, cli, model, saved, tmp_path):
    rows = click_log(150_000).drop(columns="click").assign(request=lambda log: log.index)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    cli("predict", saved, tmp_path / "rows.csv", "--keep", "request", "--out", tmp_path / name)
    scores = (pd.read_parquet if name.endswith("parquet") else pd.read_csv)(tmp_path / name)
    assert scores["request"].astype(int).tolist() == rows["request"].tolist()
    np.testing.assert_allclose(scores["probability"], model.predict(rows), atol=1e-6)


def test_kept_text_cannot_become_a_formula(model, tmp_path):
    rows = click_log(3).assign(note=["=1+1", "-2.5", "plain"])
    model.predict_to(rows, tmp_path / "scores.csv", keep=["note"])
    assert pd.read_csv(tmp_path / "scores.csv")["note"].tolist() == ["'=1+1", "-2.5", "plain"]


def test_a_failed_prediction_writes_nothing(cli, saved, log_file, tmp_path):
    log_file.write_text(log_file.read_text() + "0,s1,free,3,a\n")
    with pytest.raises(SystemExit, match="line 2002, column 'price'"):
        cli("predict", saved, log_file, "--out", tmp_path / "scores.csv")
    assert set(tmp_path.iterdir()) == {saved, log_file}


def test_an_input_is_never_overwritten(cli, saved, log_file):
    for words in (["train", log_file, *QUICK], ["predict", saved, log_file]):
        with pytest.raises(SystemExit, match="also an input"):
            cli(*words, "--out", log_file)


def test_saved_settings_overwrite_neither_the_data_nor_the_model(cli, log_file, tmp_path):
    out = tmp_path / "new.ctr"
    for path in (log_file, out):
        with pytest.raises(SystemExit, match="also an input"):
            cli("train", log_file, *QUICK, "--out", out, "--save-settings", path)


def test_metrics_name_their_population_only_if_downsampled(cli, saved, log_file):
    assert cli("evaluate", saved, log_file).startswith("On 2,000 rows:")
    assert "counted 4 times" in cli("evaluate", saved, log_file, "--negative-rate", 0.25)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("epoch", "did you mean 'epochs'?"),
        ("LR", "did you mean 'learning_rate'?"),
        ("dim", "did you mean 'embedding_dim'?"),
        ("zzz", "nothing has a similar name"),
    ],
)
def test_an_unknown_setting_gets_a_near_name_and_no_list(name, advice, cli, log_file, tmp_path):
    config, out = tmp_path / "settings.toml", tmp_path / "new.ctr"
    config.write_text(f"{name} = 3\n")
    for words in ([f"--{name}", 3], ["--config", config]):
        with pytest.raises(SystemExit) as ended:
            cli("train", log_file, *QUICK, *words, "--out", out)
        assert str(ended.value).endswith(advice)


def test_an_update_does_not_list_its_settings(model, log_file):
    with pytest.raises(SettingsError, match=r"'zzz'; nothing has a similar name$"):
        model.update(log_file, zzz=1)


@pytest.mark.parametrize("command", ["train", "tune", "compare", "update", "inspect"])
def test_help_has_panels_with_the_common_options_first(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    panels = re.findall(r"^(\w.*):$", text, re.MULTILINE)
    assert panels[:2] == ["Arguments", "Common options"]
    assert text.index("--json") < text.index("Reading columns:") < text.index("--encoding")
    assert "[default: utf-8]" in " ".join(text.split())


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "serve", "demo", "models"])
def test_help_shows_no_python_types(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    assert "Common options" in text
    assert not re.search("<(str|list|class|int|float)", text)


def test_demo(cli, tmp_path):
    assert cli("demo", "--rows", 12_000, "--out", tmp_path, "--json")["auc"] > 0.6
    assert "Drift from the training data" in (tmp_path / "report.html").read_text("utf-8")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_a_mistake_is_one_line_on_standard_error():
    ended = python("-m", "ctrkit", "train", "absent.csv", "--label", "click")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr == "error: there is no data at absent.csv\n"


def test_help_imports_nothing_heavy():
    imported = python("-X", "importtime", "-m", "ctrkit", "train", "--help").stderr.split()
    assert "typer" in imported
    assert not {"torch", "numpy", "pyarrow", "numba"} & set(imported)
