"""Layers that many networks share."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor, nn

_LEAST_MASKS = 1 << 17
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
    """Cuts each mask from a fixed random tape. Drawing one costs as much as a layer."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        length = 1 << (x.numel() + _LEAST_MASKS).bit_length()
        start = int(torch.randint(length - x.numel(), ()))
        return x * _tape(self.rate, length, x.dtype)[start : start + x.numel()].view(x.shape)


@lru_cache(maxsize=8)
def _tape(rate: float, length: int, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)


def affine(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """A linear layer whose bias starts at zero, which lets the table's small vectors be heard."""
    layer = nn.Linear(inputs, outputs, bias=bias)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
