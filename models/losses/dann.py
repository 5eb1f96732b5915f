"""The domain-adversarial baseline (Ganin and Lempitsky, 2015)."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import softplus


def dann_loss(source: Tensor, target: Tensor, critic: Callable[[Tensor], Tensor]) -> Tensor:
    """The critic's cross-entropy at telling source (B, M) from target (B', M); a positive logit is target.

    Minimising it trains the critic, while the embeddings receive the reversed gradient.
    """
    return (softplus(critic(_reversed(source))).mean() + softplus(-critic(_reversed(target))).mean()) / 2


def _reversed(rows: Tensor) -> Tensor:
    return 2 * rows.detach() - rows
