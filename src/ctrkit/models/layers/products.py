"""Element-wise products of chosen pairs of rows, without the two gathered copies."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from ctrkit._runtime.jit import kernel, parallel_kernel, signed, unsigned

_STRIP = 256


def products(x: Tensor, y: Tensor, left: Tensor, right: Tensor, *, summed: bool = False) -> Tensor:
    """x[:, left] * y[:, right]: [G, F, N] to [G, P, N], or to [1, P, N] if summed over G."""
    if not x.is_cpu or torch.compiler.is_exporting():
        return gathered_products(x, y, left, right, summed)
    return _Products.apply(x.float().contiguous(), y.float().contiguous(), left, right, summed)


def gathered_products(x: Tensor, y: Tensor, left: Tensor, right: Tensor, summed: bool) -> Tensor:
    crossed = x.index_select(1, left) * y.index_select(1, right)
    return crossed.sum(0, keepdim=True) if summed else crossed


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, y: Tensor, left: Tensor, right: Tensor, summed: bool
    ) -> Tensor:
        context.save_for_backward(x, y, left, right)
        out = x.new_empty(1 if summed else len(x), len(left), x.shape[2])
        _forward(*_arrays(x, y, left, right, out))
        return out

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, y, left, right = context.saved_tensors
        grad_x, grad_y = torch.zeros_like(x), torch.zeros_like(y)
        _backward(*_arrays(x, y, left, right, grad_outputs[0].contiguous(), grad_x, grad_y))
        return grad_x, grad_y, None, None, None


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().numpy() for tensor in tensors]


@kernel
def _strip(index: int, length: int) -> Any:
    """Return one of an even number of equal ranges, which threads can share evenly."""
    strips = _strips(length)
    return range(unsigned(length * index // strips), unsigned(length * (index + 1) // strips))


@kernel
def _strips(length: int) -> int:
    return 2 * (length // (2 * _STRIP) + 1)


@parallel_kernel
def _forward(x: Any, y: Any, left: Any, right: Any, out: Any) -> None:
    for strip in prange(_strips(x.shape[2])):
        span = _strip(signed(strip), x.shape[2])
        for p in range(len(left)):
            i, j = left[p], right[p]
            for g in range(len(x)):
                if g < len(out):
                    for n in span:
                        out[g, p, n] = x[g, i, n] * y[g, j, n]
                else:
                    for n in span:
                        out[0, p, n] += x[g, i, n] * y[g, j, n]


@parallel_kernel
def _backward(
    x: Any, y: Any, left: Any, right: Any, grad_out: Any, grad_x: Any, grad_y: Any
) -> None:
    for strip in prange(_strips(x.shape[2])):
        span = _strip(signed(strip), x.shape[2])
        for g in range(len(x)):
            source = min(g, len(grad_out) - 1)
            for p in range(len(left)):
                i, j = left[p], right[p]
                for n in span:
                    grad_x[g, i, n] += grad_out[source, p, n] * y[g, j, n]
                for n in span:
                    grad_y[g, j, n] += grad_out[source, p, n] * x[g, i, n]
