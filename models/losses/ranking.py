"""L_R, the bidirectional ranking loss of ACP (Liu, Chen and Albanie, CVPR 2021)."""

import torch
from torch import Tensor


def ranking_loss(visual: Tensor, text: Tensor, margin: float) -> Tensor:
    """1/B · Σ_i Σ_{j≠i} [m + s_ij − s_ii]₊ + [m + s_ji − s_ii]₊, for pairs (B, M) of distinct items."""
    s = visual @ text.T
    s_ii = s.diagonal()[:, None]
    hinges = torch.relu(margin + s - s_ii) + torch.relu(margin + s.T - s_ii)
    return (hinges.sum() - hinges.diagonal().sum()) / len(s)
