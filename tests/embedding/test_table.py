"""The kernels against plain PyTorch."""

from itertools import combinations

import numpy as np
import pytest
import torch

from ctrkit.embedding import updates
from ctrkit.embedding.optimizer import TableOptimizer
from ctrkit.embedding.table import Embedded, Needs, Table
from ctrkit.features.bags import Bags

FIELDS, ROWS_PER_FIELD, EXAMPLES = 3, 7, 70
IS_NUMBER = [False, True, False]
NEEDS = [
    Needs(linear=True),
    Needs(vectors=True),
    Needs(linear=True, pairs=True),
    Needs(linear=True, vectors=True, pairs=True),
    Needs(linear=True, vectors=True, pairs=True, numbers_in_pairs=False),
]


def random_bags(rng, examples=EXAMPLES):
    lengths = rng.integers(4, size=(FIELDS, examples))
    ends = lengths.cumsum().reshape(lengths.shape)
    offsets = np.column_stack([ends[:, 0] - lengths[:, 0], ends]).astype(np.int32)
    fields = np.repeat(np.arange(FIELDS), lengths.sum(1))
    rows = fields * ROWS_PER_FIELD + rng.integers(ROWS_PER_FIELD, size=len(fields))
    return Bags(offsets, rows.astype(np.int32), rng.normal(size=len(rows)).astype(np.float32))


def random_table(rng, needs, dim, vector_of_field=(0, 1, 2)):
    table = Table(needs, dim, IS_NUMBER[: max(vector_of_field) + 1], np.array(vector_of_field))
    table.weights = rng.normal(size=(FIELDS * ROWS_PER_FIELD, table.width)).astype(np.float32)
    return table


def naive_look_up(weights, bags, needs, dim):
    outputs = {"linear": [], "vectors": [], "pairs": []}
    for example in range(bags.examples):
        active = [
            (field, weights[bags.rows[entry]] * float(bags.weights[entry]))
            for field in range(FIELDS)
            for entry in range(*bags.offsets[field, example : example + 2])
        ]
        zero = torch.zeros(dim)
        if needs.linear:
            outputs["linear"].append(sum((row[-1] for _, row in active), zero[0]))
        if needs.vectors:
            pooled = [sum((r[:dim] for f, r in active if f == i), zero) for i in range(FIELDS)]
            outputs["vectors"].append(torch.stack(pooled))
        if needs.pairs:
            paired = [r[:dim] for f, r in active if needs.numbers_in_pairs or not IS_NUMBER[f]]
            outputs["pairs"].append(sum((a * b for a, b in combinations(paired, 2)), zero))
    return {name: torch.stack(values) for name, values in outputs.items() if values}


@pytest.mark.parametrize("dim", [4, 9])
@pytest.mark.parametrize("needs", NEEDS)
def test_outputs_and_gradients_match_pytorch(needs, dim):
    rng = np.random.default_rng(0)
    table, bags = random_table(rng, needs, dim), random_bags(rng)
    weights = torch.tensor(table.weights, requires_grad=True)
    expected = naive_look_up(weights, bags, needs, dim)
    embedded = table.look_up(bags).embedded
    upstream = Embedded(*(torch.tensor(rng.normal(size=part.shape)).float() for part in embedded))
    for name, values in expected.items():
        torch.testing.assert_close(getattr(embedded, name), values, atol=1e-4, rtol=1e-4)
    sum((values * getattr(upstream, name)).sum() for name, values in expected.items()).backward()
    gradient = table_gradient(table, bags, upstream)
    np.testing.assert_allclose(gradient, weights.grad, atol=1e-3, rtol=1e-4)


def table_gradient(table, bags, upstream):
    optimizer = TableOptimizer(table)
    touched = optimizer.touch(bags)
    for span, tile in bags.tiles(40):
        optimizer.add_gradients(
            touched, table.look_up(tile), Embedded(*(p[span] for p in upstream))
        )
    gradient = np.zeros_like(table.weights)
    for start, end in zip(touched.starts, touched.ends, strict=True):
        gradient[touched.rows[start:end]] += touched.gradients[start:end]
    return gradient


def linear_step(optimizer, table, bags, step):
    touched, lookup = optimizer.touch(bags), table.look_up(bags)
    optimizer.add_gradients(touched, lookup, Embedded(*map(torch.ones_like, lookup.embedded)))
    optimizer.update(touched, step)


def test_rows_touched_at_every_step_follow_dense_adam():
    rng = np.random.default_rng(1)
    table = random_table(rng, Needs(linear=True), 4)
    weights = torch.tensor(table.weights, requires_grad=True)
    sparse, dense = TableOptimizer(table), torch.optim.Adam([weights], 0.01, weight_decay=0.3)
    for number in range(1, 6):
        bags = random_bags(rng)
        linear_step(sparse, table, bags, updates.Step.at(number, 0.01, 0.3))
        dense.zero_grad()
        (weights[bags.rows, 0] * torch.tensor(bags.weights)).sum().backward()
        dense.step()
    np.testing.assert_allclose(table.weights, weights.detach(), atol=1e-5)


def test_a_row_pays_the_penalty_for_the_steps_it_sat_out():
    table = random_table(np.random.default_rng(2), Needs(linear=True), 4)
    before, optimizer = table.weights.copy(), TableOptimizer(table)
    offsets = np.array([[0, 1], [1, 1], [1, 1]], np.int32)
    only_row_3 = Bags(offsets, np.array([3], np.int32), np.zeros(1, np.float32))
    linear_step(optimizer, table, only_row_3, updates.Step.at(10, 0.01, 0.5))
    assert optimizer.moments[3, 0, 0] == pytest.approx(0.1 * 10 * 0.5 * before[3, 0], rel=1e-5)
    assert np.flatnonzero(table.weights != before).tolist() == [3]


def test_dense_update_follows_adam():
    rng = np.random.default_rng(3)
    actual = rng.normal(size=5000).astype(np.float32)
    expected, moments = torch.tensor(actual), np.zeros((2, 5000), np.float32)
    optimizer = torch.optim.Adam([expected], 0.01)
    for number in range(1, 6):
        gradient = rng.normal(size=5000).astype(np.float32)
        expected.grad = torch.tensor(gradient)
        optimizer.step()
        updates.update_dense(actual, moments, gradient, updates.Step.at(number, 0.01, 0))
        assert not gradient.any()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_field_aware_pairs_and_gradients_match_pytorch():
    rng, dim = np.random.default_rng(4), 4
    table = random_table(rng, Needs(linear=True, pairs=True, field_aware=True), dim)
    bags, weights = random_bags(rng), torch.tensor(table.weights, requires_grad=True)
    whole_rows = naive_look_up(weights, bags, Needs(vectors=True), FIELDS * dim)["vectors"]
    e = whole_rows.unflatten(2, (FIELDS, dim))
    expected = sum(e[:, i, j] * e[:, j, i] for i, j in combinations(range(FIELDS), 2))
    torch.testing.assert_close(table.look_up(bags).embedded.pairs, expected, atol=1e-4, rtol=1e-4)
    upstream = torch.tensor(rng.normal(size=expected.shape)).float()
    expected.backward(upstream)
    grad_outputs = Embedded(torch.zeros(EXAMPLES), torch.zeros(EXAMPLES, FIELDS, 0), upstream)
    gradient = table_gradient(table, bags, grad_outputs)
    np.testing.assert_allclose(gradient, weights.grad, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("field_aware", [False, True])
def test_fields_that_share_a_vector_add_up(field_aware):
    rng = np.random.default_rng(7)
    needs = Needs(pairs=field_aware, field_aware=field_aware, vectors=not field_aware)
    table, bags = random_table(rng, needs, 4, (0, 0, 1)), random_bags(rng)
    weights = torch.tensor(table.weights, requires_grad=True)
    e = naive_look_up(weights, bags, Needs(vectors=True), table.width)["vectors"]
    first, second = e[:, 0] + e[:, 1], e[:, 2]
    expected = first[:, 4:] * second[:, :4] if field_aware else torch.stack([first, second], 1)
    embedded = table.look_up(bags).embedded
    torch.testing.assert_close(embedded.pairs if field_aware else embedded.vectors, expected)
    (expected.square().sum() / 2).backward()
    gradient = table_gradient(table, bags, embedded)
    np.testing.assert_allclose(gradient, weights.grad, atol=1e-3, rtol=1e-4)


def test_ffm_with_one_vector_for_all_fields_is_fm():
    rng = np.random.default_rng(5)
    fm = random_table(rng, Needs(pairs=True), 4)
    ffm = Table(Needs(pairs=True, field_aware=True), 4, IS_NUMBER, np.arange(FIELDS))
    ffm.weights = np.tile(fm.weights, FIELDS)
    offsets = np.array([[0, 1], [1, 2], [2, 3]], np.int32)
    bags = Bags(offsets, np.array([1, 9, 20], np.int32), np.array([1, 0.5, 2], np.float32))
    torch.testing.assert_close(ffm.look_up(bags).embedded.pairs, fm.look_up(bags).embedded.pairs)


def test_a_wide_field_reaches_only_the_linear_term():
    rng, needs = np.random.default_rng(6), Needs(linear=True, vectors=True, pairs=True)
    table, bags = random_table(rng, needs, 4, (0, 1, -1)), random_bags(rng)
    embedded = table.look_up(bags).embedded
    expected = naive_look_up(torch.tensor(table.weights), bags, needs, 4)
    torch.testing.assert_close(embedded.linear, expected["linear"])
    torch.testing.assert_close(embedded.vectors, expected["vectors"][:, :2])
    grad_wide = table_gradient(table, bags, embedded)[2 * ROWS_PER_FIELD :]
    assert grad_wide[:, -1].all()
    assert not grad_wide[:, :-1].any()


def test_ftrl_follows_its_paper():
    table = Table(Needs(linear=True), 4, IS_NUMBER, np.arange(FIELDS))
    table.weights = np.zeros((FIELDS * ROWS_PER_FIELD, 1), np.float32)
    optimizer = TableOptimizer(table, updates.Ftrl(alpha=0.5, l1=1.0, batch_size=1.0))
    offsets, weight, z, n = np.array([[0, 1], [1, 1], [1, 1]], np.int32), 0, 0, 0
    for number, g in enumerate([0.5, 2.0, 1.0, -4.0, -3.0], 1):
        bags = Bags(offsets, np.zeros(1, np.int32), np.array([g], np.float32))
        linear_step(optimizer, table, bags, updates.Step.at(number, 0.01, 0))
        z += g - ((n + g * g) ** 0.5 - n**0.5) / 0.5 * weight
        n += g * g
        weight = 0 if abs(z) <= 1 else -(z - np.sign(z)) / ((1 + n**0.5) / 0.5)
        assert table.weights[0, 0] == pytest.approx(weight, abs=1e-5)
