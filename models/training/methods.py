"""The interface of a training method, and the built-in methods. docs/own-method.md explains it to users.

A method is a function from a `Batch` to its `Losses`. One that learns weights of its own is an `nn.Module`
class instead, which is built with the embedding size.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import normalize

from acp_retrieval.models.losses import (
    contrastive_loss,
    coral_loss,
    dann_loss,
    keel_loss,
    mmd_loss,
    mutual_information,
    ranking_loss,
)
from acp_retrieval.models.settings import Recipe

CRITIC_WIDTH = 64


class Prototypes(nn.Module):
    """One learned row (K, M) for each keel."""

    def __init__(self, embeddings: Tensor, keel_cosines: Tensor, temperature: float) -> None:
        """A row starts at the mean of the `embeddings` (B, M) nearest its keel by `keel_cosines` (B, K)."""
        super().__init__()
        self._temperature = temperature
        shares = self.assign(keel_cosines).softmax(dim=0)
        self.rows = nn.Parameter(normalize(shares.T @ (embeddings - embeddings.mean(dim=0))).detach())

    def assign(self, cosines: Tensor) -> Tensor:
        """Log-probabilities (B, K) from cosines to keels or prototypes."""
        return (cosines / self._temperature).log_softmax(dim=1)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Log-probabilities (B, K) of `embeddings` (B, M), centred as the keels' own features are."""
        centred = normalize(embeddings - embeddings.mean(dim=0), eps=1e-3)
        return self.assign(centred @ normalize(self.rows).T)


@dataclass(frozen=True)
class Batch:
    """What a method is given at one step, under the paper's names. Embeddings have length 1."""

    v_s: Tensor
    """(B, M) embedded source items."""
    l_s: Tensor
    """(B, M) one embedded caption of each."""
    v_t: Tensor
    """(B', M) embedded target items, which have no captions."""
    y: Tensor
    """(B, N) each caption's assignment to the text keels, as log-probabilities."""
    a: Tensor
    """(B', K) each target item's assignment to the visual keels, as log-probabilities."""
    text_keels: Tensor
    """(N, L) in the space of the frozen features, as `visual_keels` (K, V) are."""
    visual_keels: Tensor
    source_prototypes: Prototypes
    """Turns embeddings into ŷ, their assignment to the N source prototypes."""
    target_prototypes: Prototypes
    """Turns embeddings into â, their assignment to the K target prototypes."""
    settings: Recipe
    step: int


Weighted = dict[str, tuple[float, Tensor]]  # each loss after its weight, by name
Losses = Mapping[str, Tensor | tuple[float, Tensor]]  # a loss that comes alone has the weight 1
Method = Callable[[Batch], Losses] | type[nn.Module]


def acp_losses(batch: Batch) -> Weighted:
    """The paper's objective, L_R + λ_s·L_s + λ_t·L_t + λ_mi·L_mi, without the terms whose weight is 0."""
    settings, y_hat, a_hat = batch.settings, batch.source_prototypes, batch.target_prototypes
    v_s, l_s, v_t = batch.v_s, batch.l_s, batch.v_t
    losses: Weighted = {}
    if settings.pair_loss == "ranking":
        losses["L_R"] = 1, ranking_loss(v_s, l_s, settings.margin)
    else:
        losses["InfoNCE"] = 1, contrastive_loss(v_s, l_s, settings.pair_temperature)
    if settings.lambda_s:
        losses["L_s"] = settings.lambda_s, keel_loss(batch.y, y_hat(l_s)) + keel_loss(batch.y, y_hat(v_s))
    if settings.lambda_t:
        losses["L_t"] = settings.lambda_t, keel_loss(batch.a, a_hat(v_t))
    if settings.lambda_mi:
        shared = [mutual_information(y_hat(v).exp(), a_hat(v).exp()) for v in (v_s, v_t)]
        losses["L_mi"] = settings.lambda_mi, -shared[0] - shared[1]
    return losses


def coral(batch: Batch) -> Losses:
    return acp_losses(batch) | {"coral": (batch.settings.lambda_domain, coral_loss(batch.v_s, batch.v_t))}


def mmd(batch: Batch) -> Losses:
    return acp_losses(batch) | {"mmd": (batch.settings.lambda_domain, mmd_loss(batch.v_s, batch.v_t))}


class Dann(nn.Module):
    """A critic learns to tell the two domains' embeddings apart, while the encoder learns to mislead it."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.critic = nn.Sequential(nn.Linear(size, CRITIC_WIDTH), nn.ReLU(), nn.Linear(CRITIC_WIDTH, 1))

    def forward(self, batch: Batch) -> Losses:
        confusion = dann_loss(batch.v_s, batch.v_t, self.critic)
        return acp_losses(batch) | {"dann": (batch.settings.lambda_domain, confusion)}


# The first three differ only in their recipes.
BUILT_IN: dict[str, Method] = {
    "source-only": acp_losses,
    "acp": acp_losses,
    "acp-plus": acp_losses,
    "coral": coral,
    "mmd": mmd,
    "dann": Dann,
}
