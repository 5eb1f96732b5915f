"""The evaluate stage, the only one that reads the evaluation captions."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from acp_retrieval.models import metrics
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.pipeline import facts
from acp_retrieval.pipeline.catalogue.gallery import Gallery, gallery_notes, read_gallery
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.extraction.texts import extract_texts
from acp_retrieval.pipeline.search.index import TRAINED_ON, Index
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH

METRICS = "metrics.json"
QUERIES = "queries.json"
DIRECTIONS = {"text_to_visual": "text to visual", "visual_to_text": "visual to text"}
MEASURES = {"r1": "R@1", "r5": "R@5", "r10": "R@10", "median_rank": "median rank", "mean_rank": "mean rank"}


def _evaluate(job: Job, index: Index, taught: Index | None) -> Outcome[Output]:
    index = taught or index
    gallery = read_gallery(job.plan, index.items, index.teaching.rows if index.teaching else ())
    for note in gallery_notes(gallery, index.items, set(index.output.json(TRAINED_ON))):
        job.host.say(note)
    (vectors,) = extract_texts(job, gallery.texts, [index.backbone(index.card.query_encoder)]).product

    def build(folder: Path) -> None:
        ranking, rows = index.adapted, gallery_rows(gallery)
        queries = ranking.model.embed_texts(vectors.read(gallery.texts))
        # Selecting rows copies them, which for a whole large index is gigabytes.
        items = ranking.embeddings if rows == list(range(len(index))) else ranking.embeddings[rows]
        bias = ranking.bias[rows]
        scores = score(ranking.model, gallery, queries, items, bias)
        if index.teaching:  # it moves a text only as a query
            queries = index.taught(gallery.texts, queries)
            scores["text_to_visual"] = score(ranking.model, gallery, queries, items, bias)["text_to_visual"]
        ranks = metrics.text_ranks(queries, items, np.array(gallery.owners), bias, _groups(gallery))
        counts = {
            "queries": len(gallery.texts),
            "gallery": len(gallery.entries),
            "left_out": gallery.left_out,
        }
        write_json(folder / METRICS, {"method": index.card.method, **counts, **scores})
        right = [gallery.entries[owner][0] for owner in gallery.owners]
        write_json(folder / QUERIES, {"text": gallery.texts, "row": right, "rank": ranks})

    asked = vectors.fingerprint(gallery.texts), gallery.entries, gallery.owners, gallery.left_out
    outcome = job.cached(len(gallery.texts), build, asked)
    return replace(outcome, metrics=outcome.product.json(METRICS))


def gallery_rows(gallery: Gallery) -> list[int]:
    return [row for entry in gallery.entries for row in entry]


def score(
    model: Retriever, gallery: Gallery, texts: np.ndarray, items: np.ndarray, bias: np.ndarray
) -> dict[str, dict[str, float]]:
    """Both directions' metrics for embedded `texts` (Q, M). `items` and `bias` follow `gallery_rows`."""
    text_bias = model.text_bias(texts, items)
    return metrics.evaluate(texts, items, np.array(gallery.owners), bias, text_bias, _groups(gallery))


def _groups(gallery: Gallery) -> np.ndarray:
    """The entry of each of `gallery_rows`."""
    return np.repeat(np.arange(len(gallery.entries)), [len(entry) for entry in gallery.entries])


EVALUATE = Stage(
    "evaluate",
    version=1,
    reads=(facts.EVALUATION,),
    watches=(facts.EVALUATION_CAPTIONS,),
    after=(INDEX, TEACH),
    work=_evaluate,
    applies=lambda plan: plan.evaluation,
)
