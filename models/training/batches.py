"""Which rows each training step reads, and which source pairs are held out of all of them."""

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

    features: Tensor
    kept: Tensor
    keel_cosines: Tensor

    @classmethod
    def of(cls, features: np.ndarray, kept: np.ndarray, cosines: np.ndarray | None = None) -> Rows:
        return cls(*map(torch.from_numpy, (features, kept, kept[:, :0] if cosines is None else cosines)))

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class Draw:
    """Source items, one caption of each, and unrelated target items."""

    source: Rows
    captions: Rows
    target: Rows


class Batches:
    """Draws distinct items, so two captions of one item are never each other's negatives.

    A draw depends on the seed and the step alone, so the step number is the whole random state of a run.
    """

    def __init__(
        self, data: TrainingData, start: Start, text_keels: Keels, visual_keels: Keels, seed: int
    ) -> None:
        kept, self._seed = start.visual.kept, seed
        self.text_keels, self.visual_keels = (torch.tensor(k.centres) for k in (text_keels, visual_keels))
        self._source = Rows.of(start.source, data.source[:, :kept])
        self._captions = Rows.of(
            start.captions, data.captions[:, :kept], keel_cosines(text_keels, data.caption_keel_features)
        )
        self._target = Rows.of(
            start.target, data.target[:, :kept], keel_cosines(visual_keels, data.target_keel_features)
        )
        self._by_owner = np.argsort(data.owners, kind="stable")
        self._counts = np.bincount(data.owners)
        self._firsts = np.cumsum(self._counts) - self._counts
        held = min(MAX_HELD_OUT, len(data.source) // 10)
        order = np.random.default_rng(seed).permutation(len(data.source))
        self._held_out, self._trained_on = np.split(order, [held if held >= MIN_HELD_OUT else 0])

    def draw(self, step: int, size: int) -> Draw:
        """Up to `size` pairs to train on, and up to `size` target items."""
        return self._draw(self._trained_on, size, step)

    def held_out(self) -> Draw | None:
        """Pairs that `draw` never gives, or None if the source is too small to spare any."""
        return self._draw(self._held_out, MAX_HELD_OUT, 0) if len(self._held_out) else None

    def _draw(self, pool: np.ndarray, size: int, step: int) -> Draw:
        rng, targets = np.random.default_rng([self._seed, step]), len(self._target.features)
        items = rng.choice(pool, min(size, len(pool)), replace=False)
        captions = self._by_owner[self._firsts[items] + rng.integers(self._counts[items])]
        target = rng.choice(targets, min(size, targets), replace=False)
        return Draw(self._source.take(items), self._captions.take(captions), self._target.take(target))
