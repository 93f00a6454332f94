"""The graph scores an empty batch, odd strings, and the same under any locale."""

import locale
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest

from tests.conftest import train

ODD = [
    b"\xff\xfe",
    b"\xed\xa0\xbd\xed\xb8\x80",  # an emoji in Java's modified UTF-8
    b"a\xc0\x80b",
    b"\xe0\x80\x80",
    b"\xf4\x90\x80\x80",
    b"caf\xc3",
    "a\x00b\uffff\U0001f600".encode(),
    b"a:1e999999999999|b:1e-400|c:" + b"9" * 400,
    b"a:0." + b"0" * 400 + b"1",
    b"1e400",
    b":|::|.:.",
]
WEIGHTS = ["a:0.5|b:1.75", "a:-.25e1", "b:+3.|a:12E-1", "a:1e60", "a:1e400|b", "a:0.000123456789"]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    sizes = rng.random(600)
    log = {
        "topics": [f"a:{size:.3f}|b:{rng.random():.2f}" for size in sizes],
        "tags": [["x", "yz"[at % 2]] for at in range(600)],
        "site": rng.choice(list("abc"), 600),
        "price": rng.random(600),
        "look": rng.random((600, 2)),
        "click": rng.random(600) < sizes,
    }
    return train(log, model="fm", statistics=True, crosses="site*price")


@pytest.fixture(scope="module")
def session(model, tmp_path_factory):
    model.export(path := tmp_path_factory.mktemp("odd") / "m.onnx")
    return onnxruntime.InferenceSession(path)


def inputs_of(topics):
    rows = len(topics)
    texts = {"topics": topics, "tags": ["x"] * rows, "site": ["a"] * rows}
    numbers = {"price": np.ones(rows, np.float32), "look": np.ones((rows, 2), np.float32)}
    return {name: np.array(cells, object) for name, cells in texts.items()} | numbers


def test_an_empty_batch_has_no_scores(session):
    assert session.run(None, inputs_of([]))[0].shape == (0,)


@pytest.mark.parametrize("column", ["topics", "tags", "site"])
def test_an_odd_string_spoils_no_other_row(column, session):
    inputs = inputs_of(WEIGHTS[:2])
    [expected] = session.run(None, inputs)
    for odd in ODD:
        cells = np.array([inputs[column][0].encode(), odd], "S500")
        [scores] = session.run(None, inputs | {column: cells})
        assert np.isfinite(scores).all(), odd
        assert scores[0] == pytest.approx(expected[0], abs=1e-6)
    assert np.isfinite(
        session.run(None, inputs | {column: np.array(["\0", "a\0:1"], object)})
    ).all()


@pytest.fixture(params=["C", "de_DE.ISO-8859-1"])
def _in_each_locale(request, tmp_path, monkeypatch):
    before = locale.setlocale(locale.LC_NUMERIC)
    if request.param != "C" and shutil.which("localedef"):
        command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / request.param]
        subprocess.run(command, check=False)
        monkeypatch.setenv("LOCPATH", str(tmp_path))
    try:
        locale.setlocale(locale.LC_NUMERIC, request.param)
    except locale.Error:
        pytest.skip("no locale with a decimal comma")
    yield
    locale.setlocale(locale.LC_NUMERIC, before)


@pytest.mark.usefixtures("_in_each_locale")
def test_weights_are_read_as_the_model_reads_them(model, session):
    inputs = inputs_of(WEIGHTS)
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(inputs), atol=1e-5)
