"""Cross networks. Each maps x0 [B, d] to x_L [B, d]."""

import torch
from torch import Tensor, nn

from ctrkit.models.layers.dense import affine


class VectorCross(nn.Module):
    """x_{l+1} = x0 <x_l, w_l> + b_l + x_l"""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(layers, width) / width**0.5)
        self.biases = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        # x_l is a multiple of x0 plus the biases so far, so one product with x0 serves all layers.
        shifts = self.biases.cumsum(0)
        carried = ((shifts - self.biases) * self.weights).sum(1)
        multiple = torch.ones_like(x0[:, 0])
        for dot, extra in zip(self.weights @ x0.T, carried, strict=True):
            multiple = multiple + multiple * dot + extra
        return torch.addcmul(shifts[-1], multiple[:, None], x0)


class MatrixCross(nn.Module):
    """x_{l+1} = x0 * (W_l x_l + b_l) + x_l, where W_l = U_l V_l^T if there is a rank."""

    def __init__(self, width: int, layers: int, rank: int | None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(affine(width, rank, bias=False), affine(rank, width))
            if rank
            else affine(width, width)
            for _ in range(layers)
        )

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for layer in self.layers:
            x = torch.addcmul(x, x0, layer(x))
        return x


class MixtureCross(MatrixCross):
    """The same, with a gated mixture of low-rank experts in place of W_l."""

    def __init__(self, width: int, layers: int, rank: int, experts: int) -> None:
        super().__init__(width, 0, None)
        self.layers.extend(_Experts(width, rank, experts) for _ in range(layers))


class _Experts(nn.Module):
    """sum_m a_m U_m tanh(C_m tanh(V_m^T x)) + b, with a = softmax(G x)"""

    def __init__(self, width: int, rank: int, experts: int) -> None:
        super().__init__()
        self.gate = affine(width, experts, bias=False)
        self.down = affine(width, experts * rank, bias=False)
        self.middle = nn.Parameter(torch.randn(experts, rank, rank) / rank**0.5)
        self.up = affine(experts * rank, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = (self.down.weight @ x.T).tanh().unflatten(0, self.middle.shape[:2])
        # Gating before U lets one product sum the experts, with no [B, M, d] in between.
        gated = (self.middle @ hidden).tanh() * (self.gate.weight @ x.T).softmax(0)[:, None]
        return self.up(gated.flatten(0, 1).T)
