"""The manual is true: its examples run, and what it names exists."""

import json
import re
import runpy
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest
import typer

import ctrkit
from ctrkit.cli.app import app
from ctrkit.cli.flags import setting_help
from ctrkit.models.registry import MODELS
from ctrkit.settings import DECLARED
from tests.conftest import click_log

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    click_log().to_csv("clicks.csv", index=False)
    Path("example.py").write_text(EXAMPLES[name])
    with patch.dict(MODELS):  # an example may register a model
        model = runpy.run_path("example.py").get("model")
    assert model.evaluate(click_log(seed=1))["auc"] > 0.7 if model else "assert " in EXAMPLES[name]


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    for line in re.findall(r"^\$ (.*)", tutorial, re.MULTILINE):
        for command in line.split(" && "):
            if command.startswith("ctrkit "):
                cli(*command.split()[1:])
            else:
                subprocess.run(command, shell=True, check=True)
    assert len(ctrkit.load("model.ctr").summary["updates"]) == 1
    rows = json.loads(re.search(r"-d '(.*?)'", tutorial, re.DOTALL)[1])["rows"]
    assert 0 < ctrkit.Scorer("model.onnx").predict(rows)[0] < 1


def test_the_settings_reference_is_what_is_declared():
    page = (ROOT / "docs" / "settings.md").read_text()
    defaults = {
        s.name: "" if s.default in (None, ()) else f"`{json.dumps(s.default)}` " for s in DECLARED
    }
    expected = []
    for panel, texts in setting_help().items():
        expected.append(f"## {panel}")
        expected += [f"| `{name}` | {defaults.pop(name)}| {text} |" for name, text in texts.items()]
    assert not defaults, "these settings have no help"
    assert re.findall(r"^(?:## |\| `).*", page, re.MULTILINE) == expected


def test_every_link_and_flag_in_the_manual_exists(cli):
    commands = typer.main.get_command(app).commands.values()
    flags = {f for command in commands for p in command.params for f in p.opts + p.secondary_opts}
    options = {option for model in cli("models", "--json").values() for option in model}
    flags |= {f"--{no}{option.replace('_', '-')}" for option in options for no in ("", "no-")}
    for page in PAGES:
        text = page.read_text()
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            titles = re.findall(r"^#+ (.*)", target.read_text() if anchor else "", re.MULTILINE)
            anchors = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert not anchor or anchor in anchors, (page.name, anchor)
        for command in re.findall(r"\bctrkit [a-z]+ [^`\n&]*", text):
            assert set(re.findall(r"--[a-z-]+", command)) <= flags | {"--help"}, command
