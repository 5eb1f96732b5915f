"""The batches of one training run."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acp_retrieval.models.keels import Keels, keel_cosines
from acp_retrieval.models.training.data import TrainingData
from acp_retrieval.models.training.start import Start

MAX_HELD_OUT = 512
MIN_HELD_OUT = 16  # fewer pairs than this cannot tell two models apart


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
