"""From captioned items to a lesson, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks
from acp_retrieval.models.teaching.lesson import Lesson, meanings
from acp_retrieval.models.teaching.survey import Survey
from acp_retrieval.models.teaching.words import read_vocabulary

HALF_MISSED = 0.01  # a caption half misses its item when this share of the target scores higher
NO_NEED, FULL_NEED = 0.25, 0.6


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
        texts = [self.texts[at] for at in kept]
        return Examples(texts, self.language, self.captions[kept], owners, self.items[chosen])


def learn(survey: Survey, examples: Examples, finders: np.ndarray) -> Lesson:
    """`finders` (I, M) come from `spreading.spread`."""
    items, owners = examples.items - survey.mean, examples.owners
    captions, spreads = survey.standardised(examples.captions), survey.spreads(finders)[:, 0]
    agreements = np.einsum("ij,ij->i", survey.covariances(captions), finders[owners]) / spreads[owners]
    needs = _needs(survey, captions, items[owners])
    vocabulary = read_vocabulary(examples.texts, examples.language)
    return Lesson(
        survey, vocabulary, items, finders, owners, meanings(survey, captions), agreements, needs, spreads
    )


def _needs(survey: Survey, captions: np.ndarray, items: np.ndarray) -> np.ndarray:
    """How much (C,) the model needs each of the standardised `captions` (C, M) of `items` (C, M).

    A lesson knows kinds of item. Where the model already finds the very item, it could only blur that. One
    caption says little, so half of its need is that of all the captions.
    """
    own = np.einsum("ij,ij->i", captions, items)[:, None] + 1e-3  # clear of its own rounding in the survey
    parts = blocks(len(captions), len(survey.points))
    above = np.concatenate([(captions[part] @ survey.points.T > own[part]).mean(axis=1) for part in parts])
    missed = above / (above + HALF_MISSED)
    return np.interp((missed + missed.mean()) / 2, (NO_NEED, FULL_NEED), (0, 1)).astype(np.float32)
