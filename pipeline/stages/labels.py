"""The group-labels stage: words for each visual keel, from the texts that would find its items."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.extraction.vectors import TextVectors
from acp_retrieval.pipeline.groups import STAGE, VOCABULARY, Wording, keel_members, publish_words
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, SourceCaptions
from acp_retrieval.pipeline.stages.index import INDEX

_WORDS = "words.json"
_CAPTIONS = 20_000
_ITEMS_PER_KEEL = 50
_NEAREST_TEXTS = 50
_HUBNESS = 0.5  # how much a text loses for being near to every keel


def _labels(job: Job, index: Index, captions: SourceCaptions | None) -> Outcome[Output]:
    """Take words from the source's captions. With none, or an image-text model, `VOCABULARY` gives some."""
    backbones = job.plan.backbones
    pools: list[tuple[list[str], TextVectors]] = []
    if captions:
        pools.append((captions.texts[:_CAPTIONS], captions.as_queries))
    if backbones.aligned or not captions:
        pools.append((VOCABULARY, extract_texts(job, VOCABULARY, [backbones.query_encoder]).product[0]))

    def build(folder: Path) -> None:
        members, ranking = keel_members(index.keels, index.keel_cosines), index.adapted
        centres = [ranking.take(rows[:_ITEMS_PER_KEEL]).rows.mean(axis=0) for rows in members.values()]
        embedded = [(texts, ranking.model.embed_texts(vectors.read(texts))) for texts, vectors in pools]
        words = nearest_words(unit(np.stack(centres)), embedded)
        write_json(folder / _WORDS, list(zip(members, words, strict=True)))

    outcome = job.cached(1, build, [vectors.fingerprint(texts) for texts, vectors in pools])
    published = publish_words(job.plan.workdir, index, dict(outcome.product.json(_WORDS)))
    return replace(outcome, files=outcome.files | published)


def nearest_words(centres: np.ndarray, pools: list[tuple[list[str], np.ndarray]]) -> list[list[str]]:
    """Words for each of `centres` (K, M), from whichever pool of texts and embeddings (C, M) is nearest."""
    wordings = [Wording(texts) for texts, _ in pools]
    cosines = [centres @ embeddings.T for _, embeddings in pools]
    scores = [each - _HUBNESS * each.mean(axis=0) for each in cosines]
    chosen = np.argmax([each.max(axis=1) for each in cosines], axis=0)
    return [wordings[pool].telling(_weights(scores[pool][keel])) for keel, pool in enumerate(chosen)]


def _weights(scores: np.ndarray) -> dict[int, float]:
    """Weigh the texts with the best `scores` (C,). Weights fall by standard deviations, to suit any model."""
    nearest = np.argsort(-scores, kind="stable")[:_NEAREST_TEXTS]
    weights = np.exp((scores[nearest] - scores.max()) / (scores.std() or 1))
    return dict(zip(nearest.tolist(), weights.tolist(), strict=True))


GROUP_LABELS = Stage(STAGE, version=2, reads=(), after=(INDEX, CAPTION_FEATURES), work=_labels)
