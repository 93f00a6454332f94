"""Self-attention over a few dozen fields.

torch's kernels are built for long sequences and wide heads. Here both are tiny, so these run
sixteen examples side by side instead, and never store the [F, F] weights.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ctrkit._runtime.jit import inline, kernel, parallel_kernel, signed
from ctrkit._runtime.simd import exp, full, lanes, load, maximum, store

_WIDTH = 16
_LANES = lanes(_WIDTH)


def self_attention(qkv: Tensor) -> Tensor:
    """softmax(Q K^T) V for each head: [3, H, t, F, B] to [H, t, F, B]."""
    if not qkv.is_cpu or torch.compiler.is_exporting():
        return batched_attention(qkv)
    return _SelfAttention.apply(qkv.contiguous())


def batched_attention(qkv: Tensor) -> Tensor:
    q, k, v = qkv.permute(0, 4, 1, 3, 2)
    return ((q @ k.mT).softmax(3) @ v).permute(1, 3, 2, 0)


class _SelfAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, qkv: Tensor) -> Tensor:
        context.save_for_backward(qkv)
        attended = torch.empty_like(qkv[:1])
        _attend(qkv.detach().numpy(), attended.numpy(), attended.numpy(), False)
        return attended[0]

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> Tensor:
        (qkv,) = context.saved_tensors
        grad_qkv = torch.empty_like(qkv)
        grad_attended = grad_outputs[0].contiguous()[None]
        _attend(qkv.detach().numpy(), grad_attended.numpy(), grad_qkv.numpy(), True)
        return grad_qkv


@parallel_kernel
def _attend(qkv: Any, grad_attended: Any, out: Any, backward: bool) -> None:
    groups = (qkv.shape[4] + _WIDTH - 1) // _WIDTH
    for task in prange(qkv.shape[1] * groups):
        head, first = signed(task) // groups, signed(task) % groups * _WIDTH
        _attend_group(qkv, grad_attended, out, backward, head, first)


@kernel
def _attend_group(
    qkv: Any, grad_attended: Any, out: Any, backward: bool, head: int, first: int
) -> None:
    size, fields = qkv.shape[2], qkv.shape[3]
    q, k, v = _cut(qkv, 0, head, first), _cut(qkv, 1, head, first), _cut(qkv, 2, head, first)
    weights = np.empty(fields * _WIDTH, np.float32)
    if not backward:
        attended = np.empty_like(q)
        for i in range(fields):
            _dots(q, i, k, weights, size, fields)
            _softmax(weights, fields)
            _mix(weights, v, attended, i, size, fields)
        _paste(attended, out, 0, head, first)
        return
    grad_out, grad_scores = _cut(grad_attended, 0, head, first), np.empty_like(weights)
    grad_q, grad_k, grad_v = np.empty_like(q), np.zeros_like(k), np.zeros_like(v)
    for i in range(fields):
        _dots(q, i, k, weights, size, fields)
        _softmax(weights, fields)
        _dots(grad_out, i, v, grad_scores, size, fields)
        mean = full(0, _LANES)
        for j in range(fields):
            mean += _at(weights, j) * _at(grad_scores, j)
        for j in range(fields):
            store(grad_scores, j * _WIDTH, _at(weights, j) * (_at(grad_scores, j) - mean))
        _mix(grad_scores, k, grad_q, i, size, fields)
        _spread(grad_scores, q, i, grad_k, size, fields)
        _spread(weights, grad_out, i, grad_v, size, fields)
    _paste(grad_q, out, 0, head, first)
    _paste(grad_k, out, 1, head, first)
    _paste(grad_v, out, 2, head, first)


@inline
def _at(array: Any, position: int) -> Any:
    return load(array, position * _WIDTH, _LANES)


@kernel
def _cut(source: Any, part: int, head: int, first: int) -> Any:
    """Return a copy of one head for a group of examples, as [t F, lanes]."""
    examples = source.shape[4]
    rows = source[part, head].reshape(-1, examples)
    group = np.zeros((len(rows), _WIDTH), np.float32)
    for row in range(len(rows)):
        if first + _WIDTH <= examples:
            store(group, row * _WIDTH, load(rows, row * examples + first, _LANES))
        else:
            for lane in range(examples - first):
                group[row, lane] = rows[row, first + lane]
    return group


@kernel
def _paste(group: Any, target: Any, part: int, head: int, first: int) -> None:
    examples = target.shape[4]
    rows = target[part, head].reshape(-1, examples)
    for row in range(len(rows)):
        if first + _WIDTH <= examples:
            store(rows, row * examples + first, _at(group, row))
        else:
            for lane in range(examples - first):
                rows[row, first + lane] = group[row, lane]


@inline
def _dots(left: Any, i: int, right: Any, out: Any, size: int, fields: int) -> None:
    """out[j] = <left[i], right[j]>"""
    for d in range(size):
        factor = _at(left, d * fields + i)
        for j in range(fields):
            product = factor * _at(right, d * fields + j)
            store(out, j * _WIDTH, product + _at(out, j) if d else product)


@inline
def _mix(weights: Any, values: Any, out: Any, i: int, size: int, fields: int) -> None:
    """out[i] = sum_j weights[j] values[j]"""
    for d in range(size):
        total = full(0, _LANES)
        for j in range(fields):
            total += _at(weights, j) * _at(values, d * fields + j)
        store(out, (d * fields + i) * _WIDTH, total)


@inline
def _spread(weights: Any, values: Any, i: int, out: Any, size: int, fields: int) -> None:
    """out[j] += weights[j] values[i]"""
    for d in range(size):
        factor = _at(values, d * fields + i)
        for j in range(fields):
            at = d * fields + j
            store(out, at * _WIDTH, _at(out, at) + factor * _at(weights, j))


@inline
def _softmax(scores: Any, fields: int) -> None:
    largest, total = _at(scores, 0), full(0, _LANES)
    for j in range(fields):
        largest = maximum(largest, _at(scores, j))
    for j in range(fields):
        weight = exp(_at(scores, j) - largest)
        total += weight
        store(scores, j * _WIDTH, weight)
    scale = 1 / total
    for j in range(fields):
        store(scores, j * _WIDTH, _at(scores, j) * scale)
