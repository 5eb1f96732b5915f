"""The Deep CORAL baseline (Sun and Saenko, 2016)."""

from torch import Tensor


def coral_loss(source: Tensor, target: Tensor) -> Tensor:
    """The squared Frobenius distance between the covariances of (B, M) and (B', M).

    The usual factor 1/4M² is left to the loss weight, since these rows have length 1 whatever M is.
    """
    return (_covariance(source) - _covariance(target)).square().sum()


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(dim=0)
    return centred.T @ centred / max(1, len(rows) - 1)
