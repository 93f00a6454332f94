import numpy as np
import pytest
from safetensors.numpy import save

import ctrkit
from ctrkit import ModelFileError
from ctrkit.ensemble import artifact
from tests.conftest import click_log


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.ctr")
    return tmp_path / "m.ctr"


def test_everything_survives_a_round_trip(model, path):
    loaded = ctrkit.load(path)
    np.testing.assert_array_equal(loaded.predict(click_log()), model.predict(click_log()))
    assert (loaded.settings, loaded.columns) == (model.settings, model.columns)
    assert loaded.summary == model.summary
    assert loaded._ensemble.members[0].optimizer["table_moments"].any()
    np.testing.assert_equal(
        [m.optimizer for m in loaded._ensemble.members],
        [m.optimizer for m in model._ensemble.members],
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        (lambda data: b"", "not a ctrkit model"),
        (lambda data: b"click,site\n1,a\n", "not a ctrkit model"),
        (lambda data: save({"weight": np.ones(3)}), "not a ctrkit model"),
    ],
)
def test_broken_and_foreign_files(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelFileError, match=message):
        ctrkit.load(path)


def test_a_newer_format_asks_for_an_upgrade(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(artifact, "FORMAT_VERSION", 99)
        model.save(path)
    with pytest.raises(ModelFileError, match=r"format 99.*upgrade"):
        ctrkit.load(path)


def test_a_failed_save_leaves_the_old_file(model, path, monkeypatch):
    def run_out_of_disk(arrays, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(artifact, "save_file", run_out_of_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
