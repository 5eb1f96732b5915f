"""The training losses: ACP's (Liu, Chen and Albanie, CVPR 2021), InfoNCE, and those of the baselines."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus


def ranking_loss(visual: Tensor, text: Tensor, margin: float) -> Tensor:
    """1/B · Σ_i Σ_{j≠i} [m + s_ij − s_ii]₊ + [m + s_ji − s_ii]₊, for pairs (B, M) of distinct items."""
    s = visual @ text.T
    s_ii = s.diagonal()[:, None]
    hinges = torch.relu(margin + s - s_ii) + torch.relu(margin + s.T - s_ii)
    return (hinges.sum() - hinges.diagonal().sum()) / len(s)


def keel_loss(log_keel: Tensor, log_prototype: Tensor) -> Tensor:
    """The mean of KL(keel assignment ‖ prototype assignment), from log-probabilities (B, K)."""
    return (log_keel.exp() * (log_keel - log_prototype)).sum(dim=1).mean()


def mutual_information(y_hat: Tensor, a_hat: Tensor) -> Tensor:
    """I(ŷ; â) in nats, from the N×K joint table of the same items' assignments (B, N) and (B, K)."""
    joint = y_hat.T @ a_hat / len(y_hat)
    return _entropy(joint.sum(dim=1)) + _entropy(joint.sum(dim=0)) - _entropy(joint)


def _entropy(p: Tensor) -> Tensor:
    return -(p * p.clamp_min(1e-12).log()).sum()


def contrastive_loss(visual: Tensor, text: Tensor, temperature: float) -> Tensor:
    """The mean cross-entropy of picking each row's partner, for pairs (B, M) of distinct items."""
    logits = visual @ text.T / temperature
    partners = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, partners) + cross_entropy(logits.T, partners)) / 2


def coral_loss(source: Tensor, target: Tensor) -> Tensor:
    """The squared Frobenius distance between the covariances of (B, M) and (B', M).

    The usual factor 1/4M² is left to the loss weight, since these rows have length 1 whatever M is.
    """
    return (_covariance(source) - _covariance(target)).square().sum()


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(dim=0)
    return centred.T @ centred / max(1, len(rows) - 1)


BANDWIDTHS = (0.5, 1.0, 2.0)


def mmd_loss(source: Tensor, target: Tensor) -> Tensor:
    """The biased estimate of squared MMD between unit rows (B, M) and (B', M)."""
    return _mean_kernel(source, source) + _mean_kernel(target, target) - 2 * _mean_kernel(source, target)


def _mean_kernel(a: Tensor, b: Tensor) -> Tensor:
    squared_distances = 2 - 2 * a @ b.T
    return torch.stack([torch.exp(-squared_distances / width).mean() for width in BANDWIDTHS]).mean()


def dann_loss(source: Tensor, target: Tensor, critic: Callable[[Tensor], Tensor]) -> Tensor:
    """The critic's cross-entropy at telling source (B, M) from target (B', M); a positive logit is target.

    Minimising it trains the critic, while the embeddings receive the reversed gradient.
    """
    return (softplus(critic(_reversed(source))).mean() + softplus(-critic(_reversed(target))).mean()) / 2


def _reversed(rows: Tensor) -> Tensor:
    return 2 * rows.detach() - rows
