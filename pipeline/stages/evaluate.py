"""The evaluate stage, the only one that reads target captions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.features.errors import UserError
from acp_retrieval.models import metrics
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.pipeline.catalogue.gallery import Gallery, read_gallery
from acp_retrieval.pipeline.commands.check import gallery_notes
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import Output, stage_key, write_json
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Outcome, Run, Step
from acp_retrieval.pipeline.extraction.filling import extract_texts
from acp_retrieval.pipeline.search.index import TRAINED_ON, Index, open_index
from acp_retrieval.pipeline.tables import text_table

VERSION = 1
METRICS = "metrics.json"
QUERIES = "queries.json"
DIRECTIONS = {"text_to_visual": "text to visual", "visual_to_text": "visual to text"}
MEASURES = {"r1": "R@1", "r5": "R@5", "r10": "R@10", "median_rank": "median rank", "mean_rank": "mean rank"}


def evaluate(config: Config, host: Host) -> dict[str, Any]:
    """The current index's recall on `evaluation.captions`. Nothing is trained."""
    require_evaluation(config)
    run = Run(config, host)
    open_index(config)  # with no index, say so before making a workdir
    with run.holding_workdir():
        index = open_index(config)
        trained_on = set(index.output.json(TRAINED_ON))
        notes = gallery_notes(read_gallery(config, index.items), index.items, trained_on)
        for note in index.notices(run.facts) + notes:
            host.say(note)
        return evaluate_index(run, index).json(METRICS)


def require_evaluation(config: Config) -> None:
    if config.evaluation is None:
        raise UserError(
            f"Recall needs captions for some of the target. Add `evaluation.captions` to {config.path}."
        )


def evaluate_index(run: Run, index: Index) -> Output:
    def work() -> tuple[Output, Outcome]:
        gallery, encoder = read_gallery(run.config, index.items), index.backbone(index.card.query_encoder)
        extract_texts(run, "evaluate", gallery.texts, [encoder])

        def build(folder: Path) -> None:
            ranking, rows = index.adapted, gallery_rows(gallery)
            queries = ranking.model.embed_texts(run.vectors.texts(encoder, gallery.texts))
            # Selecting rows copies them, which for a whole large index is gigabytes.
            items = ranking.embeddings if rows == list(range(len(index))) else ranking.embeddings[rows]
            bias = ranking.bias[rows]
            scores = score(ranking.model, gallery, queries, items, bias)
            ranks = metrics.text_ranks(queries, items, np.array(gallery.owners), bias, _groups(gallery))
            counts = {"queries": len(gallery.texts), "gallery": len(gallery.entries)}
            write_json(folder / METRICS, {"method": index.card.method, **counts, **scores})
            right = [gallery.entries[owner][0] for owner in gallery.owners]
            write_json(folder / QUERIES, {"text": gallery.texts, "row": right, "rank": ranks})

        texts = run.vectors.text_fingerprint(encoder, gallery.texts)
        key = stage_key(VERSION, index.output.name, texts, gallery.entries, gallery.owners)
        output, outcome = run.obtain(Step("evaluate", key, len(gallery.texts), build))
        return output, replace(outcome, metrics=output.json(METRICS))

    return run.stage("evaluate", work)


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


def describe_metrics(found: dict[str, Any]) -> str:
    rows = [[label, *(found[direction][key] for key in MEASURES)] for direction, label in DIRECTIONS.items()]
    heading = f"{found['method']}: {found['queries']:,} queries, gallery of {found['gallery']:,}"
    return f"{heading}\n{text_table(('', *MEASURES.values()), rows)}"
