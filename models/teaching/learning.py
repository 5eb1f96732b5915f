"""Fitting a query adapter to captioned items, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks, map_rows, spaced
from acp_retrieval.models.teaching.adapter import ALIKE, UNLIKE, QueryAdapter, meanings
from acp_retrieval.models.teaching.pca import TargetPCA
from acp_retrieval.models.teaching.words import read_vocabulary

HALF_MISSED = 0.01  # a caption half misses its item when this share of the target scores higher
NO_WEIGHT, FULL_WEIGHT = 0.4, 0.6  # the usual miss at which a caption starts to count, and counts in full
PRIOR = 4  # the mean miss of all captions counts as this many similar ones
MAX_PEERS = 2048


@dataclass(frozen=True)
class Examples:
    """C captions of I items, embedded, in the order of their items."""

    texts: Sequence[str]
    language: str
    captions: np.ndarray
    """(C, M)"""
    owners: np.ndarray
    """(C,) each caption's row of `items`."""
    items: np.ndarray
    """(I, M) each with a caption."""

    def of_items(self, chosen: np.ndarray) -> "Examples":
        """Only the items where `chosen` (I,) is true."""
        kept = np.flatnonzero(chosen[self.owners])
        owners = (np.cumsum(chosen) - 1)[self.owners[kept]]
        texts = [self.texts[at] for at in kept.tolist()]
        return Examples(texts, self.language, self.captions[kept], owners, self.items[chosen])


def learn(pca: TargetPCA, examples: Examples, prototypes: np.ndarray) -> QueryAdapter:
    """Fit an adapter to `examples`. Their `prototypes` (I, M) come from `spreading.spread`."""
    items, owners = examples.items - pca.mean, examples.owners
    captions, spreads = pca.standardised(examples.captions), pca.spreads(prototypes)[:, 0]
    agreements = np.einsum("ij,ij->i", pca.covariances(captions), prototypes[owners]) / spreads[owners]
    meant = meanings(pca, captions)
    miss_weights = _miss_weights(_misses(pca, captions, items[owners]), meant)
    vocabulary = read_vocabulary(examples.texts, examples.language)
    return QueryAdapter(pca, vocabulary, items, prototypes, owners, meant, agreements, miss_weights, spreads)


def _misses(pca: TargetPCA, captions: np.ndarray, items: np.ndarray) -> np.ndarray:
    """How badly (C,), from 0 to 1, each of the standardised `captions` (C, M) misses its item (C, M)."""
    own = np.einsum("ij,ij->i", captions, items)[:, None] + 1e-3  # clear of its own rounding in the sample
    parts = blocks(len(captions), len(pca.points))
    above = np.concatenate([(captions[part] @ pca.points.T > own[part]).mean(axis=1) for part in parts])
    return above / (above + HALF_MISSED)


def _miss_weights(misses: np.ndarray, meant: np.ndarray) -> np.ndarray:
    """Each caption's weight (C,), from the captions' `misses` (C,) and meanings (C, d).

    Captions whose items the model already finds get no weight, since the adapter could only blur them.
    One miss may just be a vague caption, so each is averaged with those of similar captions and of all.
    """
    peers = spaced(len(meant), MAX_PEERS)

    def usual_miss(block: np.ndarray) -> np.ndarray:
        weights = ((block @ meant[peers].T - UNLIKE) / (ALIKE - UNLIKE)).clip(0, 1)
        return (weights @ misses[peers] + PRIOR * misses.mean()) / (weights.sum(axis=1) + PRIOR)

    return ((map_rows(usual_miss, meant, len(peers)) - NO_WEIGHT) / (FULL_WEIGHT - NO_WEIGHT)).clip(0, 1)
