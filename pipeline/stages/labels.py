"""The group-labels stage: words for each visual keel, from the texts that would find its items."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.extraction.texts import extract_texts
from acp_retrieval.pipeline.groups.labels import STAGE, Words, publish_words
from acp_retrieval.pipeline.groups.members import keel_members
from acp_retrieval.pipeline.groups.vocabulary import VOCABULARY
from acp_retrieval.pipeline.groups.words import Wording
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, Captions
from acp_retrieval.pipeline.stages.index import INDEX

_WORDS = "words.json"
_TEXTS = 20_000
_ITEMS_PER_KEEL = 50
_NEAREST_TEXTS = 50
_SHARPNESS = 1.5  # of a text's weight, per standard deviation of a keel's scores
_HUBNESS = 0.5  # how much a text loses for being near to every keel


def _labels(job: Job, index: Index, captions: Captions | None) -> Outcome[Output]:
    if captions:
        texts, vectors = captions.texts[:_TEXTS], captions.as_queries
    else:
        texts = VOCABULARY
        (vectors,) = extract_texts(job, texts, [job.plan.backbones.query_encoder]).product

    def build(folder: Path) -> None:
        write_json(folder / _WORDS, list(_nearest_words(index, texts, vectors.read(texts)).items()))

    outcome = job.cached(1, build, vectors.fingerprint(texts))
    published = publish_words(job.plan.workdir, index, dict(outcome.product.json(_WORDS)))
    return replace(outcome, files=outcome.files | published)


def _nearest_words(index: Index, texts: list[str], features: np.ndarray) -> Words:
    """`features` (C, L) are those of `texts`."""
    members, ranking, wording = keel_members(index.keels, index.keel_cosines), index.adapted, Wording(texts)
    centres = [ranking.take(rows[:_ITEMS_PER_KEEL]).rows.mean(axis=0) for rows in members.values()]
    scores = unit(np.stack(centres)) @ ranking.model.embed_texts(features).T
    scores -= _HUBNESS * scores.mean(axis=0)
    words = {}
    for keel, own in zip(members, scores, strict=True):
        nearest = np.argsort(-own, kind="stable")[:_NEAREST_TEXTS]
        weights = np.exp(_SHARPNESS * (own[nearest] - own.max()) / (own.std() or 1))
        words[keel] = wording.telling(dict(zip(nearest.tolist(), weights.tolist(), strict=True)))
    return words


GROUP_LABELS = Stage(STAGE, version=1, reads=(), after=(INDEX, CAPTION_FEATURES), work=_labels)
