"""InfoNCE (van den Oord, Li and Vinyals, 2018), in both directions."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def contrastive_loss(visual: Tensor, text: Tensor, temperature: float) -> Tensor:
    """The mean cross-entropy of picking each row's partner, for pairs (B, M) of distinct items."""
    logits = visual @ text.T / temperature
    partners = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, partners) + cross_entropy(logits.T, partners)) / 2
