"""The batches, the trained network, and its objective: L_R + λ_s·L_s + λ_t·L_t + λ_mi·L_mi."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from acp_retrieval.models.encoder import Encoder
from acp_retrieval.models.keels import Keels, keel_cosines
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
from acp_retrieval.models.training.data import TrainingData
from acp_retrieval.models.training.start import Start

MAX_HELD_OUT = 512
MIN_HELD_OUT = 16  # fewer pairs than this cannot tell two models apart

CRITIC_WIDTH = 64
HEAD_NOISE = 0.03


@dataclass(frozen=True)
class Rows:
    """Head inputs (n, F), the pretrained joint-space columns (n, M or 0), and cosines to the keels (n, K)."""

    features: np.ndarray
    kept: np.ndarray
    keel_cosines: np.ndarray

    def take(self, rows: np.ndarray) -> "Side":
        return Side(*(torch.from_numpy(values[rows]) for values in vars(self).values()))


@dataclass(frozen=True)
class Side:
    """Some `Rows` as tensors."""

    features: Tensor
    kept: Tensor
    keel_cosines: Tensor


@dataclass(frozen=True)
class Batch:
    """Source items v_s, one caption l_s of each, and unrelated target items v_t."""

    v_s: Side
    l_s: Side
    v_t: Side


class Batches:
    """Draws distinct items, so two captions of one item are never each other's negatives.

    A batch depends on the seed and the step alone, so the step number is the whole random state of a run.
    """

    def __init__(
        self, data: TrainingData, start: Start, text_keels: Keels, visual_keels: Keels, seed: int
    ) -> None:
        kept, self._seed = start.visual.kept, seed
        self.source = Rows(start.source, data.source[:, :kept], data.source[:, :0])
        self.captions = Rows(
            start.captions, data.captions[:, :kept], keel_cosines(text_keels, data.caption_keel_features)
        )
        self.target = Rows(
            start.target, data.target[:, :kept], keel_cosines(visual_keels, data.target_keel_features)
        )
        self._by_owner = np.argsort(data.owners, kind="stable")
        self._counts = np.bincount(data.owners)
        self._firsts = np.cumsum(self._counts) - self._counts
        held = min(MAX_HELD_OUT, len(data.source) // 10)
        order = np.random.default_rng(seed).permutation(len(data.source))
        self._held_out, self._trained_on = np.split(order, [held if held >= MIN_HELD_OUT else 0])

    def draw(self, step: int, size: int) -> Batch:
        """Up to `size` pairs to train on, and up to `size` target items."""
        return self._batch(self._trained_on, size, step)

    def held_out(self) -> Batch | None:
        """Pairs that `draw` never gives, or None if the source is too small to spare any."""
        return self._batch(self._held_out, MAX_HELD_OUT, 0) if len(self._held_out) else None

    def _batch(self, pool: np.ndarray, size: int, step: int) -> Batch:
        rng, targets = np.random.default_rng([self._seed, step]), len(self.target.features)
        items = rng.choice(pool, min(size, len(pool)), replace=False)
        captions = self._by_owner[self._firsts[items] + rng.integers(self._counts[items])]
        target = rng.choice(targets, min(size, targets), replace=False)
        return Batch(
            self.source.take(items),
            self.captions.take(captions),
            self.target.take(target),
        )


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
        shares = self.assign(keel_cosines).softmax(dim=0)
        self.rows = nn.Parameter(normalize(shares.T @ (embeddings - embeddings.mean(dim=0))).detach())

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
