"""Fits a query adapter and a tagger to all that the user has given: terms, and captions of a few items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from acp_retrieval.models.arrays import blocks, map_rows, spaced
from acp_retrieval.models.scoring import Scoring
from acp_retrieval.models.structure import SAMPLE_ITEMS, TINY, Graph, Structure
from acp_retrieval.models.teaching.adapter import TOWARD, QueryAdapter, misses
from acp_retrieval.models.teaching.tags import Tagger, fit_tagger
from acp_retrieval.models.teaching.terms import Terms, fit_terms
from acp_retrieval.models.teaching.words import index_words

TERM_MOVE = 8  # for a vocabulary that covers the whole target, with every term fitted


@dataclass(frozen=True)
class Evidence:
    """T terms, and C captions of I items in the order of their items. All are embedded."""

    language: str
    terms: Sequence[str]
    term_embeddings: np.ndarray
    """(T, M)"""
    fitted: np.ndarray
    """(F,) the terms that get a prototype, from `terms.shortlist`."""
    prompted: np.ndarray
    """(P, F, M) those terms under each prompt."""
    any_term: np.ndarray
    """(M,) as in `Terms`."""
    captions: Sequence[str]
    caption_embeddings: np.ndarray
    """(C, M)"""
    labels: np.ndarray
    """(C,) the term that each caption is, or −1."""
    owners: np.ndarray
    """(C,) each caption's row of `items`."""
    items: np.ndarray
    """(I, M)"""

    @cached_property
    def is_label(self) -> np.ndarray:
        """Whether each caption (C,) is one of the fitted terms."""
        return np.isin(self.labels, self.fitted)

    def with_captions(self, kept: np.ndarray) -> Evidence:
        """The evidence without the captions where `kept` (C,) is false."""
        return replace(
            self,
            captions=list(compress(self.captions, kept)),
            caption_embeddings=self.caption_embeddings[kept],
            labels=self.labels[kept],
            owners=self.owners[kept],
        )


def learn(
    graph: Graph, keels: np.ndarray, evidence: Evidence, scoring: Scoring
) -> tuple[QueryAdapter, Tagger]:
    """Fit both to the sample in `graph`, whose assignment to the visual keels is `keels` (n, K)."""
    structure, fitted = graph.structure, evidence.fitted
    assigned = chances = np.zeros((len(structure.points), 0), np.float32)
    if len(fitted):
        labelled = np.flatnonzero(evidence.is_label)[spaced(evidence.is_label.sum(), SAMPLE_ITEMS)]
        items, labels = evidence.items[evidence.owners[labelled]], evidence.labels[labelled]
        terms = Terms(evidence.prompted, evidence.any_term, items, fitted.searchsorted(labels))
        assigned, chances = fit_terms(graph, keels, terms, scoring)
    return _adapter(structure, evidence, assigned), fit_tagger(structure, chances, fitted)


def _adapter(structure: Structure, evidence: Evidence, assigned: np.ndarray) -> QueryAdapter:
    """Give each text a prototype: a term that of the items `assigned` (n, F) to it, a caption its item's."""
    fitted, count = evidence.fitted, len(evidence.terms)
    members = (assigned / (assigned.sum(axis=0) + TINY)).T
    (shares, kinship), centres = np.zeros((2, count), np.float32), np.zeros_like(evidence.term_embeddings)
    shares[fitted] = assigned.mean(axis=0)
    kinship[fitted] = members @ structure.kinship
    centres[fitted] = members @ structure.points
    of_items = map_rows(
        lambda block: structure.placed(block) @ structure.kinship, evidence.items, SAMPLE_ITEMS
    )

    texts = np.vstack([evidence.term_embeddings, evidence.caption_embeddings])
    owners = np.concatenate([np.arange(count), count + evidence.owners])
    # A label speaks through its term's prototype, and any other caption through its own item's.
    term_move = TERM_MOVE * shares.sum() ** 2 * (len(fitted) / max(1, count)) ** 0.75
    moves = np.concatenate([term_move * (shares > 0), TOWARD * ~evidence.is_label], dtype=np.float32)
    # A prototype can stand in for a text where items come in kinds: both its own items and the text's first
    # hits must. The typical text counts too, so that one tight or loose kind among the others decides little.
    kinship = np.minimum(np.concatenate([kinship, of_items])[owners], structure.kinship_of_hits(texts))
    typical = np.median(kinship[moves > 0]) if moves.any() else 0
    adapter = QueryAdapter(
        structure,
        index_words([*evidence.terms, *evidence.captions], evidence.language),
        usual_text=_usual(texts, evidence.any_term),
        emphasis=(structure.variances / (structure.variances.sum() + TINY) + 0.001) ** 0.1,
        meanings=texts,
        moves=moves * typical * np.maximum(kinship, typical),
        needs=np.concatenate([np.full(count, typical**2, np.float32), _own_misses(structure, evidence)]),
        owners=owners,
        centres=np.vstack([centres, evidence.items - structure.mean]),
        shares=shares,
    )
    meanings, plainest = adapter.meanings_of(texts), adapter.meanings_of(evidence.any_term[None])
    sizes = np.square(meanings).sum(axis=1, keepdims=True).clip(min=0.03 * np.square(plainest).sum() + TINY)
    return replace(adapter, meanings=meanings / sizes)


def _usual(texts: np.ndarray, any_term: np.ndarray) -> np.ndarray:
    """The mean (M,) of the distinct `texts` (K, M). Where they are few it lies toward `any_term` (M,)."""
    distinct = np.unique(texts, axis=0)
    prior = 3 / max(1, len(distinct))
    return (distinct.sum(axis=0) + prior * any_term) / (len(distinct) + prior)


def _own_misses(structure: Structure, evidence: Evidence) -> np.ndarray:
    """How badly (C,) each caption, as a query, misses its own item."""
    found = np.zeros(len(evidence.captions), np.float32)
    for block in blocks(len(found), SAMPLE_ITEMS):
        queries = structure.standardised(evidence.caption_embeddings[block])
        own = (queries * (evidence.items[evidence.owners[block]] - structure.mean)).sum(axis=1)
        found[block] = misses(queries @ structure.points.T, own)
    return found
