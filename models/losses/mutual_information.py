"""The term behind ACP's L_mi (Liu, Chen and Albanie, CVPR 2021), exact on the batch."""

from torch import Tensor


def mutual_information(y_hat: Tensor, a_hat: Tensor) -> Tensor:
    """I(ŷ; â) in nats, from the N×K joint table of the same items' assignments (B, N) and (B, K)."""
    joint = y_hat.T @ a_hat / len(y_hat)
    return _entropy(joint.sum(dim=1)) + _entropy(joint.sum(dim=0)) - _entropy(joint)


def _entropy(p: Tensor) -> Tensor:
    return -(p * p.clamp_min(1e-12).log()).sum()
