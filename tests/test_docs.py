"""The Python examples in the manual run."""

import re
import runpy
from pathlib import Path
from unittest.mock import patch

import pytest
from conftest import click_log

from ctrkit.models.registry import MODELS

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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
