"""The evaluate stage, the only one that reads the evaluation captions."""

from dataclasses import replace
from pathlib import Path

from acp_retrieval.models.evaluation.metrics import RankCounts, interval
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.evaluation_set import gallery_notes, read_evaluation_set
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.evaluation import Queries, Scores, moment_metrics, read_queries, score
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.search.index import TRAINED_ON, Index
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH

METRICS = "metrics.json"
QUERIES = "queries.json"


def _evaluate(job: Job, index: Index, taught: Index | None) -> Outcome[Output]:
    index = taught or index
    gallery = read_evaluation_set(job.plan, index.items, index.teaching.rows if index.teaching else ())
    for note in gallery_notes(gallery, index.items, set(index.output.json(TRAINED_ON))):
        job.host.say(note)
    (vectors,) = extract_texts(job, gallery.texts, [index.backbone(index.card.query_encoder)]).product

    def build(folder: Path) -> None:
        queries = read_queries(gallery, vectors)
        scores, rank_counts = _measure(index, index.adapted, queries, gallery.spans)
        unadapted, before = scores, rank_counts
        if index.unadapted is not index.adapted:
            unadapted, before = _measure(index, index.unadapted, queries, gallery.spans)
        gains = 100 * (rank_counts.found_within(1) - before.found_within(1))
        metrics = {
            "method": index.card.method,
            "queries": len(gallery.texts),
            "gallery": len(gallery.entries),
            "left_out": gallery.left_out,
            **scores,
            "unadapted": {"method": index.card.baseline, **unadapted},
            "r1_gain": {"mean": gains.mean(), "interval": interval(gains, queries.captions.owners)},
        }
        write_json(folder / METRICS, metrics)
        right = [gallery.entries[owner][0] for owner in gallery.owners]
        write_json(folder / QUERIES, {"text": gallery.texts, "row": right, "rank": rank_counts.ranks()})

    asked = gallery.entries, gallery.owners, list(gallery.spans.items()), gallery.left_out
    outcome = job.cached(len(gallery.texts), build, vectors.fingerprint(gallery.texts), asked)
    return replace(outcome, metrics=outcome.product.json(METRICS))


def _measure(
    index: Index, ranking: Ranking, queries: Queries, spans: dict[int, Span]
) -> tuple[Scores, RankCounts]:
    captions, entries = queries.embedded(ranking.model), queries.entries(ranking)
    searched = replace(captions, queries=ranking.embed(queries.texts, queries.captions.queries))
    scores, rank_counts = score(ranking.model, captions, entries, searched)
    if spans:
        scores["moments"] = moment_metrics(index, ranking, searched, entries, spans)
    return scores, rank_counts


EVALUATE = Stage(
    "evaluate",
    version=2,
    reads=(inputs.EVALUATION,),
    watches=(inputs.EVALUATION_CAPTIONS,),
    after=(INDEX, TEACH),
    work=_evaluate,
    applies=lambda plan: plan.evaluation,
)
