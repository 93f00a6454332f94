"""Each interaction layer against a naive loop over one row, written from its equation."""

from dataclasses import replace
from itertools import combinations

import pytest
import torch

from ctrkit import Embedded, Spec
from ctrkit.models.afm import AFM
from ctrkit.models.autoint import Interacting
from ctrkit.models.dlrm import DLRM
from ctrkit.models.fcn import FCN
from ctrkit.models.fibinet import FiBiNET
from ctrkit.models.finalmlp import Fusion, Gate
from ctrkit.models.fwfm import FwFM
from ctrkit.models.layers.attention import self_attention
from ctrkit.models.layers.cross import MatrixCross, MixtureCross, VectorCross
from ctrkit.models.layers.dense import Dropout
from ctrkit.models.layers.pairs import Bilinear
from ctrkit.models.masknet import MaskNet
from ctrkit.models.pnn import IPNN, OPNN, KernelProduct, PairwiseInner, RankOneInner
from ctrkit.models.xdeepfm import CIN

B, F, K = 19, 5, 4
SPEC = Spec(columns=tuple("abcde"), is_number=(False, True, False, True, False), dim=K, hidden=(6,))
PAIRS = list(combinations(range(F), 2))
E = torch.randn(B, F, K, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def scrambled(module):
    """Zero biases and unit scales would hide mistakes."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def embedded(vectors):
    return Embedded(torch.zeros(len(vectors)), vectors, torch.zeros(len(vectors), 0))


def agree(fast, naive, module=None):
    """Outputs, and gradients in the vectors and in every weight."""
    vectors = E.clone().requires_grad_()
    actual, expected = fast(vectors), torch.stack([naive(row) for row in vectors])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    inputs, upstream = [vectors, *(module.parameters() if module else ())], torch.randn_like(actual)
    gradients = (
        torch.autograd.grad(output, inputs, upstream, materialize_grads=True)
        for output in (actual, expected)
    )
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def logits(network):
    return lambda vectors: network(embedded(vectors))


def one(module, row):
    return module(row[None])[0]


def bi(e):
    return sum(e[i] * e[j] for i, j in PAIRS)


def inner(e):
    return torch.stack([e[i] @ e[j] for i, j in combinations(range(len(e)), 2)])


def layer_norm(x, weight, bias):
    return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * weight + bias


@pytest.mark.parametrize("first_order", ["values", "fields"])
def test_fwfm(first_order):
    net = scrambled(FwFM(SPEC, first_order=first_order))

    def naive(e):
        first = one(net.field_vectors, e.flatten()) if first_order == "fields" else 0
        return net.bias + first + sum(net.strengths[i, j] * e[i] @ e[j] for i, j in PAIRS)

    agree(logits(net), naive, net)


def test_fwfm_with_unit_strengths_is_fm():
    agree(logits(FwFM(SPEC)), lambda e: bi(e).sum())


def test_afm():
    net = scrambled(AFM(SPEC, attention_dim=3))

    def naive(e):
        u = [e[i] * e[j] for i, j in PAIRS]
        a = torch.cat([net.score(net.attention(pair).relu()) for pair in u]).softmax(0)
        return net.bias + net.projection[0] @ sum(w * pair for w, pair in zip(a, u, strict=True))

    agree(logits(net), naive, net)


def test_afm_with_uniform_attention_is_the_mean_of_fm_pairs():
    net = AFM(SPEC)
    torch.nn.init.zeros_(net.score.weight)
    agree(logits(net), lambda e: bi(e).sum() / len(PAIRS))


def test_pairwise_inner_product():
    agree(PairwiseInner(F), inner)


def test_kernel_product_and_its_identity_case():
    layer = KernelProduct(SPEC, "pair")
    kernels = layer.weight
    agree(
        layer,
        lambda e: torch.stack([e[j] @ kernels[p] @ e[i] for p, (i, j) in enumerate(PAIRS)]),
        layer,
    )
    kernels.data = torch.eye(K).repeat(len(PAIRS), 1, 1)
    agree(layer, inner)


def test_rank_one_inner_product_is_the_full_double_sum():
    layer = RankOneInner(SPEC, 6)

    def naive(e):
        every = [(i, j) for i in range(F) for j in range(F)]
        return torch.stack([sum(t[i] * t[j] * e[i] @ e[j] for i, j in every) for t in layer.theta])

    agree(layer, naive, layer)


def test_superposed_outer_product_network():
    net = scrambled(OPNN(SPEC, form="paper"))

    def naive(e):
        superposed = sum(torch.outer(e[i], e[j]) for i in range(F) for j in range(F))
        signal = torch.stack([(w.view(K, K) * superposed).sum() for w in net.mix.weight])
        return one(net.head, (net.mlp[0](e.flatten()) + signal).relu())

    agree(logits(net), naive, net)


def test_library_product_network_is_an_mlp_over_vectors_and_products():
    net = scrambled(IPNN(SPEC))

    def naive(e):
        weight = torch.cat([net.mlp[0].weight, net.mix.weight], 1)
        return one(net.head, (weight @ torch.cat([e.flatten(), inner(e)]) + net.mlp[0].bias).relu())

    agree(logits(net), naive, net)


def crossing(layers, step):
    def naive(e):
        x = x0 = e.flatten()
        for layer in layers():
            x = step(layer, x0, x)
        return x

    return naive


def flat(layer):
    return lambda vectors: layer(vectors.flatten(1))


def test_vector_cross():
    net = scrambled(VectorCross(F * K, 3))
    step = lambda n, x0, x: x0 * (x @ net.weights[n]) + net.biases[n] + x  # noqa: E731
    agree(flat(net), crossing(lambda: range(3), step), net)


def test_matrix_cross():
    net = scrambled(MatrixCross(F * K, 2, None))
    naive = crossing(lambda: net.layers, lambda w, x0, x: x0 * (w.weight @ x + w.bias) + x)
    agree(flat(net), naive, net)


def test_matrix_cross_with_equal_rows_is_the_vector_cross():
    vector, matrix = VectorCross(F * K, 2), MatrixCross(F * K, 2, None)
    for layer, w in zip(matrix.layers, vector.weights, strict=True):
        layer.weight.data = w.detach().repeat(F * K, 1)
    torch.testing.assert_close(flat(vector)(E), flat(matrix)(E), atol=1e-4, rtol=1e-4)


def test_low_rank_cross_is_the_matrix_cross_of_the_product():
    net = scrambled(MatrixCross(F * K, 2, 3))

    def step(layer, x0, x):
        down, up = layer
        return x0 * ((up.weight @ down.weight) @ x + up.bias) + x

    agree(flat(net), crossing(lambda: net.layers, step), net)


def test_mixture_cross():
    net = scrambled(MixtureCross(F * K, 2, rank=3, experts=2))

    def step(layer, x0, x):
        experts = zip(
            layer.up.weight.split(3, 1), layer.middle, layer.down.weight.split(3), strict=True
        )
        outputs = [u @ (c @ (v @ x).tanh()).tanh() + layer.up.bias for u, c, v in experts]
        return x0 * ((layer.gate.weight @ x).softmax(0) @ torch.stack(outputs)) + x

    agree(flat(net), crossing(lambda: net.layers, step), net)


@pytest.mark.parametrize("maps", [(3,), (3, 2), (2, 7, 3)])
def test_cin(maps):
    net = CIN(F, maps)

    def naive(e):
        x, pooled = e, []
        for weight in net.layers:
            products = [x[a] * e[j] for a in range(len(x)) for j in range(F)]
            x = weight @ torch.stack(products)
            pooled.append(x.sum(1))
        return torch.cat(pooled)

    agree(net, naive, net)


def test_one_cin_map_over_the_upper_triangle_is_fm():
    net = CIN(F, (1, 1))
    net.layers[0].data = torch.ones(F, F).triu(1).view(1, -1)
    agree(lambda vectors: net(vectors)[:, 0], lambda e: bi(e).sum())


def test_autoint_layer():
    net = scrambled(Interacting(K, heads=2, head_dim=3))

    def naive(e):
        heads = zip(*(part.split(3) for part in net.qkv.split(6)), strict=True)
        attended = [((e @ q.T) @ (e @ k.T).T).softmax(1) @ (e @ v.T) for q, k, v in heads]
        return (torch.cat(attended, 1) + e @ net.residual.T).relu()

    agree(lambda vectors: net(vectors.permute(2, 1, 0)).permute(2, 1, 0), naive, net)


def test_attention_with_extreme_scores():
    q, k, v = qkv = 20 * torch.randn(3, 1, 2, F, B)
    weights = torch.einsum("htib,htjb->hijb", q, k).softmax(2)
    expected = torch.einsum("hijb,htjb->htib", weights, v)
    torch.testing.assert_close(self_attention(qkv), expected, atol=1e-2, rtol=1e-3)


def bilinear(layer, sharing, e):
    picks = [{"all": 0, "field": i, "pair": p}[sharing] for p, (i, _) in enumerate(PAIRS)]
    return torch.stack(
        [(layer.weight[w] @ e[i]) * e[j] for w, (i, j) in zip(picks, PAIRS, strict=True)]
    )


@pytest.mark.parametrize("sharing", ["all", "field", "pair"])
def test_bilinear(sharing):
    net = Bilinear(SPEC, sharing)
    agree(lambda vectors: net(vectors).permute(2, 0, 1), lambda e: bilinear(net, sharing, e), net)


def test_fibinet():
    net = scrambled(FiBiNET(SPEC, reduction=2))

    def naive(e):
        a = (net.excite[2].weight @ (net.excite[0].weight @ e.mean(1)).relu()).relu()
        u = bilinear(net.plain, "field", e), bilinear(net.reweighted, "field", a[:, None] * e)
        return one(net.deep, torch.cat(u).flatten())

    agree(logits(net), naive, net)


@pytest.mark.parametrize("structure", ["serial", "parallel"])
def test_masknet(structure):
    net = scrambled(MaskNet(replace(SPEC, hidden=(6, 3)), structure=structure, block_dim=5))

    def block(b, v, x0):
        mask, (w, norm, *_) = b.mask[2](b.mask[0](x0).relu()), b.hidden
        return layer_norm(w.weight @ (mask * v), norm.weight, norm.bias).relu()

    def naive(e):
        v = torch.cat(list(map(layer_norm, e, net.norm.weight.split(K), net.norm.bias.split(K))))
        if structure == "parallel":
            return one(net.top, torch.cat([block(b, v, e.flatten()) for b in net.blocks]))
        for b in net.blocks:
            v = block(b, v, e.flatten())
        return one(net.top, v)

    agree(logits(net), naive, net)


def test_dlrm():
    net = scrambled(DLRM(SPEC))

    def naive(e):
        v = one(net.bottom, torch.cat([e[1], e[3]]))
        return one(net.top, torch.cat([v, inner([v, e[0], e[2], e[4]])]))

    agree(logits(net), naive, net)


def test_finalmlp_gate_and_fusion():
    gate, net = Gate(SPEC, ("b", "e"), 3), scrambled(Fusion(8, 12, heads=2))
    agree(gate, lambda e: 2 * gate.network(torch.cat([e[1], e[4]])).sigmoid(), gate)

    def naive(e):
        x, y = e.flatten().split([8, 12])
        pieces = zip(x.split(4), net.bilinear, y.split(6), strict=True)
        return one(net.first, x) + one(net.second, y) + sum(a @ m @ b for a, m, b in pieces)

    agree(lambda vectors: net(*vectors.flatten(1).split([8, 12], 1)), naive, net)


def test_fcn_and_its_loss():
    net = scrambled(FCN(SPEC, linear_layers=2, exponential_layers=2))

    def branch(b, e):
        x = x0 = torch.cat([e[:, : K // 2].flatten(), e[:, K // 2 :].flatten()]) / 4
        for w, norm, bias in zip(b.maps, b.norms, b.biases, strict=True):
            h = w.weight @ x
            c = torch.cat([h, h * layer_norm(h, norm.weight, norm.bias).relu()]) + bias
            x = (x if b is net.exponential else x0) * c + x
        return one(b.head, x)

    agree(
        lambda v: net(embedded(v / 4)),
        lambda e: (branch(net.linear, e) + branch(net.exponential, e)) / 2,
        net,
    )
    first, second = net.branches(embedded(E))
    joint, *branch_losses = (
        -z.sigmoid().log().mean() for z in ((first + second) / 2, first, second)
    )
    expected = joint + sum(max(0, loss - joint) * loss for loss in branch_losses)
    torch.testing.assert_close(net.loss(embedded(E), 0, torch.ones(B), torch.ones(B) / B), expected)


def test_dropout_keeps_the_mean_and_changes_each_step():
    dropout, x = Dropout(0.25), torch.ones(400, 100)
    first, second = dropout(x), dropout(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert dropout.eval()(x) is x
