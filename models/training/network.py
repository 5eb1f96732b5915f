"""What gradient descent moves, and the objective: L_R + λ_s·L_s + λ_t·L_t + λ_mi·L_mi."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from acp_retrieval.models.encoder import Encoder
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
from acp_retrieval.models.training.batches import Batch, Side
from acp_retrieval.models.training.start import Start

CRITIC_WIDTH = 64
HEAD_NOISE = 0.03


class Head(nn.Module):
    """The trainable part of an `Encoder`."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self._encoder = encoder
        self.weights = nn.Parameter(torch.tensor(encoder.weights))
        self.offset = nn.Parameter(torch.tensor(encoder.offset))
        if not encoder.kept and not encoder.weights.any():
            nn.init.normal_(self.weights, std=HEAD_NOISE)

    def forward(self, side: Side) -> Tensor:
        """Unit embeddings (B, M)."""
        out = torch.addmm(self.offset, side.features, self.weights)
        return normalize(out + side.kept if self._encoder.kept else out)

    def encoder(self) -> Encoder:
        return replace(self._encoder, weights=_array(self.weights), offset=_array(self.offset))


class Prototypes(nn.Module):
    """One learned row (K, M) for each keel."""

    def __init__(self, embeddings: Tensor, keel_cosines: Tensor, temperature: float) -> None:
        """A row starts at the mean of the `embeddings` (B, M) nearest its keel by `keel_cosines` (B, K)."""
        super().__init__()
        self._temperature = temperature
        claims = self.assign(keel_cosines).softmax(dim=0)
        self.rows = nn.Parameter(normalize(claims.T @ (embeddings - embeddings.mean(dim=0))).detach())

    def assign(self, cosines: Tensor) -> Tensor:
        """Log-probabilities (B, K) from cosines to keels or prototypes."""
        return (cosines / self._temperature).log_softmax(dim=1)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Log-probabilities (B, K) of `embeddings` (B, M), centred as the keels' own features are."""
        centred = normalize(embeddings - embeddings.mean(dim=0), eps=1e-3)
        return self.assign(centred @ normalize(self.rows).T)


class Network(nn.Module):
    """Both encoders' heads, both prototype networks, and the adversarial baseline's critic."""

    def __init__(self, start: Start, recipe: Recipe, first: Batch) -> None:
        super().__init__()
        self._recipe = recipe
        self.visual, self.text = Head(start.visual), Head(start.text)
        l_s, v_t = first.l_s, first.v_t
        self.source_prototypes = Prototypes(self.text(l_s), l_s.keel_cosines, recipe.temperature)
        self.target_prototypes = Prototypes(self.visual(v_t), v_t.keel_cosines, recipe.temperature)
        self.critic = nn.Sequential(
            nn.Linear(len(start.visual.offset), CRITIC_WIDTH), nn.ReLU(), nn.Linear(CRITIC_WIDTH, 1)
        )

    def losses(self, batch: Batch) -> dict[str, tuple[float, Tensor]]:
        """The weight and value of each term that is switched on, by name."""
        recipe, y_hat, a_hat = self._recipe, self.source_prototypes, self.target_prototypes
        v_s, l_s = self.visual(batch.v_s), self.text(batch.l_s)
        terms = self._pair_loss(v_s, l_s)
        if recipe.lambda_s:
            y = y_hat.assign(batch.l_s.keel_cosines)
            terms["L_s"] = recipe.lambda_s, keel_loss(y, y_hat(l_s)) + keel_loss(y, y_hat(v_s))
        if not (recipe.lambda_t or recipe.lambda_mi or recipe.lambda_domain):
            return terms
        v_t = self.visual(batch.v_t)
        if recipe.lambda_t:
            terms["L_t"] = recipe.lambda_t, keel_loss(a_hat.assign(batch.v_t.keel_cosines), a_hat(v_t))
        if recipe.lambda_mi:
            shared = [mutual_information(y_hat(v).exp(), a_hat(v).exp()) for v in (v_s, v_t)]
            terms["L_mi"] = recipe.lambda_mi, -shared[0] - shared[1]
        if recipe.lambda_domain and recipe.domain_loss:
            gaps = {"coral": coral_loss, "mmd": mmd_loss, "dann": lambda s, t: dann_loss(s, t, self.critic)}
            terms[recipe.domain_loss] = recipe.lambda_domain, gaps[recipe.domain_loss](v_s, v_t)
        return terms

    def _pair_loss(self, v_s: Tensor, l_s: Tensor) -> dict[str, tuple[float, Tensor]]:
        if self._recipe.pair_loss == "ranking":
            return {"L_R": (1, ranking_loss(v_s, l_s, self._recipe.margin))}
        return {"InfoNCE": (1, contrastive_loss(v_s, l_s, self._recipe.pair_temperature))}


def _array(parameter: Tensor) -> np.ndarray:
    return parameter.detach().numpy().copy()
