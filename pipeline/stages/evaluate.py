"""The evaluate stage, the only one that reads the evaluation captions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.models.evaluation.metrics import RankCounts, interval, jackknife_interval
from acp_retrieval.models.evaluation.retrieval import are_labels, label_precisions
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.evaluation_set import EvaluationSet, gallery_notes, read_evaluation_set
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.evaluation import (
    Queries,
    Scores,
    moment_metrics,
    read_queries,
    recall_samples,
    score,
)
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.search.index import TRAINED_ON, Index
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH

METRICS = "metrics.json"
QUERIES = "queries.json"
RANKS = "ranks.json"


@dataclass(frozen=True)
class _Measured:
    """How one model does on C captions with Q distinct texts, in a gallery of G entries."""

    scores: Scores
    rank_counts: RankCounts  # (C,)
    precisions: np.ndarray | None  # (Q,) only for labels, as `jackknife` is
    jackknife: np.ndarray | None  # (G,)


def _evaluate(job: Job, index: Index, taught: Index | None) -> Outcome[Output]:
    index = taught or index
    gallery = read_evaluation_set(job.plan, index.items, index.teaching.rows if index.teaching else ())
    for note in gallery_notes(gallery, index.items, set(index.output.json(TRAINED_ON))):
        job.host.say(note)
    (vectors,) = extract_texts(job, gallery.texts, [index.backbone(index.card.query_encoder)]).product

    def build(folder: Path) -> None:
        queries = read_queries(gallery, vectors)
        labels = are_labels(queries.captions.texts, queries.captions.owners)
        # Where two of these are one model, it is measured once.
        rankings = dict.fromkeys([index.adapted, index.untaught, index.unadapted])
        found = {ranking: _measure(index, ranking, queries, gallery.spans, labels) for ranking in rankings}
        adapted, unadapted, samples = found[index.adapted], found[index.unadapted], recall_samples(gallery)
        others = {"unadapted": unadapted} if len(found) > 1 else {}
        others |= {"untaught": found[index.untaught]} if len(found) > 2 else {}
        r1_gain = _recall_gain(adapted, unadapted, samples)
        metrics = {
            "method": index.card.method,
            "queries": len(gallery.texts),
            "gallery": len(gallery.entries),
            "captioned": len(set(gallery.owners)),
            "left_out": gallery.left_out,
            **adapted.scores,
            **{name: other.scores for name, other in others.items()},
            "unadapted": {"method": index.card.baseline, **unadapted.scores},
            "r1_gain": {"mean": r1_gain["gain"], "interval": r1_gain["interval"]},
            "measure": "map" if labels else "r1",
            "gains": {name: _gain(adapted, other, samples) for name, other in others.items()},
        }
        write_json(folder / METRICS, metrics)
        write_json(folder / QUERIES, _by_text(gallery, queries, adapted))
        ranks = {"rank": adapted.rank_counts.ranks(), "unadapted_rank": unadapted.rank_counts.ranks()}
        ids = [gallery.names[owner] for owner in gallery.owners]
        write_json(folder / RANKS, {"query": gallery.texts, "id": ids, **ranks})

    asked = gallery.entries, gallery.owners, list(gallery.spans.items()), gallery.left_out
    outcome = job.cached(len(gallery.texts), build, vectors.fingerprint(gallery.texts), asked)
    return replace(outcome, metrics=outcome.product.json(METRICS))


def _measure(
    index: Index, ranking: Ranking, queries: Queries, spans: dict[int, Span], labels: bool
) -> _Measured:
    captions, entries = queries.embedded(ranking.model), queries.entries(ranking)
    searched = replace(captions, queries=ranking.embed(queries.texts, queries.captions.queries))
    scores, rank_counts = score(ranking.model, captions, entries, searched)
    if spans:
        scores["moments"] = moment_metrics(index, ranking, searched, entries, spans)
    precisions = label_precisions(ranking.model.scoring, searched, entries) if labels else (None, None)
    return _Measured(scores, rank_counts, *precisions)


def _gain(after: _Measured, before: _Measured, samples: np.ndarray) -> dict[str, Any]:
    """The gain in the measure that suits the captions: mAP for labels, and otherwise R@1."""
    if after.jackknife is None or before.jackknife is None:
        return _recall_gain(after, before, samples)
    gain = after.scores["text_to_visual"]["map"] - before.scores["text_to_visual"]["map"]
    return {"gain": gain, "interval": jackknife_interval(gain, after.jackknife - before.jackknife)}


def _recall_gain(after: _Measured, before: _Measured, samples: np.ndarray) -> dict[str, Any]:
    gains = 100 * (after.rank_counts.found_within(1) - before.rank_counts.found_within(1))
    return {"gain": gains.mean(), "interval": interval(gains, samples)}


def _by_text(gallery: EvaluationSet, queries: Queries, measured: _Measured) -> dict[str, Any]:
    """Columns with each distinct text, the index rows that are right for it, and how well it finds them."""
    pairs = queries.captions.distinct()
    rows: list[list[int]] = [[] for _ in queries.texts]
    for text, owner in zip(pairs.texts.tolist(), pairs.owners.tolist(), strict=True):
        rows[text] += gallery.entries[owner]
    _, firsts = np.unique(queries.captions.texts, return_index=True)
    ranks = measured.rank_counts.ranks()[firsts]
    return {"text": queries.texts, "rows": rows, "rank": ranks, "precision": measured.precisions}


EVALUATE = Stage(
    "evaluate",
    version=4,
    reads=(inputs.EVALUATION,),
    watches=(inputs.EVALUATION_CAPTIONS,),
    after=(INDEX, TEACH),
    work=_evaluate,
    applies=lambda plan: plan.evaluation,
)
