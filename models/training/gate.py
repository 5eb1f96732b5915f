"""Set the gate that spares short queries the hubness correction."""

from dataclasses import replace

import numpy as np

from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.models.scoring import Scoring
from acp_retrieval.models.training.bank import BANK_CAPTIONS, MAX_ITEMS
from acp_retrieval.models.training.data import TrainingData

GATE_PERCENTILES = (2, 30)


def gated_scoring(model: Retriever, data: TrainingData) -> Scoring:
    """A query takes the whole bias if its scores over the target spread as a source caption's mostly do."""
    items = model.embed_items(data.target[spaced(len(data.target), MAX_ITEMS)])
    centred = items - items.mean(axis=0)
    scoring = replace(model.scoring, covariance=centred.T @ centred / len(items))
    captions = model.embed_texts(data.captions[spaced(len(data.captions), BANK_CAPTIONS)])
    closed_at, open_at = np.percentile(scoring.spreads(captions), GATE_PERCENTILES)
    return replace(scoring, closed_at=float(closed_at), open_at=float(open_at))
