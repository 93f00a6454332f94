"""Layers that many networks share."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "prelu": nn.PReLU,
}


class MLP(nn.Sequential):
    """Hidden layers, each affine, batch norm, activation, dropout: [B, inputs] to [B, outputs]."""

    def __init__(
        self, inputs: int, widths: Sequence[int], activation: str, batch_norm: bool, dropout: float
    ) -> None:
        super().__init__()
        for width in widths:
            self.append(affine(inputs, width, bias=not batch_norm))
            if batch_norm:
                self.append(BatchNorm(width))
            self.append(_ACTIVATIONS[activation]())
            if dropout:
                self.append(Dropout(dropout))
            inputs = width
        self.outputs = inputs


class Head(nn.Module):
    """An affine map to one number, [B, inputs] to [B], in fp32: a bf16 logit has three digits."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.affine = affine(inputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return torch.addmv(self.affine.bias, x.float(), self.affine.weight[0])


class BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        # One row has no spread of its own, even in training.
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


class Dropout(nn.Module):
    """Takes four decisions from each 64-bit random number, where torch draws one for each."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(round(rate * 2**16), 2**16 - 1)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        words = x.new_empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        kept = draws.clamp_(self.dropped - 2**15 - 1, self.dropped - 2**15)
        mask = kept.sub_(self.dropped - 2**15 - 1).to(x.dtype)
        return x * mask.mul_(2**16 / (2**16 - self.dropped))


def affine(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """A linear layer with Glorot's weights. Zero biases let the table's small vectors be heard."""
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
