"""From captioned items to a lesson, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks, map_rows, spaced
from acp_retrieval.models.teaching.adapter import ALIKE, UNLIKE, QueryAdapter, meanings
from acp_retrieval.models.teaching.pca import TargetPCA
from acp_retrieval.models.teaching.words import read_vocabulary

HALF_MISSED = 0.01  # a caption half misses its item when this share of the target scores higher
NO_NEED, FULL_NEED = 0.4, 0.6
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


def learn(survey: TargetPCA, examples: Examples, finders: np.ndarray) -> QueryAdapter:
    """`finders` (I, M) come from `spreading.spread`."""
    items, owners = examples.items - survey.mean, examples.owners
    captions, spreads = survey.standardised(examples.captions), survey.spreads(finders)[:, 0]
    agreements = np.einsum("ij,ij->i", survey.covariances(captions), finders[owners]) / spreads[owners]
    meant = meanings(survey, captions)
    needs = _needs(_misses(survey, captions, items[owners]), meant)
    vocabulary = read_vocabulary(examples.texts, examples.language)
    return QueryAdapter(survey, vocabulary, items, finders, owners, meant, agreements, needs, spreads)


def _misses(survey: TargetPCA, captions: np.ndarray, items: np.ndarray) -> np.ndarray:
    """How badly (C,), from 0 to 1, each of the standardised `captions` (C, M) misses its item (C, M)."""
    own = np.einsum("ij,ij->i", captions, items)[:, None] + 1e-3  # clear of its own rounding in the survey
    parts = blocks(len(captions), len(survey.points))
    above = np.concatenate([(captions[part] @ survey.points.T > own[part]).mean(axis=1) for part in parts])
    return above / (above + HALF_MISSED)


def _needs(misses: np.ndarray, meant: np.ndarray) -> np.ndarray:
    """How much (C,) the model needs each caption, from their `misses` (C,) and meanings (C, d).

    A lesson knows kinds of item, so where the model already finds the very item it could only blur that.
    One miss may just be a vague caption. It counts as far as similar captions, and all, miss as well.
    """
    peers = spaced(len(meant), MAX_PEERS)

    def usual_miss(block: np.ndarray) -> np.ndarray:
        weights = ((block @ meant[peers].T - UNLIKE) / (ALIKE - UNLIKE)).clip(0, 1)
        return (weights @ misses[peers] + PRIOR * misses.mean()) / (weights.sum(axis=1) + PRIOR)

    return ((map_rows(usual_miss, meant, len(peers)) - NO_NEED) / (FULL_NEED - NO_NEED)).clip(0, 1)
