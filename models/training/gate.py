"""Set the gate that spares short queries the corrections for sentences, and the feedback that they get."""

from dataclasses import replace

import numpy as np

from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.feedback import NO_FEEDBACK, Feedback
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.models.scoring import Scoring
from acp_retrieval.models.training.bank import BANK_CAPTIONS, MAX_ITEMS
from acp_retrieval.models.training.data import TrainingData

GATE_PERCENTILES = (1, 10)
FEEDBACK_ITEMS = 2048


def gated_scoring(model: Retriever, data: TrainingData) -> Scoring:
    """A query is adapted in full if its scores spread over the target as source captions' do over the source.

    Measured over a remote target, the captions would spread as little as words, and let words through.
    """
    texts = data.captions[spaced(len(data.captions), BANK_CAPTIONS)]
    over_source = replace(model.scoring, covariance=_covariance(model, data.source))
    spreads = over_source.spreads(texts if data.aligned else model.embed_texts(texts))
    closed_at, open_at = map(float, np.percentile(spreads, GATE_PERCENTILES))
    return replace(
        model.scoring, covariance=_covariance(model, data.target), closed_at=closed_at, open_at=open_at
    )


def build_feedback(model: Retriever, data: TrainingData, weight: float) -> Feedback:
    if not weight:
        return NO_FEEDBACK
    return Feedback(_centred(model, data.target, FEEDBACK_ITEMS), weight, model.scoring.temperature)


def _covariance(model: Retriever, visual: np.ndarray) -> np.ndarray:
    items = _centred(model, visual, MAX_ITEMS)
    return items.T @ items / len(items)


def _centred(model: Retriever, visual: np.ndarray, limit: int) -> np.ndarray:
    items = model.embed_items(visual[spaced(len(visual), limit)])
    return items - items.mean(axis=0)
