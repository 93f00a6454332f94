"""The GPU path against the CPU kernels. Without a GPU, its PyTorch form still runs."""

import numpy as np
import pytest
import torch

import ctrkit
from ctrkit import SettingsError
from ctrkit.embedding.device.packing import pack
from ctrkit.features.bags import Bags
from ctrkit.models.layers.attention import batched_attention, self_attention
from ctrkit.models.layers.products import gathered_products, products
from ctrkit.training import device_learner, trainer
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import click_log, train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LOG, TEST = click_log(900), click_log(300, seed=1)
# A batch of 67 is padded. Adam magnifies rounding where a gradient is all but 0, so few steps.
FEW_STEPS = {"precision": "fp32", "batch_size": 70, "epochs": 1, "learning_rate": 0.003}
PATHS = ["torch", *(pytest.param(p, marks=needs_gpu) for p in ("cuda", "cuda without triton"))]


@pytest.fixture(params=PATHS)
def on_device(request, monkeypatch):
    def run(data, **settings):
        with monkeypatch.context() as patch:
            if request.param == "torch":
                patch.setattr(trainer, "CpuLearner", DeviceLearner)
            if request.param == "cuda without triton":
                patch.setattr(device_learner, "has_triton", lambda: False)
            return train(data, device="cpu" if request.param == "torch" else "cuda", **settings)

    return run


def assert_trains_alike(on_device, **settings):
    """Rounding can put a ReLU on its other side. Training moves scores a hundred times more."""
    expected, actual = (fit(LOG, **FEW_STEPS | settings) for fit in (train, on_device))
    np.testing.assert_allclose(actual.predict(TEST), expected.predict(TEST), atol=5e-4)
    assert actual.summary["logloss"] == pytest.approx(expected.summary["logloss"], abs=5e-4)
    state, expected_state = (model._ensemble.members[0].optimizer for model in (actual, expected))
    for name, values in expected_state.items():
        np.testing.assert_allclose(state[name], values, atol=5e-4, rtol=1e-3)


@pytest.mark.slow
def test_every_model_trains_as_on_the_cpu(on_device, variant):
    assert_trains_alike(on_device, **variant | {"dropout": 0})


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "auto", "dropout": 0, "members": 2, "combinations": "site*user_id"},
        {"model": "widedeep", "crosses": "site*user_id", "penalty": 0.1},
        {"model": "ffm", "crosses": "site*user_id", "number_bins": 4},
        {"model": "lr", "first_order_optimizer": "ftrl", "l1": 0.5},
        {"model": "finalmlp", "first_context": "site"},
        {"batch_norm": True, "batch_size": 60, "valid": TEST},  # padding would shift its means
    ],
)
def test_every_kind_of_field_and_update(on_device, settings):
    assert_trains_alike(on_device, **settings)


def test_the_model_file_is_an_ordinary_one(on_device, tmp_path):
    trained = on_device(click_log(), dropout=0.1, batch_norm=True)
    trained.save(tmp_path / "m.ctr")
    np.testing.assert_array_equal(
        ctrkit.load(tmp_path / "m.ctr").predict(TEST), trained.predict(TEST)
    )
    assert trained.evaluate(TEST)["auc"] > 0.8


def test_divergence_is_an_error(on_device):
    with pytest.raises(SettingsError, match="diverged"):
        on_device(LOG, learning_rate=1e30)


@pytest.mark.parametrize("seed", range(5))
def test_packing_keeps_every_bag_and_pads_with_weightless_repeats(seed):
    rng = np.random.default_rng(seed)
    examples, most = rng.integers(1, 2000), rng.integers(65, 700)
    lengths = rng.integers(4, size=(3, examples))
    ends = lengths.cumsum().reshape(lengths.shape)
    offsets = np.column_stack([ends[:, 0] - lengths[:, 0], ends]).astype(np.int32)
    entries = np.arange(lengths.sum(), dtype=np.int32)
    bags, extras = Bags(offsets, entries, (entries + 1).astype("f")), rng.random((1, examples), "f")
    packs = pack(bags, extras, most, torch.device("cpu"))
    for packed, (span, run) in zip(packs, bags.split(most), strict=True):
        (packed_offsets, rows, weights), packed_extras = packed.unpack()
        order = np.arange(packed.shape.examples) % run.examples
        wanted = [range(*field[b : b + 2]) for field in run.offsets for b in order]
        assert packed_offsets.diff().flatten().tolist() == list(map(len, wanted))
        used = packed_offsets[-1, -1]
        assert rows[:used].tolist() == [entry for bag in wanted for entry in bag]
        assert (weights[:used] == rows[:used] + 1).all()
        assert not weights[used:].any()
        assert packed_extras[0].tolist() == [*extras[0, span], *[0] * (len(order) - run.examples)]


def test_the_layers_written_as_kernels_have_equal_pytorch_forms():
    torch.manual_seed(0)
    x, qkv, pairs = torch.randn(3, 4, 20), torch.randn(3, 2, 3, 4, 20), torch.triu_indices(4, 4)
    torch.testing.assert_close(batched_attention(qkv), self_attention(qkv), atol=1e-4, rtol=1e-4)
    for summed in (False, True):
        expected = products(x, 2 * x, *pairs, summed=summed)
        torch.testing.assert_close(gathered_products(x, 2 * x, *pairs, summed), expected)


def test_running_out_of_device_memory_names_the_table_and_the_remedies(monkeypatch):
    def refuse(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(trainer.Trainer, "loop", refuse)
    with pytest.raises(SettingsError, match=r"table has \d+ rows and takes .* GB.*--min-count"):
        train(LOG)


@needs_gpu
def test_really_running_out_of_device_memory():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(SettingsError, match="out of memory"):
            train(LOG, device="cuda", hidden="8192,8192")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_gpu
def test_a_step_never_waits_for_the_gpu(monkeypatch, variant):
    descend, steps = DeviceLearner._descend, []

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error" if steps else "default")
        try:
            steps.append(descend(*arguments))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return steps[-1]

    monkeypatch.setattr(DeviceLearner, "_descend", watched)
    trained = train(click_log(), device="cuda", early_stopping=False, batch_size=64, **variant)
    assert len(steps) > 10
    assert trained.evaluate(TEST)["auc"] > 0.75


@pytest.mark.parametrize(("name", "message"), [("tpu", "give cpu, cuda"), ("cuda:99", "sees")])
def test_a_device_that_is_not_there_is_refused(name, message):
    with pytest.raises(SettingsError, match=message):
        train(LOG, device=name)
