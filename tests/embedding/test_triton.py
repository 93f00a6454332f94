"""The Triton kernels without a GPU: run in Triton's interpreter, and compiled for an H100."""

import copy
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from ctrkit.embedding.device.optimizer import DeviceOptimizer
from ctrkit.embedding.device.packing import pack
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.optimizer import TableOptimizer
from ctrkit.embedding.table import Embedded, Needs, Table
from ctrkit.embedding.updates import Step
from ctrkit.features.bags import Bags

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]
CPU, VOCABULARY, LEARNING_RATE, PENALTY = torch.device("cpu"), 40, 0.01, 0.3
NEEDS = {
    "lr": Needs(linear=True),
    "dnn": Needs(vectors=True),
    "fm": Needs(linear=True, pairs=True),
    "widedeep": Needs(linear=True, vectors=True),
    "deepfm": Needs(linear=True, vectors=True, pairs=True),
    "unpaired numbers": Needs(linear=True, vectors=True, pairs=True, numbers_in_pairs=False),
    "no linear term": Needs(vectors=True, pairs=True),
}
# Each field's vector, the field whose vocabulary it uses, and its shortest and longest bag.
FIELDS = [
    (0, 0, 1, 1),  # an id
    (0, 1, 1, 1),  # its target encoding, which adds to the same vector
    (1, 2, 1, 1),  # a number, for which every example has the same embedding
    (2, 0, 0, 3),  # a list that shares the id's vocabulary
    (-1, 4, 1, 1),  # a cross, which reaches only the linear term
    (3, 0, 0, 1),  # an item of a history, which is in no pair
]
IS_NUMBER, NUMBER_FIELD = (False, True, False), 2


def new_process(**environment):
    """Triton chooses between its compiler and its interpreter once, as it is imported."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with patch.dict(os.environ, environment):
            pool.submit(int).result()
        yield lambda *call: pool.submit(*call).result()


@pytest.fixture(scope="module")
def interpreted():
    yield from new_process(TRITON_INTERPRET="1")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    yield from new_process(TRITON_INTERPRET="0", TRITON_HOME=str(tmp_path_factory.mktemp("triton")))


def random_table(rng, needs, dim, fields):
    vectors, vocabularies, _, _ = map(np.array, zip(*fields, strict=True))
    table = Table(needs, dim, IS_NUMBER[: vectors.max() + 1], vectors, vocabularies)
    table.weights = rng.normal(size=(len(fields) * VOCABULARY, table.width)).astype(np.float32)
    return table


def random_bags(rng, examples, fields):
    lengths = np.array([rng.integers(least, most + 1, size=examples) for *_, least, most in fields])
    ends = lengths.cumsum().reshape(lengths.shape)
    offsets = np.column_stack([ends[:, 0] - lengths[:, 0], ends]).astype(np.int32)
    vocabularies = np.repeat([field[1] for field in fields], lengths.sum(1))
    values = rng.integers(VOCABULARY, size=len(vocabularies)) * (vocabularies != NUMBER_FIELD)
    rows = (vocabularies * VOCABULARY + values).astype(np.int32)
    return Bags(offsets, rows, rng.normal(size=len(rows)).astype(np.float32))


def device_step(optimizer, bags, gradients, number):
    """Take a step with these gradients of the lookup's outputs, and return the outputs."""
    (packed,) = pack(bags, np.empty((0, bags.examples), np.float32), bags.examples, CPU)
    step = Step.at(torch.tensor([number]).int(), torch.tensor([LEARNING_RATE]), PENALTY)
    with optimizer.stepping(packed.unpack()[0], step) as embedded:
        outputs = [part[: bags.examples] for part in embedded]
        sum((a * b).sum() for a, b in zip(outputs, gradients, strict=True)).backward()
    return [part.detach() for part in outputs]


def numba_step(optimizer, bags, gradients, number):
    touched, lookup = optimizer.touch(bags), optimizer.table.look_up(bags)
    optimizer.add_gradients(touched, lookup, Embedded(*gradients))
    optimizer.update(touched, Step.at(number, LEARNING_RATE, PENALTY))
    return list(lookup.embedded)


def random_gradients(rng, table, examples):
    needs, dim = table.needs, table.dim
    linear = () if needs.linear else (0,)
    shapes = linear, (table.fields, dim * needs.vectors), (dim * needs.pairs,)
    return [torch.from_numpy(rng.normal(size=(examples, *shape))).float() for shape in shapes]


def assert_steps_match(reference, needs, dim, batch_sizes):
    from ctrkit.embedding.device.fused import FusedOptimizer

    rng = np.random.default_rng(0)
    table = random_table(rng, needs, dim, FIELDS)
    fused = FusedOptimizer(DeviceTable(copy.deepcopy(table), CPU))
    if reference == "numba":
        other, other_step = TableOptimizer(table), numba_step
    else:
        other, other_step = DeviceOptimizer(DeviceTable(table, CPU)), device_step
    for number, examples in enumerate(batch_sizes, 1):
        batch = random_bags(rng, examples, FIELDS), random_gradients(rng, table, examples), number
        actual, expected = device_step(fused, *batch), other_step(other, *batch)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        # Adam's weights hardly depend on the size of a gradient, but its moments do.
        np.testing.assert_allclose(fused.moments, other.moments, atol=1e-4, rtol=1e-4)
        np.testing.assert_allclose(fused.table.weights, other.table.weights, atol=1e-4)
        np.testing.assert_array_equal(fused.last_steps, other.last_steps)


@pytest.mark.parametrize("name", NEEDS)
def test_steps_match_the_numba_kernels(interpreted, name):
    # The first batch is padded. The second leaves out embeddings, whose penalty the third pays.
    interpreted(assert_steps_match, "numba", NEEDS[name], 9, (67, 1, 20))


@pytest.mark.parametrize(
    ("name", "dim"), [("fm", 1), ("deepfm", 15), ("deepfm", 16), ("dnn", 16), ("deepfm", 256)]
)
def test_steps_match_pytorch_at_any_embedding_size(interpreted, name, dim):
    interpreted(assert_steps_match, "torch", NEEDS[name], dim, (5, 2))


class CompileOnly:
    """Stands in for a kernel, and compiles it for the arguments of each launch."""

    def __init__(self, kernel):
        self.kernel, self.binaries = kernel, []

    def __getitem__(self, grid):
        return partial(self.compile, grid=grid)

    def compile(self, *arguments, **options):
        self.binaries.append(self.kernel.warmup(*arguments, **options).asm)


def assert_compiles(needs, dim, examples, fields):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from ctrkit.embedding.device import fused

    h100 = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    driver.set_active(h100)
    rng = np.random.default_rng(0)
    table = random_table(rng, needs, dim, fields)
    batch = random_bags(rng, examples, fields), random_gradients(rng, table, examples), 1
    names = "_pool", "_add_gradients", "_update"
    kernels = {name: CompileOnly(getattr(fused, name)) for name in names}
    with patch.multiple(fused, **kernels):
        device_step(fused.FusedOptimizer(DeviceTable(table, CPU)), *batch)
    for kernel in kernels.values():
        (binary,) = kernel.binaries
        assert ".target sm_90" in binary["ptx"]
        assert binary["cubin"]


@pytest.mark.parametrize(
    ("name", "dim", "examples", "fields"),
    [
        ("deepfm", 16, 64, FIELDS),
        ("lr", 16, 67, FIELDS),
        ("fm", 256, 67, FIELDS),
        ("dnn", 9, 1, FIELDS[:1]),  # Triton makes a constant of each integer argument that is 1
    ],
)
def test_the_kernels_compile_for_sm_90(compiled, name, dim, examples, fields):
    compiled(assert_compiles, NEEDS[name], dim, examples, fields)
