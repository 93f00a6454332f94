"""The built wheel, away from the checkout, and with parts of its environment taken away."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
EXTRAS = {
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "report": ["matplotlib"],
    "serve": ["fastapi", "prometheus_client", "uvicorn"],
    "sklearn": ["sklearn"],
    "tune": ["optuna"],
}
USES = """
import sys
from ctrkit.cli.app import app
import ctrkit

assert ctrkit.__file__.startswith(sys.argv[1])
app("demo --rows 1000 --out .".split(), standalone_mode=False)
uses = {
    "onnx": "export demo.ctr --out m.onnx",
    "report": "report demo.ctr demo-test.csv",
    "serve": "serve demo.ctr",
    "tune": "tune demo-train.csv --label click --budget 1s",
    "sklearn": "",
}
for extra, command in uses.items():
    try:
        app(command.split(), standalone_mode=False) if command else ctrkit.sklearn
    except ImportError as error:
        print(extra, error)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.mark.slow
def test_the_wheel_holds_the_package_and_nothing_else(installed):
    def files(folder):
        found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(folder) for path in found if path.is_file()}

    assert files(installed / "ctrkit") == files(ROOT / "src" / "ctrkit")
    (info,) = set(installed.iterdir()) - {installed / "ctrkit"}
    assert "ctrkit = ctrkit.cli.app:main" in (info / "entry_points.txt").read_text()


@pytest.mark.slow
def test_the_wheel_trains_without_any_extra_and_names_each_one(installed, tmp_path):
    absent = ["pandas", "polars", *(name for names in EXTRAS.values() for name in names)]
    refusal = f"""
import sys
from importlib.machinery import PathFinder

class Lacking(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in {absent} else PathFinder.find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = Lacking
"""
    ended = subprocess.run(
        [sys.executable, "-c", refusal + USES, str(installed)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    said = dict(line.split(" ", 1) for line in ended.stdout.splitlines()[-len(EXTRAS) :])
    for extra in EXTRAS:
        assert f"pip install '.[{extra}]'" in said[extra]
