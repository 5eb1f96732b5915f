"""The KL term behind ACP's keel losses L_s and L_t (Liu, Chen and Albanie, CVPR 2021)."""

from torch import Tensor


def keel_loss(log_keel: Tensor, log_prototype: Tensor) -> Tensor:
    """The mean of KL(keel assignment ‖ prototype assignment), from log-probabilities (B, K)."""
    return (log_keel.exp() * (log_keel - log_prototype)).sum(dim=1).mean()
