"""The maximum mean discrepancy baseline, with several Gaussian kernels (Long et al., 2015)."""

import torch
from torch import Tensor

BANDWIDTHS = (0.5, 1.0, 2.0)


def mmd_loss(source: Tensor, target: Tensor) -> Tensor:
    """The biased estimate of squared MMD between unit rows (B, M) and (B', M)."""
    return _mean_kernel(source, source) + _mean_kernel(target, target) - 2 * _mean_kernel(source, target)


def _mean_kernel(a: Tensor, b: Tensor) -> Tensor:
    squared_distances = 2 - 2 * a @ b.T
    return torch.stack([torch.exp(-squared_distances / width).mean() for width in BANDWIDTHS]).mean()
