"""CPU kernels for sparse Adam and FTRL on the embeddings, and dense Adam on the network."""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from ctrkit._runtime.jit import inline, parallel_kernel, signed, unsigned
from ctrkit._runtime.simd import prefetch

BETA1, BETA2, _EPSILON = 0.9, 0.999, 1e-8
# Moments that decay for long would become subnormal, which some CPUs handle very slowly.
_NEGLIGIBLE = np.float32(1e-30)
_AHEAD = 6
_DENSE_BLOCK = 4096


class Step(NamedTuple):
    """One step's hyperparameters, with Adam's bias correction folded in. Tensors on a GPU."""

    number: Any
    rate: Any  # the learning rate
    epsilon: Any
    penalty: Any  # the L2 penalty

    @classmethod
    def at(cls, number: Any, rate: Any, penalty: float) -> "Step":
        scale = (1 - BETA2**number) ** 0.5
        return cls(number, rate * scale / (1 - BETA1**number), _EPSILON * scale, penalty)

    def in_fp32(self) -> "Step":
        """Kernels would otherwise compute in double precision."""
        return Step(self.number, *map(np.float32, self[1:]))


class Ftrl(NamedTuple):
    """FTRL-Proximal for the first-order weights (McMahan et al., 2013), on the summed loss."""

    alpha: float
    l1: float
    batch_size: float


def ftrl_update(gradient: Any, weight: Any, z: Any, n: Any, step: Any, ftrl: Any) -> Any:
    """Return the new weight and its two accumulators. Takes numbers or tensors."""
    gradient = gradient * ftrl.batch_size
    root = (n + gradient**2) ** 0.5
    z = z + gradient - (root - n**0.5) / ftrl.alpha * weight
    shrunk = (z > ftrl.l1) * (z - ftrl.l1) + (z < -ftrl.l1) * (z + ftrl.l1)
    l2 = step.penalty * step.number * ftrl.batch_size
    return -shrunk / ((1 + root) / ftrl.alpha + l2), z, root**2


_ftrl = inline(ftrl_update)


@inline
def _adam(gradient: Any, mean: Any, square: Any, step: Any) -> tuple[Any, Any, Any]:
    """Return the change in a weight, and its two new moments."""
    mean += np.float32(1 - BETA1) * (gradient - mean)
    square += np.float32(1 - BETA2) * (gradient * gradient - square)
    mean = mean if abs(mean) > _NEGLIGIBLE else np.float32(0)
    square = max(square, _NEGLIGIBLE)
    return -step.rate * mean / (np.sqrt(square) + step.epsilon), mean, square


@parallel_kernel
def update_rows(
    table: Any, moments: Any, last_steps: Any, touched: Any, step: Any, ftrl: Any, workers: int
) -> None:
    """Update the touched embeddings and clear their gradients.

    The L2 penalty is lazy: an embedding is penalised for every step since it was last touched,
    which regularises the whole table at the cost of a sparse update.
    """
    starts, ends, distinct, _, _, gradients = touched
    width = table.shape[1]
    for worker in prange(workers):
        for field in range(len(ends)):
            count = ends[field] - starts[field]
            first = starts[field] + count * worker // workers
            last = starts[field] + count * (worker + 1) // workers
            for slot in range(first, last):
                upcoming = signed(distinct[unsigned(min(slot + _AHEAD, last - 1))])
                prefetch(last_steps, upcoming)
                for cell in range(0, min(width, 48) + 15, 16):
                    prefetch(table, upcoming * width + min(cell, width - 1))
                for cell in range(0, min(2 * width, 48) + 15, 16):
                    prefetch(moments, upcoming * 2 * width + min(cell, 2 * width - 1))
                row, at = unsigned(distinct[unsigned(slot)]), unsigned(slot)
                penalty = step.penalty * np.float32(step.number - last_steps[row])
                last_steps[row] = step.number
                if ftrl is not None:
                    table[row, -1], moments[row, 0, -1], moments[row, 1, -1] = _ftrl(
                        gradients[at, -1],
                        table[row, -1],
                        moments[row, 0, -1],
                        moments[row, 1, -1],
                        step,
                        ftrl,
                    )
                    gradients[at, -1] = 0
                for d in range(unsigned(width - (ftrl is not None))):
                    gradient = gradients[at, d] + penalty * table[row, d]
                    change, moments[row, 0, d], moments[row, 1, d] = _adam(
                        gradient, moments[row, 0, d], moments[row, 1, d], step
                    )
                    table[row, d] += change
                    gradients[at, d] = 0


@parallel_kernel
def update_dense(weights: Any, moments: Any, gradients: Any, step: Any) -> None:
    """Update every weight and clear its gradient."""
    for block in prange((len(weights) + _DENSE_BLOCK - 1) // _DENSE_BLOCK):
        last = min((block + 1) * _DENSE_BLOCK, len(weights))
        for at in range(unsigned(block * _DENSE_BLOCK), unsigned(last)):
            change, moments[0, at], moments[1, at] = _adam(
                gradients[at], moments[0, at], moments[1, at], step
            )
            weights[at] += change
            gradients[at] = 0
