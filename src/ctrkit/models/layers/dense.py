"""The MLP and its parts: affine maps, activations, batch norm and dropout."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor, nn

from ctrkit.embedding.randomness import generator

_MIN_OFFSETS = 1 << 17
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
            self.append(Dice(width) if activation == "dice" else _ACTIVATIONS[activation]())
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
        if torch.compiler.is_exporting():  # ONNX Runtime miscomputes a transpose times a vector
            return self.affine(x).squeeze(1)
        with torch.autocast(x.device.type, enabled=False):
            return torch.addmv(self.affine.bias, x.float(), self.affine.weight[0])


class BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or len(x) > 1:
            return super().forward(x)
        # A batch of one row has no variance, so use the running statistics.
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


class Dice(nn.Module):
    """p x + (1 - p) alpha x, where p is the sigmoid of x once it is normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.alpha = BatchNorm(width, affine=False), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        p = self.norm(x).sigmoid()
        return x * (p + (1 - p) * self.alpha)


class Dropout(nn.Module):
    """On the CPU, where drawing a mask costs as much as a layer, slices a precomputed one."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        if not x.is_cpu:
            return nn.functional.dropout(x, self.rate)
        length = 1 << (x.numel() + _MIN_OFFSETS).bit_length()
        start = int(torch.randint(length - x.numel(), (), generator=generator()))
        return x * _long_mask(self.rate, length, x.dtype)[start : start + x.numel()].view(x.shape)


@lru_cache(maxsize=8)
def _long_mask(rate: float, length: int, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)


class _Affine(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        # A GPU's fast bf16 products need rows that are a multiple of 16 bytes long.
        # On the CPU that gains a tenth, which repays padding only a wide layer's contiguous input.
        pads = not x.is_cpu or (self.training and self.out_features >= 256 and x.is_contiguous())
        if not (pads and (gap := -self.in_features % 8)):
            return super().forward(x)
        x, weight = (nn.functional.pad(part, (0, gap)) for part in (x, self.weight))
        return nn.functional.linear(x, weight, self.bias)


class Pick(nn.Module):
    """The vectors of some of the fields: [B, F, k] to [B, n, k]."""

    fields: Tensor

    def __init__(self, fields: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("fields", torch.tensor(fields, dtype=torch.long), persistent=False)

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors.index_select(1, self.fields)


def affine(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """Return a linear layer with a zero bias; a random one would swamp the small embeddings."""
    layer = _Affine(inputs, outputs, bias=bias)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
